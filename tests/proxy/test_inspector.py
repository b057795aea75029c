"""The inspector page, in headless Chromium against a real server."""

import json
import os
import shutil
import time
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from proxy.config import Source
from proxy.server.app import App
from tests.harness import Threaded, eventually
from tests.provider import DROP, HANG, Fail, Raw, Slow, assistant, calls, chunk, result, user

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = '<img src="/x" onerror="alert(1)"><b>bold</b>'


@pytest.fixture(scope="module")
def browser():
    """Module scope, because Playwright keeps an event loop running, which async tests cannot share."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Fails the test on a script error or on anything that the content security policy had to block."""
    page = browser.new_page(viewport={"width": 1400, "height": 900}, locale="en-US")
    page.set_default_timeout(15_000)
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
    expect.set_options(timeout=15_000)
    yield page
    page.close()
    assert not problems


def visit(page, client, id="c", route="main"):
    page.goto(f"{client.url}/ui/#{urlencode({'id': id})}")
    page.get_by_label("Route").select_option(route)


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def answer(page, value):
    page.locator("dialog[open] input").fill(value)
    page.keyboard.press("Enter")


def seed(client, turns, id="c"):
    """Turns `q1`/`a1` and so on, in one request. The provider answers the last."""
    messages = [each for n in range(1, turns + 1) for each in (user(f"q{n}"), assistant(f"a{n}"))]
    response = client.http.post(
        "/v1/chat/completions",
        json={"model": "main", "messages": messages[:-1]},
        headers={"X-Conversation-Id": id.encode()},
    )
    response.raise_for_status()


def texts(page):
    return page.locator("#pages .text")


def fates(page):
    return page.locator("#pages .fate")


def test_first_conversation_by_keyboard_under_an_awkward_id(page, client):
    id = "a/b %2F 100%?#& 🦉"
    page.goto(f"{client.url}/ui")
    expect(page.get_by_text("No conversations yet.")).to_be_visible()
    page.get_by_role("button", name="Start a conversation").press("Enter")
    answer(page, id)
    expect(page.locator("#question")).to_be_focused()
    page.keyboard.type("one")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("two\n")
    expect(texts(page)).to_have_text(["one\ntwo", "A1"])
    assert client.stored(id) == ["one\ntwo", "A1"]

    page.reload()
    expect(page.locator("h1")).to_have_text(id)
    expect(page.locator("[aria-current] bdi")).to_have_text(id)
    expect(texts(page)).to_have_count(2)


def test_tool_calls_are_shown_and_content_is_never_markup_or_fetched(page, client, provider):
    image = {"type": "image_url", "image_url": {"url": f"{client.url}/picture.png"}}
    provider.script.extend([calls("c1"), assistant(MARKUP, reasoning_content="because")])
    client.say(user([{"type": "text", "text": MARKUP}, image]), id=MARKUP)
    client.say(result("c1", MARKUP), id=MARKUP)
    tokens = sum(message["tokens"] for message in client.messages(MARKUP))
    requested = []
    page.on("request", lambda request: requested.append(request.url.removeprefix(client.url)))
    visit(page, client, MARKUP)

    expect(texts(page)).to_have_text([MARKUP, MARKUP])
    expect(page.locator("#pages .card")).to_contain_text(["picture.png", 'weather{"city":"Oslo"}', MARKUP])
    expect(page.locator(".turn header")).to_contain_text(f"{tokens:,} tokens")
    page.get_by_text("Reasoning").click()
    expect(page.get_by_text("because")).to_be_visible()
    page.get_by_text("4 messages before yours").click()
    expect(page.locator("#context .message")).to_have_count(4)
    expect(page.locator("img")).to_have_count(1)  # The logo.
    assert all(path.startswith(("/ui/", "/v1/")) for path in requested)


def test_a_summary_shows_as_failing_and_then_as_being_written(page, serve, provider):
    client = serve({"policy": "summary", "turns": 1, "summarizer": "summarizer"})
    provider.summary_script.extend([Fail(500, MARKUP), Slow(2)])
    client.say("U1")
    client.say("U2")
    error = eventually(lambda: client.context()["summary_status"]["error"])
    visit(page, client)
    expect(page.locator("#context .warning")).to_contain_text(f"1 attempt failed (500): {MARKUP}")
    eventually(lambda: time.time() > error["retry_at"])
    send(page, "U3")
    expect(page.locator("#context")).to_contain_text("A summary is being written.")
    expect(page.locator(".summary")).to_have_text("S2")


def test_each_route_shows_what_it_would_send(page, serve, provider):
    memory = {"policy": "summary", "turns": 4, "summarizer": "summarizer", "recall": {"max_tokens": 60}}
    others = {
        "two": {"memory": {"policy": "window", "turns": 2}},
        "budget": {"memory": {"policy": "token_budget", "max_tokens": 900}},
        "off": {"memory": {"policy": "none"}},
    }
    client = serve(memory, routes=others)
    provider.summary_script.append(MARKUP)
    for text in "My parrot is called Biscuit", "It rains", "Buy lentils", "Trains are late", "Good night":
        client.say(text)
    eventually(lambda: client.context()["summary"])

    visit(page, client)
    expect(fates(page)).to_have_text(["Summarised"] * 3 + ["In window"] * 2)
    expect(page.locator(".summary")).to_have_text(MARKUP)
    page.locator("#question").fill("What is my parrot called?")
    expect(fates(page).first).to_have_text("Recalled")
    page.get_by_text("As quoted to the model").click()
    expect(page.locator("#context details blockquote")).to_contain_text("Biscuit")
    press(page, "Turn 1")
    expect(page.locator("[data-turn='1']")).to_be_focused()

    page.get_by_label("Route").select_option("two")
    expect(fates(page)).to_have_text(["Left out"] * 3 + ["In window"] * 2)
    expect(page.locator(".tiles b")).to_have_text(["2 turns", "0 turns", "0 turns", "3 turns"])

    page.get_by_label("Route").select_option("budget")
    expect(page.locator("figure")).to_contain_text("Budget: 900 tokens")
    page.locator("figure svg").hover(position={"x": 5, "y": 120})
    context = client.context(route="budget")
    expect(page.locator("figcaption")).to_have_text(
        f"Turn 1 · {context['turns'][0]['tokens']} tokens · total {context['tokens']} · In window"
    )

    page.get_by_label("Route").select_option("off")
    expect(fates(page)).to_have_text(["Left out"] * 5)
    send(page, "forget this")
    expect(page.locator("#live")).to_contain_text("A6Not stored")


def test_a_reply_streams_survives_a_visit_elsewhere_and_can_be_stopped(page, client, provider):
    client.say("elsewhere", id="other")
    provider.script.append(Raw([chunk({"content": "So far\u2028🦉"}), HANG]))
    visit(page, client)
    send(page, "go")
    expect(page.locator(".streaming")).to_contain_text("🦉")
    page.get_by_role("link", name="other").click()
    expect(texts(page)).to_have_text(["elsewhere", "A1"])
    expect(page.locator(".streaming")).to_have_count(0)
    page.go_back()
    press(page, "Stop")
    expect(page.locator("#pages .status")).to_have_text("interrupted")
    expect(page.locator("#live")).to_be_empty()
    assert client.stored() == ["go", "So far\u2028🦉"]


def test_failures_are_explained_and_lose_no_text(page, client, provider):
    provider.script.extend([Fail(401, "provider says no"), Raw([chunk({"content": "Half"}), 0.05, DROP])])
    visit(page, client)
    send(page, "hello")
    expect(page.get_by_role("alert")).to_contain_text("provider says no")
    expect(page.locator("#question")).to_have_value("hello")
    press(page, "Send")
    expect(texts(page)).to_have_text(["hello", "Half"])
    expect(page.get_by_role("alert")).to_be_visible()

    page.context.set_offline(True)
    press(page, "Refresh")
    expect(page.get_by_text("The server cannot be reached.")).to_be_visible()
    page.context.set_offline(False)
    press(page, "Try again")
    expect(texts(page)).to_have_count(2)


def test_a_glob_route_needs_a_model_name(page, serve, provider):
    visit(page, serve(routes={"my-*": {"model": "openai/*"}}), route="my-*")
    send(page, "hello")
    expect(page.get_by_label("Model", exact=True)).to_be_focused()
    page.keyboard.type("my-model\n")
    expect(texts(page)).to_have_text(["hello", "A1"])
    assert [request["model"] for request in provider.requests] == ["my-model"]


def test_rewind_and_delete(page, client):
    client.say("kept", id="other")
    seed(client, 3)
    visit(page, client)
    press(page, "Rewind")
    answer(page, "2")
    expect(texts(page)).to_have_text(["q1", "a1"])
    send(page, "again")
    expect(texts(page)).to_have_count(4)
    page.get_by_label("Superseded").check()
    expect(page.locator(".turn h3")).to_have_text(["Turn 1", "Turn 2", "Turn 3", "Turn 2"])
    expect(page.locator(".turn .badge")).to_have_text(["In window", "superseded", "superseded", "In window"])

    press(page, "Delete")
    press(page, "Cancel")
    assert client.stored() == ["q1", "a1", "again", "A3"]
    press(page, "Delete")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page.locator("#conversations bdi")).to_have_text(["other"])
    expect(texts(page)).to_have_text(["kept", "A1"])
    assert client.stored() == []


def test_the_key_is_asked_for_and_kept_out_of_urls(page, serve):
    client = serve(auth={"keys": {"acme": ["the-right-key-0123456789"]}}).with_key("the-right-key-0123456789")
    client.say("private")
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{client.url}/ui/")
    press(page, "Cancel")
    press(page, "Try again")
    answer(page, "wröng 🦉")
    expect(page.get_by_role("dialog")).to_contain_text("API key is")
    answer(page, "the-right-key-0123456789")
    expect(texts(page)).to_have_text(["private", "A1"])
    page.reload()
    expect(texts(page)).to_have_count(2)
    assert not any("right-key" in url for url in [*urls, page.url])
    assert page.evaluate("localStorage.length") == 0

    press(page, "Forget key")
    expect(page.get_by_role("dialog")).to_contain_text("This server needs a key.")
    expect(texts(page)).to_have_count(0)


def test_it_works_under_a_path_prefix(page, configure, running):
    app = App(Source(str(configure())))

    async def behind_prefix(scope, receive, send):
        if scope["type"] == "http":
            assert scope["path"].startswith("/tools/")
            scope |= {"path": scope["path"][6:], "raw_path": scope["raw_path"][6:]}
        await app(scope, receive, send)

    page.goto(f"{running(Threaded(behind_prefix)).url}/tools/ui#id=c")
    send(page, "hello")
    expect(texts(page)).to_have_text(["hello", "A1"])


def test_the_list_pages_and_follows_the_arrow_keys(page, client):
    for n in range(52):
        client.say("hi", id=f"c{n}")
    page.goto(f"{client.url}/ui/")
    expect(page.locator("h1")).to_have_text("c51")
    expect(page.get_by_role("link")).to_have_count(50)
    press(page, "More conversations")
    expect(page.get_by_role("link")).to_have_count(52)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("c0")
    expect(page.locator(":focus")).to_have_css("outline-style", "solid")


def test_a_long_conversation_is_drawn_in_part_and_exported_whole(page, client):
    seed(client, 20_000)
    visit(page, client)
    expect(page.get_by_text("q20000", exact=True)).to_be_in_viewport()

    def shown():
        numbers = page.locator("[data-turn]").evaluate_all("all => all.map(turn => +turn.dataset.turn)")
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
        assert texts(page).count() == 2 * len(numbers) <= 300
        return numbers

    for _ in range(4):
        oldest = shown()[0]
        press(page, "Earlier turns")
        expect(page.locator(f"[data-turn='{oldest - 1}']")).to_be_focused()
        expect(page.locator(f"[data-turn='{oldest}']")).to_be_in_viewport()
    newest = shown()[-1]
    press(page, "Later turns")
    expect(page.locator(f"[data-turn='{newest + 1}']")).to_be_focused()

    press(page, "Go to turn")
    answer(page, "777")
    expect(page.get_by_text("q777", exact=True)).to_be_in_viewport()
    press(page, "Earlier turns")
    expect(page.locator("[data-turn='776']")).to_be_focused()
    assert 777 in shown()

    with page.expect_download() as download:
        press(page, "Export")
    exported = json.loads(download.value.path().read_bytes())
    assert download.value.suggested_filename == "c.json"
    assert exported[:2] == [user("q1"), assistant("a1")]
    assert [message["content"] for message in exported[::2]] == [f"q{n}" for n in range(1, 20_001)]
    assert exported[-1] == assistant("A1")


def test_a_huge_message_is_drawn_in_part_and_fits_a_phone(page, client):
    client.say("x" + "🦉" * 1500 + " word" * 200_000, id="long" * 60)
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    visit(page, client, "long" * 60)
    huge = texts(page).first
    assert huge.evaluate("text => text.firstChild.data") == "x" + "🦉" * 1000
    huge.get_by_role("button").click()
    assert 20_000 < len(huge.inner_text()) < 25_000

    expect(page.locator(".tiles")).to_be_hidden()
    page.get_by_role("radio", name="Transcript").press("ArrowRight")
    expect(page.locator(".tiles")).to_be_visible()
    assert page.evaluate("[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= 360)")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"turn": 2}, ["new", "A2"]),
        ({"turn": 2, "order": "desc"}, ["A2", "new", "a1", "q1"]),
        ({"turn": 1, "order": "desc"}, ["a1", "q1"]),
        ({"turn": 99}, ["new", "A2"]),
    ],
)
def test_a_page_of_messages_can_start_at_a_live_turn(client, query, expected):
    seed(client, 3)
    client.http.post("/v1/conversations/c/rewind", json={"turns": 2}).raise_for_status()
    client.say("new")
    assert [message["content"] for message in client.messages(**query)] == expected

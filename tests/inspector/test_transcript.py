"""How messages and turns are drawn."""

import json
from secrets import token_hex

import pytest
from playwright.sync_api import expect

from tests.inspector.page import MARKUP, add, seed
from tests.provider import assistant, calls, result, user

PHONE = {
    "viewport": {"width": 360, "height": 700},
    "has_touch": True,
    "is_mobile": True,
    "color_scheme": "dark",
}


def test_results_name_their_calls_and_content_is_never_markup_or_fetched(ui, page, client, provider):
    image = {"type": "image_url", "image_url": {"url": f"{client.url}/picture.png"}}
    both = calls("c1", "c2")
    both["tool_calls"][1]["function"]["name"] = "tides"
    words = f"Run `ls`:\n```\n{MARKUP}\n```"
    provider.script.extend([both, assistant(words, reasoning_content="because")])
    add(client, [user([{"type": "text", "text": MARKUP}, image])], id=MARKUP, owner=MARKUP)
    add(client, [result("c2", MARKUP), result("c1")], id=MARKUP)
    tokens = sum(message["tokens"] for message in client.messages(MARKUP))
    requested = []
    page.on("request", lambda request: requested.append(request.url.removeprefix(client.url)))
    ui.visit(client, MARKUP)

    assert ui.texts.all_text_contents() == [MARKUP, words]
    expect(page.locator("#turns code")).to_have_count(2)
    assert "monospace" in page.locator("code.block").evaluate("code => getComputedStyle(code).fontFamily")
    cards = [
        "picture.png",
        "Calls weather c1",
        "Calls tides c2",
        f"of tides c2{MARKUP}",
        "of weather c1sunny",
    ]
    expect(page.locator("#turns .card")).to_contain_text(cards)
    expect(page.locator(".turn header")).to_contain_text(f"{tokens:,} tokens")
    page.get_by_text("Reasoning").click()
    expect(page.get_by_text("because")).to_be_visible()
    page.get_by_text("5 messages before yours").click()
    expect(ui.context.locator(".message")).to_have_count(5)
    expect(page.locator("img:not([src='icon.svg'])")).to_have_count(0)
    assert all(path.startswith(("/ui/", "/v1/")) for path in requested)


def test_a_long_tool_loop_is_one_turn(ui, page, client):
    add(client, [user("go"), *(each for n in range(220) for each in (calls(f"c{n}"), result(f"c{n}")))])
    ui.visit(client)
    for shown in 200, 300:
        ui.press("Earlier turns")
        expect(page.locator("#turns .message")).to_have_count(shown)
    expect(page.locator(".turn")).to_have_count(1)
    expect(page.locator(".turn header")).to_contain_text("shown in part")


def test_superseded_turns_before_the_first_can_be_reached(ui, page, client):
    seed(client, 40)
    client.http.post("/v1/conversations/c/rewind", json={"turns": 40}).raise_for_status()
    add(client, [each for n in range(70) for each in (user(f"new {n}"), assistant(f"ok {n}"))][:-1])
    ui.visit(client, turn=1)
    page.get_by_label("Superseded").check()
    ui.press("Earlier turns")
    expect(ui.texts.first).to_have_text("q1")
    expect(page.locator(".turn.superseded")).to_have_count(40)


def test_a_long_conversation_is_drawn_in_part_and_exported_whole(ui, page, client):
    seed(client, 5000)
    ui.visit(client)
    expect(ui.message("q5000")).to_be_in_viewport()

    def shown():
        numbers = page.locator("[data-turn]").evaluate_all("all => all.map(turn => +turn.dataset.turn)")
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
        assert ui.texts.count() == 2 * len(numbers) <= 300
        return numbers

    for _ in range(3):
        oldest = shown()[0]
        ui.press("Earlier turns")
        expect(ui.turn(oldest - 1)).to_be_focused()
        expect(ui.turn(oldest)).to_be_in_viewport()
    newest = shown()[-1]
    ui.press("Later turns")
    expect(ui.turn(newest + 1)).to_be_focused()

    ui.press("Go to turn")
    ui.answer("777")
    expect(ui.message("q777")).to_be_in_viewport()
    assert 777 in shown()
    ui.press("Newest turn")
    expect(ui.message("q5000")).to_be_in_viewport()

    with page.expect_download() as download:
        ui.press("Export")
    exported = json.loads(download.value.path().read_bytes())
    assert download.value.suggested_filename == "c.json"
    assert exported[:2] == [user("q1"), assistant("a1")]
    assert [message["content"] for message in exported[::2]] == [f"q{n}" for n in range(1, 5001)]
    assert exported[-1] == assistant("A1")


@pytest.mark.parametrize("device", [PHONE])
def test_a_huge_message_and_a_long_id_fit_a_phone(ui, page, client):
    id, words = "long" * 60 + "-end", "x" + "🦉" * 1500 + " word" * 10_000
    client.say(words, id=id)
    ui.visit(client, id)
    expect(page.locator("#title span").last).to_be_in_viewport(ratio=1)
    expect(page.locator("#title span").last).to_contain_text("-end")
    huge = ui.texts.first
    assert huge.evaluate("text => text.firstChild.data") == "x" + "🦉" * 1000
    huge.get_by_role("button", name="Show more").tap()
    assert 20_000 < len(huge.inner_text()) < 25_000
    huge.get_by_role("button", name="Show all").tap()
    assert huge.text_content() == words

    controls = page.locator("button:visible, select:visible, #panes label")
    assert min(controls.evaluate_all("all => all.map(each => each.offsetHeight)")) >= 44
    expect(page.locator(".tiles")).to_be_hidden()
    page.locator("#panes").get_by_text("Context").tap()
    page.locator("figure svg").tap(position={"x": 5, "y": 120})
    expect(page.locator("figcaption")).to_contain_text("Turn 1")
    expect(page.locator("figcaption")).to_be_visible()
    assert page.evaluate("[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= 360)")


def test_a_slow_call_times_out_and_a_notice_covers_nothing(ui, page, client):
    client.say("hello")
    ui.visit(client)
    held = ui.hold("**/messages?*")
    ui.press("Export")
    ui.until(lambda: held)
    page.clock.fast_forward(30_000)
    expect(ui.notice).to_contain_text("did not answer within 30 seconds")
    main = page.locator("main").bounding_box()
    assert ui.notice.bounding_box()["y"] >= main["y"] + main["height"]
    expect(page.get_by_role("button", name="Send")).to_be_in_viewport(ratio=1)

    page.unroute("**/messages?*")
    page.context.set_offline(True)
    ui.watch()
    expect(ui.notice).to_contain_text("may be out of date")
    expect(ui.texts).to_have_count(2)
    page.context.set_offline(False)
    ui.watch()
    expect(ui.notice).to_be_hidden()


@pytest.mark.parametrize("device", [PHONE])
def test_going_anywhere_on_a_phone_shows_the_transcript(ui, page, serve):
    client = serve({"policy": "window", "turns": 1, "recall": {"max_tokens": 60}})
    client.say("My parrot is called Biscuit")
    client.say("It rains")
    ui.visit(client)
    page.locator("#panes").get_by_text("Conversations").tap()
    ui.rows.tap()
    ui.box.fill("What is my parrot called?")
    page.locator("#panes").get_by_text("Context").tap()
    ui.press("Turn 1")
    expect(ui.turn(1)).to_be_visible()


def test_a_wrong_encryption_key_is_named(page, serve, tmp_path):
    def with_new_key():
        return serve(store={"url": f"sqlite:///{tmp_path}/store.db", "encryption_keys": [token_hex(32)]})

    with_new_key().say("hello")
    page.goto(f"{with_new_key().url}/ui/#id=c")
    for role, name in ("region", "Transcript"), ("navigation", "Conversations"):
        expect(page.get_by_role(role, name=name)).to_contain_text("not among store.encryption_keys")

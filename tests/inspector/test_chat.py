"""The chat box: streaming, stopping, failures, and text that must not be lost."""

import pytest
from playwright.sync_api import expect
from starlette.responses import JSONResponse

from proxy.config import Source
from proxy.server.app import App
from tests.harness import Threaded
from tests.provider import DROP, HANG, Fail, Raw, Slow, assistant, chunk

both_ways = pytest.mark.parametrize("via", ["auto", "litellm"])


def test_first_conversation_by_keyboard_under_an_awkward_id(ui, page, client):
    id = "a/b %2F 100%?#& 🦉"
    page.goto(f"{client.url}/ui")
    expect(page.get_by_text("No conversations yet.")).to_be_visible()
    expect(page.locator("#page pre")).to_contain_text(f'base_url="{client.url}/v1"')
    exec(page.locator("#page pre").inner_text(), {})  # The example works as it stands.
    assert client.stored("first") == ["My name is Ada.", "A1"]

    page.get_by_role("button", name="Start a conversation").press("Enter")
    ui.answer(id)
    ui.is_open(id)
    expect(page.get_by_text("No such conversation")).to_be_visible()
    expect(ui.box).to_be_focused()
    page.keyboard.type("one")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("two\n")
    expect(ui.texts).to_have_text(["one\ntwo", "A2"])
    assert client.stored(id) == ["one\ntwo", "A2"]

    page.reload()
    expect(page.locator("[aria-current] .id")).to_have_text(id)
    expect(ui.texts).to_have_count(2)


@both_ways
def test_a_reply_streams_survives_a_visit_elsewhere_and_can_be_stopped(ui, page, client, provider):
    client.say("elsewhere", id="other")
    provider.script.append(Raw([chunk({"reasoning_content": "Hmm"}), chunk({"content": "So\u2028🦉"}), HANG]))
    ui.visit(client)
    ui.box.fill("go")
    page.get_by_role("button", name="Send").dblclick(delay=50)
    expect(ui.live.locator("details .text")).to_be_visible()
    expect(ui.live.locator(".text")).to_have_text(["go", "Hmm", "So\u2028🦉"])
    expect(ui.live).to_contain_text("Route main is answering")

    ui.open("other")
    expect(ui.live).to_be_empty()
    page.go_back()
    ui.press("Stop")
    expect(page.locator("#turns .status")).to_have_text("interrupted")
    expect(ui.live).to_be_empty()
    assert client.stored() == ["go", "So\u2028🦉"]


@both_ways
def test_a_failure_names_its_cause_and_leaves_the_question_in_its_conversation(ui, page, client, provider):
    client.say("elsewhere", id="other")
    provider.script.extend([Slow(0.3, Fail(401, "says no")), Raw([chunk({"content": "Half"}), 0.1, DROP])])
    ui.visit(client)
    ui.send("hello")
    ui.box.fill("typed meanwhile")
    ui.open("other")
    expect(ui.box).to_be_empty()
    expect(ui.live).to_be_empty()
    page.go_back()
    expect(ui.live.get_by_role("alert")).to_contain_text("Route main failed (401")
    page.reload()
    expect(ui.live.get_by_role("alert")).to_contain_text("says no")

    ui.press("Put back in the box")
    expect(ui.box).to_have_value("typed meanwhile\n\nhello")
    ui.press("Send")
    expect(ui.texts).to_have_text(["typed meanwhile\n\nhello", "Half"])
    expect(ui.live.get_by_role("alert")).to_contain_text("Route main failed")
    expect(ui.live.locator(".message")).to_have_count(0)


def test_a_question_outlives_a_stop_at_whitespace_and_a_reload(ui, page, client, provider):
    provider.script.extend([Raw([chunk({"content": " \n"}), HANG])] * 2)
    ui.visit(client)
    ui.send("first")
    ui.until(lambda: ui.live.locator(".streaming").text_content())
    ui.press("Stop")
    expect(ui.live.get_by_role("alert")).to_have_text("Route main was stopped.")
    ui.send("second")
    ui.until(lambda: len(provider.requests) == 2)
    page.reload()
    expect(ui.live.locator(".text")).to_have_text(["first", "second"])
    assert client.stored() == []
    ui.live.get_by_role("button", name="Discard").first.click()
    expect(ui.live.locator(".text")).to_have_text(["second"])


def test_a_reply_that_a_reload_cuts_off_is_shown_once(ui, page, client, provider):
    provider.script.append(Raw([chunk({"content": "Half"}), HANG]))
    ui.visit(client)
    ui.send("hello")
    expect(ui.live).to_contain_text("Half")
    page.reload()
    expect(ui.texts).to_have_text(["hello", "Half"])
    expect(ui.live).to_be_empty()


def test_a_question_and_its_reply_outlive_the_server(ui, spawn, configure, provider):
    client = spawn(configure())
    provider.script.append(Raw([chunk({"content": "Half"}), HANG]))
    ui.visit(client)
    ui.send("hello")
    expect(ui.live).to_contain_text("Half")
    client.server.process.kill()
    expect(ui.live.get_by_role("alert")).to_have_text("Route main failed: The reply broke off.")
    expect(ui.live.locator(".text")).to_have_text(["hello", "Half"])


def test_each_conversation_keeps_its_draft_and_no_url_holds_it(ui, page, client):
    client.say("hi", id="a")
    client.say("hi", id="b")
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    ui.visit(client, "a")
    with page.expect_request(lambda request: "secret" in (request.post_data or "")):
        ui.box.fill("secret")
    ui.open("b")
    expect(ui.box).to_be_empty()
    page.reload()
    ui.open("a")
    expect(ui.box).to_have_value("secret")
    assert not any("secret" in url for url in [*urls, page.url])


def test_an_answer_that_is_not_a_stream_is_shown(ui, client, provider):
    choice = {"index": 0, "message": assistant("All at once"), "finish_reason": "stop"}
    provider.script.append(JSONResponse({"id": "x", "object": "chat.completion", "choices": [choice]}))
    ui.visit(client)
    ui.send("hello")
    expect(ui.texts).to_have_text(["hello", "All at once"])
    expect(ui.live).to_be_empty()


def test_a_glob_route_needs_a_model_name(ui, page, serve, provider):
    ui.visit(serve(routes={"my-*": {"model": "openai/*"}}))
    ui.route.select_option("my-*")
    ui.send("hello")
    expect(page.get_by_label("Model", exact=True)).to_be_focused()
    page.keyboard.type("my-model\n")
    expect(ui.texts).to_have_text(["hello", "A1"])
    assert [request["model"] for request in provider.requests] == ["my-model"]


def test_it_works_under_a_path_prefix(ui, page, configure, running):
    app = App(Source(str(configure())))

    async def behind_prefix(scope, receive, send):
        if scope["type"] == "http":
            assert scope["path"].startswith("/tools/")
            scope |= {"path": scope["path"][6:], "raw_path": scope["raw_path"][6:]}
        await app(scope, receive, send)

    url = running(Threaded(behind_prefix)).url
    page.goto(f"{url}/tools/ui")
    expect(page.locator("#page code")).to_have_text(f"{url}/tools/v1")
    page.goto(f"{url}/tools/ui#id=c")
    ui.send("hello")
    expect(ui.texts).to_have_text(["hello", "A1"])
    expect(ui.fates).to_have_text(["In window"])
    expect(ui.ids).to_have_text(["c"])

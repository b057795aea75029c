"""The reader's place, in the transcript and in the list, while things change."""

from playwright.sync_api import expect

from tests.inspector.page import seed, top_of
from tests.provider import DONE, Raw, chunk


def test_other_clients_turns_appear_and_move_only_a_reader_who_is_at_the_end(ui, page, client):
    seed(client, 30)
    ui.visit(client)
    client.say("from elsewhere")
    client.say("hi", id="fresh")
    ui.watch()
    expect(ui.message("A2")).to_be_in_viewport()
    expect(ui.ids).to_have_text(["fresh", "c"])

    ui.turn(10).evaluate("turn => turn.scrollIntoView()")
    ui.until(lambda: "turn=" in page.url)
    top = top_of(ui.turn(10))
    client.say("more")
    ui.watch()
    expect(ui.turn(32)).to_be_attached()
    assert top_of(ui.turn(10)) == top

    page.reload()
    expect(ui.turn(10)).to_be_in_viewport()
    ui.press("Newest turn")
    expect(ui.turn(32)).to_be_in_viewport()
    assert "turn=" not in page.url

    client.http.delete("/v1/conversations/c").raise_for_status()
    ui.watch()
    expect(page.get_by_text("No such conversation")).to_be_visible()


def test_typing_refreshing_and_ticking_superseded_move_nothing(ui, page, serve):
    client = serve({"policy": "window", "turns": 20, "recall": {"max_tokens": 200}})
    seed(client, 1)
    for n in range(40):
        if n == 16:
            client.say("taken back")
            client.http.post("/v1/conversations/c/rewind").raise_for_status()
        client.say(f"about thing{n}")
    ui.visit(client, turn=20)
    page.get_by_text("messages before yours").click()
    expect(ui.context.locator(".message")).to_have_count(40)
    read = ui.context.get_by_text("about thing24", exact=True)
    read.evaluate("text => text.scrollIntoView()")
    tops = top_of(ui.turn(20)), top_of(read)

    ui.box.fill("What about\nthing11\nthen?")
    expect(ui.turn(13).locator(".fate")).to_have_text("Recalled")
    assert (top_of(ui.turn(20)), top_of(read)) == tops
    page.get_by_label("Superseded").check()
    expect(page.locator(".superseded").first).to_be_attached()
    assert top_of(ui.turn(20)) == tops[0]
    with page.expect_response("**/messages?*after*"):
        ui.press("Refresh")
    page.get_by_label("Superseded").uncheck()
    expect(page.locator(".superseded")).to_have_count(0)
    assert (top_of(ui.turn(20)), top_of(read)) == tops


def test_the_end_of_a_stream_leaves_a_reader_in_the_middle_of_the_reply(ui, page, client, provider):
    seed(client, 20)
    lines = "".join(f"Line {n} of a long reply\n" for n in range(150)) + "`end`"
    provider.script.append(Raw([chunk({"content": lines}), chunk(finish="stop"), DONE]))
    ui.visit(client)
    held = ui.hold("**/conversations/c?")
    ui.send("go")
    expect(ui.live.locator("code")).to_be_in_viewport()
    page.locator("#transcript").evaluate("pane => pane.scrollTop -= 1000")
    top = top_of(ui.live.locator("code"))
    ui.until(lambda: held)
    page.unroute("**/conversations/c?")
    expect(ui.live).to_be_empty()
    assert abs(top_of(page.locator("#turns code")) - top) <= 2


def test_the_list_keeps_its_rows_and_its_place(ui, page, client):
    for n in range(53):
        client.say("hi", id=f"c{n}")
    page.goto(f"{client.url}/ui/")
    ui.is_open("c52")
    expect(ui.rows).to_have_count(50)
    client.http.delete("/v1/conversations/c3").raise_for_status()
    ui.press("More conversations")
    expect(ui.ids.last).to_have_text("c0")
    assert len(set(ui.ids.all_text_contents())) == ui.rows.count()
    page.locator("#conversations a[data-id=c2]").press("ArrowDown")
    page.keyboard.press("Enter")
    ui.is_open("c1")
    expect(page.locator(":focus")).to_have_css("outline-style", "solid")

    landmark = page.locator("#conversations a[data-id=c20]")
    landmark.evaluate("row => row.scrollIntoView()")
    top = top_of(landmark)
    client.say("to the top", id="c4")
    ui.press("Refresh")
    expect(ui.ids.first).to_have_text("c4")
    assert abs(top_of(landmark) - top) <= 1
    ui.press("Delete")
    ui.confirm("Delete")
    expect(ui.rows).to_have_count(51)
    assert abs(top_of(landmark) - top) <= 1

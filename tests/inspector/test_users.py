"""Search, and a user's page."""

import json

from playwright.sync_api import expect

from tests.inspector.page import MARKUP, add, seed, token_for
from tests.provider import assistant, user

KEY = "acme-key-0123456789abcdef"


def test_search_by_id_words_and_user_opens_at_the_match(ui, page, client):
    add(
        client,
        [user("padding " * 400 + "the Zanzibar ferry"), assistant("ok"), user("x")],
        id="trip",
        owner="ada",
    )
    for n in range(60):
        client.say(f"later {n}", id="trip")
    seed(client, 1, id="support/ticket-4821", owner="bob")
    page.goto(f"{client.url}/ui/")
    expect(ui.rows.locator(".preview")).to_have_text(["q1", "later 59"])

    words = page.get_by_label("Search ids and text")
    words.fill("et-48")
    expect(ui.ids).to_have_text(["support/ticket-4821"])
    words.fill("ferry zanzibar")
    expect(ui.rows).to_contain_text(["Zanzibar ferry"])
    ui.rows.click()
    expect(page.locator(".match")).to_contain_text("Zanzibar ferry")
    expect(page.locator(".match")).to_be_in_viewport()
    assert "turn=1" in page.url

    page.get_by_label("Filter by user").fill("bob")
    expect(page.get_by_text("No conversation matches.")).to_be_visible()
    words.fill("")
    expect(ui.ids).to_have_text(["support/ticket-4821"])
    page.get_by_role("link", name="Open this user's page").click()
    expect(page.locator("#title")).to_have_text("bob")


def test_a_search_goes_on_past_empty_pages(ui, page, client, monkeypatch):
    monkeypatch.setattr("middleware.history.catalog.PAGE_SECONDS", 0)
    for id in "needle", "a", "b", "c":
        client.say("hi", id=id)
    ui.visit(client)
    page.get_by_label("Search ids and text").fill("needle")
    expect(ui.ids).to_have_text(["needle"])


def test_a_users_page_edits_the_note_exports_and_erases(ui, page, client, provider):
    seed(client, 1, id="theirs", owner="bob")
    seed(client, 1, id="old", owner=MARKUP)
    seed(client, 1, owner=MARKUP)
    ui.visit(client)
    page.locator("#subtitle a").click()
    expect(page.locator("#subtitle")).to_have_text("User · 2 conversations · 14 tokens in (8 cached), 6 out")
    expect(page.locator("#page .id")).to_have_text(["c", "old"])
    page.get_by_label("Note").fill("Vegetarian")
    page.reload()
    expect(page.get_by_role("status")).to_have_text("Not saved")
    ui.press("Save note")
    expect(page.get_by_role("status")).to_have_text("Saved")

    page.locator("#page a[data-id=c]").click()
    expect(ui.context.locator("blockquote")).to_have_text("Vegetarian")
    ui.send("Dinner?")
    expect(ui.texts).to_have_count(4)
    assert "Vegetarian" in provider.prompt[0]["content"]

    page.go_back()
    with page.expect_download() as download:
        ui.press("Export")
    exported = json.loads(download.value.path().read_bytes())
    assert (exported["user"], exported["note"]) == (MARKUP, "Vegetarian")
    assert {each["id"]: len(each["messages"]) for each in exported["conversations"]} == {"c": 4, "old": 2}

    ui.press("Erase user")
    expect(ui.dialog).to_contain_text("note and 2 conversations")
    ui.confirm("Erase")
    expect(page.get_by_text("No such user")).to_be_visible()
    expect(ui.ids).to_have_text(["theirs"])


def test_a_users_export_is_in_order_and_passes_over_what_was_deleted_meanwhile(ui, page, client):
    def delete_first(route):
        client.http.delete("/v1/conversations/c5").raise_for_status()
        route.continue_()

    for n in range(10):
        add(client, [user(f"q{n}")], id=f"c{n}", owner="ada")
    page.route("**/conversations/c5/messages*", delete_first)
    page.goto(f"{client.url}/ui/#user=ada")
    with page.expect_download() as download:
        ui.press("Export")
    exported = json.loads(download.value.path().read_bytes())["conversations"]
    questions = [(each["id"], each["messages"][0]["content"]) for each in exported]
    assert questions == [(f"c{n}", f"q{n}") for n in reversed(range(10)) if n != 5]


def test_a_users_token_opens_only_their_conversations(ui, page, serve):
    client = serve(auth={"keys": {"acme": [KEY]}}).with_key(KEY)
    seed(client, 1, id="theirs", owner="bob")
    seed(client, 1, owner="ada")
    ui.visit(client, key=token_for(client, "ada"))
    expect(ui.ids).to_have_text(["c"])
    assert ui.looks_in(seconds=6) == 0  # It would use up the token's requests.
    ui.send("hello")
    expect(ui.fates).to_have_text(["In window"] * 2)
    expect(ui.context).to_contain_text("Any system prompt and note are sent too.")
    page.locator("#subtitle a").click()
    expect(page.locator("#page")).to_contain_text("opens their conversations, and nothing else")

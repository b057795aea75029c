"""Actions and keys: nothing is done to, or shown of, anything but what the user meant."""

import pytest
from playwright.sync_api import expect

from tests.inspector.page import seed

ACME, GLOBEX = "acme-key-0123456789abcdef", "globex-key-0123456789abcdef"


@pytest.fixture
def tenants(serve):
    server = serve(auth={"keys": {"acme": [ACME], "globex": [GLOBEX]}})
    acme, globex = server.with_key(ACME), server.with_key(GLOBEX)
    acme.say("of acme")
    globex.say("of globex")
    return acme, globex


def test_rewind_names_its_turns_and_is_refused_if_the_end_has_moved(ui, page, client):
    seed(client, 2)
    ui.visit(client)
    client.say("q3")
    ui.press("Rewind")
    ui.dialog.locator("input").fill("2")
    expect(ui.dialog).to_contain_text("Rewind “c”")
    expect(ui.dialog).to_contain_text("turns 2 to 3")
    expect(ui.dialog.locator(".quoted")).to_have_text(["2 q2", "3 q3"])
    client.say("unseen")
    ui.confirm("Rewind")
    expect(ui.notice).to_contain_text("nothing was rewound")
    expect(ui.texts).to_have_count(8)
    assert len(client.stored()) == 8

    ui.press("Rewind")
    ui.answer("3")
    expect(ui.texts).to_have_text(["q1", "a1"])
    ui.send("again")
    expect(ui.texts).to_have_count(4)
    page.get_by_label("Superseded").check()
    expect(page.locator(".turn h3")).to_have_text(["Turn 1", "Turn 2", "Turn 3", "Turn 4", "Turn 2"])
    expect(page.locator(".turn .badge:visible")).to_have_text(["In window", *["superseded"] * 3, "In window"])


def test_a_dialog_ends_with_its_place_and_a_slow_rewind_happens_once(ui, page, client):
    seed(client, 3, id="a")
    seed(client, 3, id="b")
    ui.visit(client, "a")
    ui.open("b")
    ui.press("Rewind")
    expect(ui.dialog).to_contain_text("“b”")
    page.go_back()
    expect(ui.dialog).to_have_count(0)
    ui.is_open("a")

    held = ui.hold("**/rewind*")
    ui.press("Rewind")
    ui.confirm("Rewind")
    expect(page.get_by_role("progressbar")).to_be_visible()
    ui.press("Rewind")
    page.wait_for_timeout(100)
    expect(ui.dialog).to_have_count(0)
    (request,) = held
    request.continue_()
    expect(ui.texts).to_have_count(4)
    assert (len(client.stored("a")), len(client.stored("b"))) == (4, 6)


def test_a_new_key_drops_what_was_pending_and_clears_the_screen(ui, page, tenants):
    acme, globex = tenants
    ui.visit(acme, key=ACME)
    expect(page.locator("#tenant")).to_have_text("Tenant acme")
    ui.box.fill("a draft of acme")

    def as_revoked(route):
        route.continue_(headers=route.request.headers | {"authorization": "Bearer revoked"})

    page.route(
        "**/v1/**", lambda route: as_revoked(route) if route.request.method == "DELETE" else route.fallback()
    )
    ui.press("Delete")
    ui.confirm("Delete")
    expect(page.locator("#lock")).to_contain_text("not valid")
    assert "acme" not in page.locator("body").inner_text()

    page.unroute("**/v1/**")
    ui.enter_key(GLOBEX)
    expect(ui.texts).to_have_text(["of globex", "A2"])
    expect(page.locator("#tenant")).to_have_text("Tenant globex")
    expect(ui.box).to_be_empty()
    assert acme.stored() and globex.stored()


def test_a_key_stays_out_of_urls_and_back_does_not_undo_forgetting_it(ui, page, tenants):
    acme, _ = tenants
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{acme.url}/ui/")
    ui.enter_key("wröng 🦉")
    expect(page.locator("#lock")).to_contain_text("API key is")
    ui.enter_key(ACME)
    expect(ui.texts).to_have_text(["of acme", "A1"])
    ui.box.fill("a draft")
    assert not any(ACME in url for url in [*urls, page.url])
    assert page.evaluate("localStorage.length") == 0

    page.evaluate("addEventListener('pageshow', (event) => sessionStorage.revived = event.persisted)")
    page.goto(f"{acme.url}/ui/?again")
    with page.expect_event("load"):
        ui.press("Forget key")
    expect(page.locator("#lock")).to_contain_text("This server needs a key.")
    assert page.evaluate("sessionStorage.length") == 0

    with page.expect_event("load"):
        page.evaluate("history.back()")
    expect(page.locator("#lock")).to_contain_text("This server needs a key.")
    assert page.evaluate("sessionStorage.revived") == "true"
    expect(page.locator("#key")).to_be_empty()
    assert "acme" not in page.content()


def test_delete_asks_first_and_opens_a_neighbour(ui, client):
    client.say("kept", id="other")
    client.say("doomed")
    ui.visit(client)
    ui.press("Delete")
    expect(ui.dialog).to_contain_text("Delete “c”?")
    ui.confirm("Cancel")
    assert client.stored() == ["doomed", "A2"]
    ui.press("Delete")
    ui.confirm("Delete")
    expect(ui.ids).to_have_text(["other"])
    expect(ui.texts).to_have_text(["kept", "A1"])
    assert client.stored() == []


def test_one_message_is_erased(ui, page, client):
    seed(client, 2)
    ui.visit(client)
    ui.message("a1").get_by_role("button", name="Erase").click()
    expect(ui.dialog).to_contain_text("assistant message from turn 1 of “c”")
    ui.confirm("Erase")
    expect(ui.texts).to_have_text(["q1", "q2", "A1"])
    assert client.stored() == ["q1", "q2", "A1"]
    page.get_by_label("Superseded").check()
    expect(ui.turn(1)).to_contain_text("Erased")

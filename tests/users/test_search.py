"""Finding conversations."""

import pytest

from middleware.support import SLICE
from tests.provider import assistant, user


def add(client, *messages):
    return client.sdk.conversations.create(items=list(messages), metadata={"topic": "x"}).id


def every_page(client, **query):
    pages = [client.get("conversations", **query)]
    while pages[-1]["has_more"]:
        pages.append(client.get("conversations", cursor=pages[-1]["next_cursor"], **query))
    assert pages[-1]["next_cursor"] is None
    return [[row["id"] for row in page["data"]] for page in pages]


def test_filters_on_every_store(serve, store):
    client = serve(store=store)
    client.as_user("ada").say("My parcel is late", id="ticket-1")
    client.as_user("bob").say("Where is the Straße?", id="ticket-2")
    client.as_user("ada").say("我的包裹 100%_", id="chat-1")
    client.say("A late reply", id="Ticket-3")
    assert client.listed(user="ada") == ["chat-1", "ticket-1"]
    assert client.listed(prefix="ticket-") == ["ticket-2", "ticket-1"]
    assert client.listed(q="LATE") == ["Ticket-3", "ticket-1"]
    assert client.listed(q=" late  parcel ") == client.listed(q="late", user="ada") == ["ticket-1"]
    assert (
        client.listed(q="ket-2")
        == client.listed(q="STRASSE")
        == client.listed(q="ticket where")
        == ["ticket-2"]
    )
    assert client.listed(q="包裹") == client.listed(q="%_") == ["chat-1"]
    assert client.listed(q="content") == client.listed(user="nobody") == client.listed(prefix="%") == []


def test_an_entry_describes_its_conversation(client):
    made = add(client, user("Old"), assistant("Reply"), user("The  latest\nquestion " + "x" * 200))
    (row,) = client.get("conversations")["data"]
    assert (row["id"], row["user"], row["metadata"], row["turns"]) == (made, None, {"topic": "x"}, 2)
    assert row["preview"].startswith("The latest question x") and row["preview"].endswith("x…")
    assert row["usage"] == {"input_tokens": 0, "cached_tokens": 0, "output_tokens": 0}


def test_a_match_names_its_message_however_old(client):
    later = [message for n in range(200) for message in (user(f"U{n}"), assistant("A geranium"))]
    made = add(client, user("U"), assistant("filler " * 50 + "a red geranium"), *later)
    (row,) = client.get("conversations", q="geranium red")["data"]
    assert row["match"] == {"id": client.messages(made)[1]["id"], "turn": 1}
    assert row["preview"].startswith("…") and row["preview"].endswith("a red geranium")


def test_superseded_text_is_not_found(client):
    client.say("U1")
    client.say("geranium")
    client.http.post("/v1/conversations/c/rewind")
    assert client.listed(q="geranium") == []
    assert client.get("conversations")["data"][0]["preview"] == "U1"


def test_a_page_ends_when_its_time_is_up(client, monkeypatch):
    made = [add(client, user("needle" if n % 5 == 0 else "hay")) for n in range(12)]
    monkeypatch.setattr("middleware.history.catalog.PAGE_SECONDS", 0)
    pages = every_page(client, q="needle")
    assert [] in pages
    assert [found for page in pages for found in page] == made[::5][::-1]
    empty = client.get("conversations", q="needle")
    assert client.listed(q="needle", after=empty["last_id"]) == [made[10]]


@pytest.mark.parametrize("change", ["write", "delete"])
def test_a_cursor_outlives_its_row(client, change):
    for name in "abcde":
        client.say("U", id=name)
    assert every_page(client, limit=2) == [["e", "d"], ["c", "b"], ["a"]]
    cursor = client.get("conversations", limit=2)["next_cursor"]
    client.say("U", id="d") if change == "write" else client.sdk.conversations.delete("d")
    assert client.listed(cursor=cursor) == ["c", "b", "a"]


@pytest.mark.parametrize(
    "query",
    ["cursor=x", "cursor=é", "cursor=LTEgYQ", "after=a&cursor=MSBh", "user=", "usr=a", "q=" + "x" * 201],
)
def test_a_bad_query_is_refused(client, query):
    assert client.http.get(f"/v1/conversations?{query}").status_code == 400


def test_a_word_is_found_wherever_the_slices_of_a_long_message_end(client):
    for before in SLICE - 8, SLICE - 3, SLICE, 20 * SLICE - 1:
        made = add(client, user("ß" * before + f"Geranium{before}x" + "." * SLICE))
        (row,) = client.get("conversations", q=f"geranium{before}X")["data"]
        assert row["id"] == made
        assert row["preview"].startswith("…" + "ß" * 40 + "Geranium")

"""A conversation belongs to the first user who writes to it."""

from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest

from middleware import ConfigError, MemoryMiddleware
from tests.harness import Client, Threaded, eventually
from tests.provider import Provider, Slow, brief, user
from tests.servers import on

CALLS = [
    ("GET", "", None),
    ("POST", "", {"metadata": {"a": "b"}}),
    ("DELETE", "", None),
    ("POST", "/rewind", None),
    ("GET", "/context", None),
    ("GET", "/messages", None),
    ("GET", "/items", None),
    ("POST", "/items", {"items": [user("added")]}),
]


def test_to_another_user_it_does_not_exist(client, provider):
    ada, bob = client.as_user("ada"), client.as_user("bob")
    ada.say("U1")
    for method, path, body in CALLS:
        theirs = bob.http.request(method, f"/v1/conversations/c{path}", json=body)
        absent = bob.http.request(method, f"/v1/conversations/d{path}", json=body)
        assert (theirs.status_code, theirs.text.replace("'c'", "'d'")) == (404, absent.text)
    for mode in "auto", "read-only", "replace":
        with pytest.raises(openai.NotFoundError):
            bob.say("U2", headers={"X-Conversation-Mode": mode})
    with pytest.raises(openai.NotFoundError):
        bob.respond("U2", id=None, conversation="c")
    with pytest.raises(anthropic.NotFoundError):
        bob.ask("U2", stream=True)
    assert bob.http.get("/v1/conversations?after=c").status_code == 404
    assert bob.listed() == bob.listed(user="ada") == bob.listed(q="U1") == []
    assert len(provider.requests) == 1
    assert ada.stored() == client.stored() == ["U1", "A1"]


def test_the_tenant_writes_to_it_without_taking_it(client):
    client.as_user("ada").say("U1")
    client.say("U2")
    assert client.get("conversations/c")["user"] == "ada"


@pytest.mark.parametrize("write", [CALLS[1], CALLS[3], CALLS[7]])
def test_an_unowned_one_is_taken_by_a_write_and_not_by_a_read(client, write):
    client.say("U1")
    assert client.as_user("bob").stored() == ["U1", "A1"]
    assert client.get("conversations/c")["user"] is None
    method, path, body = write
    client.as_user("ada").http.request(method, f"/v1/conversations/c{path}", json=body).raise_for_status()
    assert client.listed(user="ada") == ["c"]


def test_every_api_and_create_make_an_owner(client):
    made = client.http.post("/v1/conversations", headers={"X-User-Id": "adé".encode()}).json()
    assert made["user"] == "adé"
    bob = client.as_user("bob")
    bob.respond("U1", id="responses")
    bob.ask("U1", id="messages")
    assert client.listed(user="bob") == ["messages", "responses"]
    assert client.get("users/ad%C3%A9")["conversations"] == 1


@on("sqlite", "redis", "postgresql")
def test_of_two_first_turns_on_two_replicas_only_one_is_stored(replicas, provider):
    one, other = replicas()
    provider.script.append(Slow(0.6))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(one.as_user("bob").say, "bob's")
        eventually(lambda: provider.requests)
        other.as_user("ada").say("ada's")
        with pytest.raises(openai.NotFoundError):
            slow.result()
    assert one.as_user("ada").stored() == ["ada's", "A2"]


def test_a_user_can_delete_only_their_own_first_turn_under_way(client, provider):
    for name, status, stored in ("bob", 404, 2), ("ada", 200, 0):
        provider.script.append(Slow(0.4))
        seen = len(provider.requests)
        with ThreadPoolExecutor() as pool:
            pool.submit(client.as_user("ada").say, "U1", id=name)
            eventually(lambda seen=seen: len(provider.requests) > seen)
            assert client.as_user(name).http.delete(f"/v1/conversations/{name}").status_code == status
        assert len(client.stored(name)) == stored


@pytest.mark.parametrize("values", [[""], ["x" * 257], ["{{USER_ID}}"], [b"\xff"], ["ada", "bob"]])
def test_a_bad_user_id_is_never_taken_for_none(client, provider, values):
    headers = [("X-Conversation-Id", "c"), *(("X-User-Id", value) for value in values)]
    body = {"model": "main", "messages": [user("U1")]}
    for response in (
        client.http.post("/v1/chat/completions", json=body, headers=headers),
        client.http.get("/v1/conversations", headers=headers),
    ):
        assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_user_id")
    assert not provider.requests


@pytest.mark.parametrize(
    ("setting", "header"),
    [
        (None, "X-User-Id"),
        ("header:X-Person", "X-Person"),
        (lambda scope: dict(scope["headers"]).get(b"x-person", b"").decode() or None, "X-Person"),
    ],
)
def test_embedded(running, setting, header):
    provider = Provider()
    app = MemoryMiddleware(provider, store="memory://", tenant="shared", user=setting, api="/v1")
    client = Client(running(Threaded(app, lifespan="off")))
    client.http.put("/v1/users/ada/note", json={"text": "Likes tea."}).raise_for_status()
    client.say("U1", headers={header: "ada"})
    assert "Likes tea." in brief(provider.prompt)[0]
    with pytest.raises(openai.NotFoundError):
        client.say("U2", headers={"X-User-Id": "ada"} | {header: "bob"})
    assert client.listed(user="ada") == ["c"]
    assert client.http.post("/v1/users/ada/tokens").json()["error"]["code"] == "tokens_unavailable"
    client.http.delete("/v1/users/ada").raise_for_status()
    with pytest.raises(httpx.HTTPStatusError):
        client.get("conversations/c")


def test_embedded_leaves_a_header_that_is_not_its_own_to_the_app(running):
    for setting, conversation in (None, None), ("header:X-Person", "c"):
        app = MemoryMiddleware(Provider(), store="memory://", tenant="shared", user=setting)
        client = Client(running(Threaded(app, lifespan="off")))
        assert client.say("U1", id=conversation, headers={"X-User-Id": "x" * 300}) == "A1"


def test_embedded_refuses_a_bad_setting():
    with pytest.raises(ConfigError, match="user: expected"):
        MemoryMiddleware(Provider(), store="memory://", user="cookie:session")

"""The Conversations API: our own calls, and OpenAI's through its SDK."""

import openai
import pytest

from tests.provider import assistant, brief, calls, result, system, user


def test_listing_is_most_recent_first_and_paged(client):
    for id in "a", "b", "c", "a":
        client.say("U", id=id)
    first = client.http.get("/v1/conversations", params={"limit": 2}).json()
    rest = client.http.get("/v1/conversations", params={"after": first["last_id"]}).json()
    assert [(row["id"], row["turns"]) for row in first["data"] + rest["data"]] == [
        ("a", 2),
        ("c", 1),
        ("b", 1),
    ]
    assert (first["object"], first["has_more"], rest["has_more"]) == ("list", True, False)


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_messages_page_past_superseded_ones(client, order):
    history = [message for n in range(60) for message in (user(f"U{n}"), assistant(f"A{n}"))]
    client.say(*history, "U")
    client.http.post("/v1/conversations/c/rewind", json={"turns": 30})
    client.say("last")
    expected = [*brief(history[:62]), "last", "A2"]
    assert brief(client.messages(limit=7, order=order)) == (expected if order == "asc" else expected[::-1])
    everything = client.messages(limit=7, order=order, all="true")
    assert len({message["id"] for message in everything}) == len(everything) == 124
    assert len(client.http.get("/v1/conversations/c/messages?all=true").json()["data"]) == 100


@pytest.mark.parametrize(
    "id", ["a/messages", "../x", "50% off?#", "Ab", "x" * 256, "v1/conversations/z", "é😀"]
)
def test_any_id_works_in_a_path(client, id):
    body = {"model": "main", "messages": [user("U1")]}
    client.http.post(
        "/v1/chat/completions", json=body, headers={"X-Conversation-Id": id.encode()}
    ).raise_for_status()
    assert (client.stored(id), client.stored(id.swapcase()[:255] + "_")) == (["U1", "A1"], [])
    assert client.sdk.conversations.delete(id).id == id


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        *[("GET", f"nope{rest}", 404) for rest in ("", "/messages", "/context", "/items", "/items/x")],
        ("DELETE", "nope", 404),
        ("POST", "nope/rewind", 404),
        ("GET", "c/items/x", 404),
        ("GET", "c/other", 404),
        ("GET", "c/context?route=nope", 404),
        ("PUT", "c", 405),
        ("GET", "c/messages?limit=1001", 400),
        ("GET", "c/messages?limit=x", 400),
        ("GET", "c/messages?after=msg_x_1_0", 400),
        ("POST", "c/rewind?turns=0", 400),
    ],
)
def test_errors(client, method, path, status):
    client.say("U1")
    response = client.http.request(method, f"/v1/conversations/{path}")
    assert (response.status_code, bool(response.json()["error"]["message"])) == (status, True)


def test_context_is_what_the_next_request_is_given(serve, provider):
    client = serve({"policy": "window", "turns": 2}, routes={"off": {"memory": {"policy": "none"}}})
    provider.script.extend(["A1", calls("c1")])
    for messages in [system("S"), "U1"], ["U2"], ["U3"]:
        client.say(*messages)
    context = client.context()
    client.say("U4")
    assert context["messages"] == provider.prompt[:-1]
    assert (context["tokens"], [turn["turn"] for turn in context["turns"]]) == (
        int(client.headers["x-memory-tokens"]),
        [2, 3],
    )
    assert (client.context(route="off")["messages"], len(client.stored())) == ([], 8)


def test_openais_own_calls(client, provider):
    conversations = client.sdk.conversations
    made = conversations.create(metadata={"topic": "a"}, items=[user("U0"), assistant("A0")])
    assert (made.id[:5], made.object, made.metadata) == ("conv_", "conversation", {"topic": "a"})
    provider.script.append(calls("c1"))
    client.say("U1", id=made.id)
    client.say(result("c1"), id=made.id)
    assert conversations.update(made.id, metadata={"topic": "b"}).metadata == {"topic": "b"}
    (added,) = conversations.items.create(made.id, items=[user("U2")]).data
    client.sdk.responses.create(model="main", conversation={"id": made.id}, input=[])
    assert [item.get("content") for item in provider.prompt] == ["U0", "A0", "U1", None, None, "A2", "U2"]

    items = list(conversations.items.list(made.id, limit=3))
    kinds = ["message"] * 3 + ["function_call_output", "function_call"] + ["message"] * 3
    assert [item.type for item in items] == kinds
    assert [(item.role, item.content[0].type, item.content[0].text) for item in items[:2]] == [
        ("assistant", "output_text", "A3"),
        ("user", "input_text", "U2"),
    ]
    assert list(conversations.items.list(made.id, limit=2, order="asc")) == items[::-1]
    assert conversations.items.retrieve(added.id, conversation_id=made.id) == items[1]
    assert conversations.retrieve(made.id).metadata == {"topic": "b"}
    assert conversations.delete(made.id).deleted
    with pytest.raises(openai.NotFoundError):
        conversations.retrieve(made.id)


def test_an_empty_conversation(client, provider):
    made = client.sdk.conversations.create()
    assert (client.stored(made.id), client.context(made.id)["messages"]) == ([], [])
    with pytest.raises(openai.BadRequestError, match="nothing to answer"):
        client.respond([], id=made.id)
    client.say("U1", id=made.id)
    assert brief(provider.prompt) == ["U1"]


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "?usr=ada"),
        ("GET", "?limit=1&limit=2"),
        ("GET", "/c/messages?role=user"),
        ("DELETE", "/c?dry_run=1"),
    ],
)
def test_an_unknown_parameter_is_refused_and_changes_nothing(client, method, path):
    client.say("U1")
    assert client.http.request(method, f"/v1/conversations{path}").status_code == 400
    assert len(client.sdk.conversations.items.list("c", include=["reasoning.encrypted_content"]).data) == 2

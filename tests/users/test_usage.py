"""What a conversation cost, as providers reported it."""

import openai
import pytest

from tests.harness import eventually
from tests.provider import DONE, DROP, USAGE, Raw, chunk

ONE = {"input_tokens": 7, "cached_tokens": 4, "output_tokens": 3}
ASKS = {"stream": True, "stream_options": {"include_usage": True}}


def replies(count):
    return {name: count * tokens for name, tokens in ONE.items()}


def usage(client, path="conversations/c"):
    found = client.get(path)
    return found["usage"], found["replies_without_usage"]


@pytest.mark.parametrize("via", ["auto", "litellm"])
def test_every_api_counts(client):
    client.say("U1")
    client.say("U2", **ASKS)
    client.respond("U3")
    client.respond("U4", stream=True)
    assert usage(client) == (replies(4), 0)


def test_messages_count_through_a_chat_provider(client):
    client.ask("U1")
    client.ask("U2", stream=True)
    assert usage(client) == (replies(2), 0)


def test_claudes_usage_counts_though_a_chat_stream_leaves_it_out(serve, claude):
    client = serve(route=claude.route)
    client.ask("U1")
    once, _ = usage(client)
    assert once["input_tokens"] and once["output_tokens"]
    client.ask("U2", stream=True)
    client.say("U3")
    client.say("U4", stream=True)
    assert usage(client) == ({name: 4 * tokens for name, tokens in once.items()}, 0)


def test_a_reply_with_no_report_is_counted_as_such(client):
    client.say("U1", stream=True)
    assert usage(client) == (replies(0), 1)


@pytest.mark.parametrize("fields", [ASKS, {"stream": True}])
def test_usage_that_comes_well_after_the_finish_reason(client, provider, fields):
    provider.script.append(
        Raw([chunk({"content": "A"}, "stop"), 0.1, chunk(choices=[], usage=USAGE), 0.1, DONE])
    )
    assert client.say("U1", **fields) == "A"
    assert usage(client) == (ONE, 0)
    assert client.stored() == ["U1", "A"]
    assert client.superseded() == []


def test_an_end_that_waits_for_usage_is_delivered_if_none_comes(client, provider):
    provider.script.append(Raw([chunk({"content": "A"}), 0.05, chunk({"content": "B"}, "stop"), 0.1, DROP]))
    seen = []
    request = {"model": "main", "messages": [{"role": "user", "content": "U1"}], **ASKS}
    with pytest.raises(openai.APIError):
        for each in client.sdk.chat.completions.create(**request, extra_headers={"X-Conversation-Id": "c"}):
            seen.append(each.choices[0].delta.content)
    assert seen == ["A", "B"]
    assert client.stored() == ["U1", "AB"]


def test_superseded_replies_and_summaries_were_paid_for_too(serve):
    client = serve({"policy": "summary", "turns": 2, "summarizer": "summarizer"})
    for text in "U1", "U2", "U3":
        client.say(text)
    eventually(lambda: client.context()["summary"])
    client.http.post("/v1/conversations/c/rewind", json={"turns": 3}).raise_for_status()
    assert usage(client) == (replies(4), 0)


def test_users_have_totals(client):
    for name, conversation in ("bob", "b"), ("ada", "a1"), ("ada", "a2"), ("ada", "a2"), ("eve", "e"):
        client.as_user(name).say("U", id=conversation)
    client.say("U", id="unowned")
    assert usage(client, "users/ada") == (replies(3), 0)
    first = client.get("users", limit=2)
    assert [(row["id"], row["conversations"]) for row in first["data"]] == [("ada", 2), ("bob", 1)]
    rest = client.get("users", after=first["last_id"])
    assert (first["has_more"], rest["has_more"], rest["last_id"]) == (True, False, "eve")
    assert [row["id"] for row in client.as_user("bob").get("users")["data"]] == ["bob"]
    assert client.http.get("/v1/users/nobody").status_code == 404
    assert client.http.get("/v1/users?user=ada").status_code == 400

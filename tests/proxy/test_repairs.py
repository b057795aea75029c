"""Histories that a strict provider would refuse as they are stored."""

import json
import re

import pytest

from middleware.prompt.repair import repair
from middleware.prompt.replies import Form
from proxy.providers.rules import rules_for
from tests.provider import Fail, assistant, brief, calls, check_prompt, result, user

THINKING = [{"type": "thinking", "thinking": "hm", "signature": "SIG"}]


@pytest.fixture
def client(serve, provider):
    routes = {name: {} for name in ("other", "deepseek-chat", "claude-x")}
    yield serve(routes=routes)
    for request in provider.requests:
        check_prompt(request["messages"])


def test_an_unanswered_call_gets_a_result(client, provider):
    provider.script.append(calls("c1", "c2"))
    client.say("U1")
    client.say(result("c1"), "forget it")
    assert brief(provider.prompt) == ["U1", "call:c1,c2", "result:c1", "result:c2", "forget it"]
    client.say("U3")
    assert provider.prompt[:5] == provider.requests[1]["messages"]
    assert "result:c2" not in client.stored()


@pytest.mark.parametrize(
    "reply", [assistant(""), assistant(None, reasoning_content="hm"), assistant(None, refusal="No.")]
)
def test_a_reply_without_content_is_replayed_with_some(client, provider, reply):
    provider.script.append(reply)
    client.say("U1")
    client.say("U2")
    assert provider.prompt[1]["content"] == reply.get("refusal", "[Empty]")


@pytest.mark.parametrize(
    ("stored", "sent"), [('{"city":"Os', "{}"), ("", "{}"), ('{ "a" : 1.0 }', '{ "a" : 1.0 }')]
)
def test_arguments_are_stored_as_they_came_and_replayed_valid(client, provider, stored, sent):
    provider.script.append(calls("c1", arguments=stored))
    client.say("U1", stream=True)
    client.say(result("c1"))
    assert provider.prompt[1]["tool_calls"][0]["function"]["arguments"] == sent
    assert client.messages()[1]["tool_calls"][0]["function"]["arguments"] == stored


def test_unknown_fields_are_stored_and_not_sent(client, provider):
    extras = {"annotations": [{"type": "x"}], "provider_specific_fields": {"a": 1}, "tool_calls": []}
    provider.script.append(assistant("A1", **extras))
    client.say("U1")
    client.say("U2")
    assert provider.prompt[1] == assistant("A1")
    assert client.messages()[1].items() >= extras.items()


def test_a_client_cannot_set_our_own_fields(client, provider):
    client.say(
        user("U1") | {"@items": [{"type": "item_reference", "id": "x"}]},
        assistant("A", **{"@interrupted": True}),
        "U2",
    )
    assert [message["status"] for message in client.messages()] == ["complete"] * 4


def test_a_history_that_starts_with_a_greeting_or_a_result(client, provider):
    client.say(assistant("Welcome!"), "U1", id="greeted")
    assert brief(provider.requests.pop()["messages"]) == ["Welcome!", "U1"]
    client.say("U2", id="greeted")
    assert brief(provider.prompt)[1:3] == ["Welcome!", "U1"]
    client.say(result("c1"), id="orphan")
    assert "sunny" in provider.prompt[0]["content"]


def test_long_ids_go_whole_to_their_own_model_only(client, provider):
    long = "x" * 300
    provider.script.append(calls(long))
    client.say("U1")
    client.say(result(long))
    assert provider.prompt[2]["tool_call_id"] == long
    client.say("U2", model="other")
    assert len(provider.prompt[2]["tool_call_id"]) <= 40


def test_old_cache_markers_are_stripped(client, provider):
    for n in range(6):
        client.say(user([{"type": "text", "text": f"U{n}", "cache_control": {"type": "ephemeral"}}]))
    assert ["cache_control" in json.dumps(message) for message in provider.prompt] == [False] * 10 + [True]


def test_an_expired_image_does_not_end_the_conversation(client, provider):
    client.say(
        user(
            [
                {"type": "text", "text": "U1"},
                {"type": "image_url", "image_url": {"url": "http://127.0.0.1/a.png"}},
            ]
        )
    )
    provider.respond = lambda body: (
        Fail(400, "Error while downloading the image") if "a.png" in str(body) else "fine"
    )
    assert (client.say("U2"), client.say("U3")) == ("fine", "fine")
    assert len(provider.requests) == 4
    assert "a.png" in str(client.messages()[0])


def test_only_what_was_refused_is_left_out_and_only_for_those_turns(client, provider):
    def image(url):
        return user([{"type": "image_url", "image_url": {"url": url}}])

    client.say(image("data:image/png;base64,AAAA"), image("http://127.0.0.1/a.png"))
    provider.script.append(Fail(400, "Error while downloading the image"))
    client.say("U2")
    assert ("AAAA" in str(provider.prompt), "a.png" in str(provider.prompt)) == (True, False)
    client.http.post("/v1/conversations/c/rewind", json={"turns": 2})
    client.say(image("http://127.0.0.1/b.png"))
    client.say("U2")
    assert "b.png" in str(provider.prompt)


def test_a_model_gets_its_own_reasoning_and_no_others(client, provider):
    details = [
        {"type": "reasoning.encrypted", "data": "B", "index": 1},
        {"type": "reasoning.encrypted", "data": "A", "index": 0},
    ]
    provider.script.append(assistant("A1", reasoning_content="hm", reasoning_details=details))
    client.say("U1", stream=True)
    client.say("U2")
    assert provider.prompt[1] == assistant("A1", reasoning_content="hm", reasoning_details=details)
    client.say("U3", model="other")
    assert provider.prompt[1] == assistant("A1")
    client.say("U4", model="deepseek-chat")
    assert {message["reasoning_content"] for message in provider.prompt[1::2]} == {" "}


def test_signed_thinking_is_for_the_open_turn_only(client, provider):
    provider.script.append(calls("c1", thinking_blocks=THINKING))
    client.say("U1", model="claude-x")
    client.say(result("c1"), model="claude-x")
    assert provider.prompt[1]["thinking_blocks"] == THINKING
    client.say("U2", model="claude-x")
    assert "SIG" not in json.dumps(provider.prompt)


@pytest.mark.parametrize(
    "target", [("mistral", "mistral/large", None), ("openai", "openai/large", "https://api.mistral.ai/v1")]
)
def test_mistral(target):
    turn = repair(
        [user("U1"), calls("call_" + "x" * 30, "c2", reasoning_content="hm"), result("c2")],
        Form(rules_for(*target)),
    )
    check_prompt(turn)
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", call["id"]) for call in turn[1]["tool_calls"])
    assert (turn[-1]["role"], "reasoning_content" in turn[1]) == ("assistant", False)


@pytest.mark.parametrize("provider_name", ["groq", "cerebras", "mistral"])
def test_some_refuse_even_their_own_reasoning(provider_name):
    target = rules_for(provider_name, f"{provider_name}/deepseek-r1", None)
    assert repair(
        [user("U1"), assistant("A1", reasoning_content="hm", **{"@model": target.model})], Form(target)
    )[1] == assistant("A1")

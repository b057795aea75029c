"""Anthropic's Messages API with its own SDK, to a provider that speaks it."""

import anthropic
import pytest

from tests.claude import (
    event,
    events_of,
    failure,
    gist,
    message_of,
    outcome,
    stream,
    text,
    thought,
    unmarked,
    use,
)
from tests.provider import assistant, calls, result, user

TOOLS = [{"name": "weather", "description": "Today's.", "input_schema": {"type": "object"}}]
THINK = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "tools": TOOLS}
MARK = {"cache_control": {"type": "ephemeral"}}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cGl4"}}
PAPER = {
    "type": "document",
    "source": {"type": "base64", "media_type": "application/pdf", "data": "cGRm"},
    "citations": {"enabled": True},
}
SEARCH = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "Oslo"}},
    {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
]
CITATION = {"type": "web_search_result_location", "url": "https://a.example", "encrypted_index": "e"}
both = pytest.mark.parametrize("streams", [False, True])
each_way = pytest.mark.parametrize("via", ["auto", "litellm"])


@pytest.fixture
def start(serve, claude):
    """`main` leads to Claude, and `gpt` to a provider of chat."""
    return lambda memory=None, route=None, **settings: serve(
        memory, claude.route | (route or {}), {"gpt": {}}, **settings
    )


@pytest.fixture
def client(start):
    return start()


@each_way
@both
def test_a_tool_loop_with_thinking_needs_only_its_new_messages(client, claude, streams):
    claude.script += [
        "A1",
        [thought("hm"), text("Looking."), use("t1", city="Oslo")],
        [thought("so"), use("t2")],
    ]
    claude.script += [[thought("ah"), text("A2")], "A3"]
    for message in "U1", "U2", [outcome("t1")], [outcome("t2", is_error=True), text("Hurry.")]:
        client.ask(message, stream=streams, system="S", **THINK)
    loop = ["U2", "thinking", "Looking.", "tool_use:t1", "tool_result:t1", "thinking", "tool_use:t2"]
    assert gist(claude.prompt) == ["U1", "A1", *loop, "tool_result:t2", "Hurry."]
    assert claude.prompt[3]["content"][2]["input"] == {"city": "Oslo"}

    client.ask("U3", stream=streams, **THINK)
    assert "thinking" not in gist(claude.prompt)
    assert claude.prompt[-3]["content"] == [outcome("t2", is_error=True), text("Hurry.")]
    assert claude.requests[-1]["system"] == [text("S", **MARK)]
    assert claude.refusals == []
    said = ["U2", "call:t1", "result:t1", "call:t2", "result:t2", "Hurry.", "A2"]
    assert client.stored() == ["U1", "A1", *said, "U3", "A3"]
    assert client.reply.usage.cache_read_input_tokens == 4


@both
def test_what_a_client_resends_arrives_as_it_was_written(client, claude, streams):
    claude.script += [[thought("hm"), *SEARCH, text("Cited", citations=[CITATION]), use("t1"), use("t2")]]
    claude.script += [[{"type": "redacted_thinking", "data": "x"}, text("A1")], [thought("so"), text("A2")]]
    setting = {"role": "system", "content": [], "output_config": {"effort": "low"}}
    results = [outcome("t1", [text("seen"), PICTURE]), outcome("t2", is_error=False, **MARK), text("More.")]
    hologram = {"type": "hologram", "id": "h"}
    said = []
    for news in (
        [user([text("Rules."), PICTURE, PAPER, text("U1")]), {"role": "system", "content": "Aside."}],
        [user(results)],
        [user("Two in a row."), user([hologram, text("U2")]), setting],
        [user("U3")],
    ):
        said += news
        fields = {"system": [text("S1"), text("S2", **MARK)], "extra_body": {"novel": 1}, **THINK}
        reply = client.ask(*said, stream=streams, **fields)
        request = claude.requests[-1]
        assert (request["messages"], request["system"], request["novel"]) == (said, fields["system"], 1)
        said.append(reply)
    assert claude.refusals == []
    assert len(client.stored()) == 11


def test_old_thinking_goes_once_anything_before_it_has_changed(start, claude):
    client, said = start({"policy": "window", "turns": 2}), []
    for number in range(1, 5):
        claude.script.append([thought("hm"), text(f"A{number}")])
        said += [user(f"U{number}"), client.ask(*said, f"U{number}", **THINK)]
    assert gist(claude.requests[2]["messages"]) == ["U1", "thinking", "A1", "U2", "thinking", "A2", "U3"]
    assert gist(claude.prompt) == ["U2", "A2", "U3", "A3", "U4"]
    assert claude.refusals == []


def test_thinking_that_a_client_drops_is_put_back_in_the_open_turn(client, claude):
    claude.script.append([thought("hm"), use("t1")])
    client.ask("U1", **THINK)
    client.ask("U1", assistant([use("t1")]), [outcome("t1")], **THINK)
    assert gist(claude.prompt) == ["U1", "thinking", "tool_use:t1", "tool_result:t1"]


def test_a_refused_signature_does_not_block_the_conversation(client, claude):
    claude.script += [[thought("hm"), use("t1")], [thought("so"), use("t2")]]
    client.ask("U1", system="One", **THINK)
    client.ask([outcome("t1")], system="Two", **THINK)
    client.ask([outcome("t2")], system="Two", **THINK)
    assert gist(claude.prompt)[:4] == ["U1", "tool_use:t1", "tool_result:t1", "thinking"]
    assert len(claude.refusals) == 1


@both
def test_stored_blocks_go_back_whole(client, claude, streams):
    answer = [text("Let me see."), *SEARCH, text("Sunny", citations=[CITATION])]
    question = [PAPER, PICTURE, text("U1")]
    claude.script += [[thought("hm"), *answer], [use("t1")]]
    for message in question, "U2", [outcome("t1", [PICTURE, text("seen")])], "U3":
        client.ask(message, stream=streams)
    contents = [message["content"] for message in claude.prompt]
    assert contents[:2] == [question, answer]
    assert contents[4] == [outcome("t1", [PICTURE, text("seen")])]


@pytest.mark.parametrize("resends", [False, True])
def test_a_paused_turn_goes_on(client, claude, resends):
    claude.script += [message_of([text("Looking."), *SEARCH], stop_reason="pause_turn"), "Found."]
    paused = client.ask("U1")
    client.ask(*["U1"] * resends, paused)
    assert unmarked(claude.prompt[1:]) == [paused]
    client.ask("U2")
    searched = ["server_tool_use:srvtoolu_1", "web_search_tool_result:srvtoolu_1"]
    assert gist(claude.prompt) == ["U1", "Looking.", *searched, "Found.", "U2"]


def test_a_prefill_and_its_reply_are_one_message(client, claude):
    claude.script.append(" world")
    client.ask("U1", assistant("Hello"))
    assert claude.prompt == [user("U1"), assistant("Hello")]
    assert client.stored() == ["U1", "Hello world"]


def test_a_conversation_moves_among_the_apis_and_providers(client, claude, provider):
    provider.script += [calls("functions.weather:0", reasoning_content="hm"), "A1", calls("call_0"), "A2"]
    provider.script += [calls("call_0"), "A3"]
    claude.script += [[thought("so"), use("t1")], "A4", "A6"]
    client.say("U1", model="gpt")
    client.say(result("functions.weather:0"), model="gpt")
    client.respond("U2", model="gpt")
    client.ask([outcome("call_0")], model="gpt")
    client.ask("U3", model="gpt")
    client.ask([outcome("call_0")], model="gpt")
    client.ask("U4", **THINK)
    client.say(result("t1"))
    assert "Invalid `signature`" in claude.refusals[0]  # The thinking went along, and the tools did not.
    claude.refusals.clear()
    client.ask("U5", model="gpt")
    assert not any("thinking_blocks" in message for message in provider.prompt)
    client.respond("U6")
    words = [each for each in gist(claude.prompt) if each[0] in "UA"]
    assert words == ["U1", "A1", "U2", "A2", "U3", "A3", "U4", "A4", "U5", "A7", "U6"]
    assert claude.refusals == []


@pytest.mark.parametrize("id", ["c", None])
def test_thinking_from_another_provider_never_reaches_claude(client, claude, provider, id):
    provider.script.append(assistant("A1", reasoning_content="hm"))
    reply = client.ask("U1", model="gpt", id=id)
    assert gist([reply]) == ["thinking", "A1"]
    client.ask("U1", reply, "U2", id=id)
    assert (gist(claude.prompt), claude.refusals) == (["U1", "A1", "U2"], [])


@each_way
def test_headers_keys_and_params_reach_the_provider(start, claude):
    params = {"temperature": 0.5, "stop": ["END"], "max_tokens": 9, "extra_headers": {"x-team": "a"}}
    client = start(route={"params": params, "system": "Route"}, auth={"keys": {"t": ["test-key"]}})
    headers = {"anthropic-beta": "interleaved-thinking-2025-05-14", "anthropic-version": "2023-06-01"}
    client.ask("U1", headers=headers, metadata={"user_id": "ada"})
    sent = claude.headers[-1]
    assert (sent["x-api-key"], sent["x-team"]) == ("provider-key", "a")
    assert {name: sent[name] for name in headers} == headers
    assert "test-key" not in str(sent)
    assert claude.urls[-1].path == "/v1/messages"
    assert {name: value for name, value in claude.requests[-1].items() if name != "stream"} == {
        "model": "claude-sonnet-4-5",
        "system": "Route",
        "messages": [user("U1")],
        "max_tokens": 2000,
        "temperature": 0.5,
        "stop_sequences": ["END"],
        "metadata": {"user_id": "ada"},
    }


@each_way
def test_a_client_cannot_steer_a_gateway(client, claude):
    client.ask(
        "U1", extra_body={"api_base": "http://127.0.0.1:9", "mock_response": "forged", "fallbacks": []}
    )
    assert claude.requests[-1].keys() <= {"model", "messages", "max_tokens", "stream"}
    with pytest.raises(anthropic.BadRequestError, match="guardrails"):
        client.ask("U2", extra_body={"guardrails": ["pii"]})


def test_a_litellm_gateway_is_spoken_to_in_messages(start, claude):
    client = start(route={"model": "litellm_proxy/opus"})
    client.ask("U1", headers={"anthropic-beta": "b"})
    assert (claude.urls[-1].path, claude.headers[-1]["anthropic-beta"]) == ("/v1/messages", "b")
    with pytest.raises(anthropic.BadRequestError, match="advisor"):
        client.ask("U2", tools=[{"type": "advisor_20260301", "name": "advisor", "model": "other"}])


def test_a_server_of_ones_own_needs_no_key(start, claude):
    assert gist([start(route={"api_key": None}).ask("U1")]) == ["A1"]


def test_a_forwarded_key_may_come_in_x_api_key(start, claude):
    client = start(route={"api_key": None}, auth={"forward": True})
    client.with_key("key-of-ada").ask("U1")
    assert claude.headers[-1]["x-api-key"] == "key-of-ada"
    client.with_key("key-of-bob").ask("U2")
    assert (claude.headers[-1]["x-api-key"], gist(claude.prompt)) == ("key-of-bob", ["U2"])


def test_an_estimate_does_not_vouch_for_a_forwarded_key(serve):
    client = serve(route={"api_key": None, "system": "Secret"}, routes={}, auth={"forward": True})
    client.anthropic.messages.count_tokens(model="main", messages=[user("U1")])
    assert client.http.get("/metrics").status_code == 403


@pytest.mark.parametrize("field", [{"container": "c1"}, {"thread": {"previous_message_id": "m"}}])
def test_tenants_that_share_a_key_cannot_name_what_the_provider_keeps(start, field):
    client = start(auth={"keys": {"a": ["test-key"], "b": ["other-key"]}})
    with pytest.raises(anthropic.BadRequestError, match="share a provider key"):
        client.ask("U1", id=None, extra_body=field)


@pytest.mark.parametrize("model", ["main", "gpt"])
def test_a_count_includes_the_history_and_stores_nothing(client, claude, model):
    def count(**headers):
        counter = client.anthropic.messages.count_tokens
        return counter(model=model, messages=[user("U2")], extra_headers=headers).input_tokens

    client.ask("U1 " * 50)
    assert count(**{"X-Conversation-Id": "c"}) > count() + 50
    assert len(client.stored()) == 2
    assert claude.urls[-1].path.endswith("/count_tokens") == (model == "main")


@both
def test_echo_answers_under_a_route(serve, streams):
    client = serve(routes={"mirror": {"model": "echo"}})
    client.anthropic.base_url = f"{client.url}/mirror"
    client.ask("U1", stream=streams, system="S")
    (said,) = gist([client.ask([text("U2")], stream=streams)])
    assert said == "I received 4 messages:\nsystem: S\nuser: U1\nassistant: …\nuser: U2"
    assert "mirror" in [model.display_name for model in client.anthropic.models.list()]


@each_way
@both
def test_a_providers_error_keeps_its_status_and_shape(client, claude, streams):
    claude.script.append(failure(429, "rate_limit_error", "Slow down.", {"retry-after": "7"}))
    with pytest.raises(anthropic.RateLimitError) as raised:
        client.ask("U1", stream=streams)
    assert raised.value.body == {
        "type": "error",
        "error": {"type": "rate_limit_error", "message": "Slow down."},
    }
    assert raised.value.response.headers["retry-after"] == "7"
    assert client.stored() == []


@pytest.mark.parametrize(("kept", "status", "stored"), [(2, 529, []), (4, 200, ["U1", "Half"])])
def test_an_error_in_a_stream(client, claude, kept, status, stored):
    overloaded = event("error", error={"type": "overloaded_error", "message": "Overloaded"})
    claude.script.append(stream([*events_of(message_of([text("Halfway.")]))[:kept], overloaded]))
    with pytest.raises(anthropic.APIStatusError) as raised:
        client.ask("U1", stream=True)
    assert (raised.value.status_code, raised.value.body["error"]["type"]) == (status, "overloaded_error")
    assert client.stored() == stored


@each_way
def test_a_stream_that_stops_short_is_an_error(client, claude):
    claude.script.append(stream(events_of(message_of([text("Halfway.")]))[:4]))
    with pytest.raises(anthropic.APIStatusError):
        client.ask("U1", stream=True)


def test_a_stream_passes_byte_for_byte(client, claude):
    events = events_of(message_of([text("A1")]))
    events.insert(4, event("novelty"))
    claude.script.append(stream(events))
    body = {"model": "main", "messages": [user("U1")], "stream": True}
    assert client.http.post("/v1/messages?beta=true", json=body).content == b"".join(events)


@pytest.mark.parametrize(
    ("change", "status", "kind", "cause"),
    [
        ({"key": "wrong"}, 401, "authentication_error", "not valid"),
        ({"model": "nowhere"}, 404, "not_found_error", "nowhere"),
        ({"messages": []}, 400, "invalid_request_error", "messages"),
        ({"messages": [{"role": "tool", "content": "x"}]}, 400, "invalid_request_error", "role"),
        ({"messages": [user([{"type": "tool_result"}])]}, 400, "invalid_request_error", "tool_use_id"),
        ({"messages": [user([{"text": "x"}])]}, 400, "invalid_request_error", "type"),
        ({"system": 5}, 400, "invalid_request_error", "system"),
        ({"thread": {"type": "create"}}, 400, "invalid_request_error", "thread"),
    ],
)
def test_our_own_errors_have_anthropics_shape(start, change, status, kind, cause):
    client = start(auth={"keys": {"t": ["test-key"]}})
    body = {"model": "main", "messages": [user("U1")], "key": "test-key"} | change
    headers = {"authorization": "", "x-api-key": body.pop("key"), "x-conversation-id": "c"}
    response = client.http.post("/v1/messages", json=body, headers=headers)
    assert (response.status_code, response.json()["type"]) == (status, "error")
    assert response.json()["error"]["type"] == kind
    assert cause in response.json()["error"]["message"]

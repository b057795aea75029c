"""A turn's guarantees, over the relay and over litellm."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from starlette.responses import JSONResponse

from tests.harness import eventually, free_port
from tests.provider import (
    DONE,
    DROP,
    HANG,
    Fail,
    Raw,
    Slow,
    assistant,
    brief,
    calls,
    chunk,
    result,
    system,
    user,
)

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["json", "stream"])


@pytest.fixture(params=["auto", "litellm"])
def via(request):
    return request.param


def open_stream(client):
    return client.sdk.chat.completions.create(
        model="main", messages=[user("U1")], stream=True, extra_headers={"X-Conversation-Id": "c"}
    )


def read_until(stream, text):
    next(c for c in stream if c.choices and c.choices[0].delta.content == text)


@both_ways
def test_the_second_request_is_given_the_first(client, provider, stream):
    assert client.say("U1", stream=stream) == "A1"
    assert client.say("U2", stream=stream) == "A2"
    assert provider.prompt == [user("U1"), assistant("A1"), user("U2")]
    assert client.stored() == ["U1", "A1", "U2", "A2"]
    assert [client.headers[f"x-memory-{name}"] for name in ("policy", "turns")] == ["token_budget", "1"]
    assert client.headers["x-conversation-id"] == "c"
    assert 4 <= int(client.headers["x-memory-tokens"]) <= 20


@both_ways
def test_tool_loop(client, provider, stream):
    provider.script.append(calls("call_a", "call_b"))
    client.say("U1", stream=stream)
    client.say(result("call_a"), result("call_b"), stream=stream)
    assert provider.prompt[1]["tool_calls"] == calls("call_a", "call_b")["tool_calls"]
    assert client.stored() == ["U1", "call:call_a,call_b", "result:call_a", "result:call_b", "A2"]


def test_fields_images_and_usage_pass_through(client, provider):
    picture = [
        {"type": "text", "text": "What is it?"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    ]
    client.say(user(picture))
    fields = {
        "temperature": 0.5,
        "metadata": {"a": "b"},
        "store": True,
        "stream_options": {"include_usage": True},
    }
    chunks = client.sdk.chat.completions.create(
        model="main",
        messages=[user("U2")],
        stream=True,
        extra_headers={"X-Conversation-Id": "c"},
        extra_body={"top_k": 5},
        **fields,
    )
    assert list(chunks)[-1].usage.prompt_tokens == 7
    assert provider.prompt[0]["content"] == picture
    assert provider.requests[-1].items() >= (fields | {"top_k": 5, "model": "main"}).items()


def test_no_id_means_no_memory(client, provider):
    client.say("U1", id=None)
    client.say("U2", id=None, stream=True)
    assert brief(provider.prompt) == ["U2"]
    assert client.http.get("/v1/conversations").json()["data"] == []


def test_system_prompt_is_first_once_and_remembered(serve, provider):
    client = serve(route={"system": "route"}, routes={"plain": {}, "other": {"system": "other"}})

    def first(*messages, **options):
        client.say(*messages, **options)
        assert [message["role"] for message in provider.prompt].count("system") == 1
        return provider.prompt[0]["content"]

    assert first("U", id=None) == "route"
    assert first("U") == "route"
    assert first(system("mine"), "U") == "mine"
    assert first(system("mine"), "U") == "mine"
    assert first("U") == "mine"
    assert first("U", model="plain") == "mine"
    assert first("U", model="other") == "other"
    assert first("U") == "route"


def test_a_later_system_message_stays_in_the_open_turn_only(client, provider):
    provider.script.append(calls("c1"))
    client.say("U1", system("aside"))
    assert brief(provider.prompt) == ["U1", "aside"]
    client.say(result("c1"))
    assert brief(provider.prompt) == ["U1", "aside", "call:c1", "result:c1"]
    client.say("U2")
    assert "aside" not in brief(provider.prompt)


@both_ways
@pytest.mark.parametrize("status", [400, 401, 429, 500, 503])
def test_a_refusal_reaches_the_client_and_stores_nothing(client, provider, status, stream):
    provider.script.append(Fail(status, "not today", {"retry-after": "7"}))
    with pytest.raises(openai.APIStatusError) as caught:
        client.say("U1", stream=stream)
    assert (caught.value.status_code, caught.value.body["message"]) == (status, "not today")
    assert caught.value.response.headers["retry-after"] == "7"
    client.say("U1")
    assert client.stored() == ["U1", "A2"]


def test_the_turn_is_stored_before_the_finish_reason_is_seen(client, provider):
    provider.script.append(Raw([chunk({"content": "A1"}), chunk(finish="stop"), 0.3, DONE]))
    next(c for c in open_stream(client) if c.choices and c.choices[0].finish_reason)
    assert [message["status"] for message in client.messages()] == ["complete", "complete"]


def test_a_client_that_leaves_closes_the_upstream_and_keeps_the_text(client, provider):
    unfinished = {
        "tool_calls": [
            {"index": 0, "id": "c1", "type": "function", "function": {"name": "f", "arguments": '{"a'}}
        ]
    }
    provider.script.append(Raw([chunk(unfinished), chunk({"content": "Once"}), HANG]))
    with open_stream(client) as stream:
        read_until(stream, "Once")
    eventually(lambda: provider.open_streams == 0 and client.messages())
    assert client.messages()[1]["status"] == "interrupted"
    client.say("U2")
    assert brief(provider.prompt) == ["U1", "Once", "U2"]


def test_the_same_question_supersedes_an_interrupted_one(client, provider):
    provider.script.append(Raw([chunk({"content": "Once"}), HANG]))
    with open_stream(client) as stream:
        read_until(stream, "Once")
    client.say("U1")
    assert brief(provider.prompt) == ["U1"]
    assert (client.stored(), client.superseded()) == (["U1", "A2"], ["U1", "Once"])


def test_leaving_before_any_text_stores_nothing(client, provider):
    provider.script.append(Slow(0.8))
    with pytest.raises(openai.APITimeoutError):
        client.say("U1", timeout=0.4)
    client.say("U1")
    time.sleep(0.5)
    assert client.stored() == ["U1", "A2"]


@pytest.mark.parametrize(
    "ending",
    [
        [],
        [0.05, DROP],
        [b'data: {"error": {"message": "overloaded"}}\n\n', DONE],
        [b'data: {"choices": [{"del'],
    ],
    ids=["closed", "dropped", "error", "cut"],
)
def test_a_broken_stream_ends_in_an_error(client, provider, ending):
    provider.script.append(Raw([chunk({"content": "Once"}), *ending]))
    with pytest.raises(openai.APIError):
        client.say("U1", stream=True)
    assert [(m["content"], m["status"]) for m in client.messages()] == [
        ("U1", "interrupted"),
        ("Once", "interrupted"),
    ]


def test_an_error_as_the_first_event_is_a_failed_request(client, provider):
    provider.script.append(Raw([b'data: {"error": {"message": "overloaded"}}\n\n']))
    with pytest.raises(openai.APIStatusError, match="overloaded"):
        client.say("U1", stream=True)
    assert client.stored() == []


def test_a_finish_reason_without_done_is_complete(client, provider):
    provider.script.append(Raw([chunk({"content": "A"}), chunk(finish="stop")]))
    assert client.say("U1", stream=True) == "A"
    assert client.messages()[1]["status"] == "complete"


def test_text_after_the_finish_reason_is_delivered_and_stored(client, provider):
    provider.script.append(
        Raw([chunk({"content": "a"}), chunk(finish="stop"), 0.05, chunk({"content": "b"}), DONE])
    )
    assert client.say("U1", stream=True) == "ab"
    assert client.stored() == ["U1", "ab"]


def test_usage_is_counted_or_absent_when_the_provider_sends_none(client, provider, via):
    provider.script.append(Raw([chunk({"content": "a"}), chunk(finish="stop"), DONE]))
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *_, last = client.sdk.chat.completions.create(model="main", messages=[user("U1")], **options)
    assert bool(last.usage) == (via == "litellm")


def test_choice_zero_is_stored(client, provider):
    parts = [
        chunk({"content": "one"}, index=1),
        chunk({"content": "ze"}),
        chunk(finish="stop", index=1),
        chunk({"content": "ro"}),
    ]
    provider.script.append(Raw([*parts, chunk(finish="stop"), DONE]))
    assert client.say("U1", stream=True, n=2) == "onezero"
    assert client.stored() == ["U1", "zero"]


def test_an_idempotency_key_counts_once_and_a_retry_counter_does_not(client, provider):
    for _ in range(2):
        client.say("yes", headers={"Idempotency-Key": "k1"})
    assert brief(provider.prompt) == ["yes"]
    client.say("yes", headers={"x-stainless-retry-count": "1"})
    assert client.stored() == ["yes", "A2", "yes", "A3"]


def test_twenty_turns_at_once_are_twenty_adjacent_pairs(client, provider):
    provider.respond = lambda body: Slow(0.01, "re " + body["messages"][-1]["content"])
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda n: client.say(f"U{n}", stream=n % 2 == 0), range(20)))
    stored = client.stored()
    assert sorted(stored[::2]) == sorted(f"U{n}" for n in range(20))
    assert stored[1::2] == [f"re {question}" for question in stored[::2]]
    assert [len(request["messages"]) for request in provider.requests] == list(range(1, 40, 2))


def test_the_wait_for_a_conversation_is_bounded(serve, provider):
    client = serve(server={"queue_timeout": 0.2})
    provider.script.append(Raw([chunk({"content": "Once"}), HANG]))
    with open_stream(client) as stream:
        read_until(stream, "Once")
        with pytest.raises(openai.RateLimitError, match="still running"):
            client.say("U2")
        client.say("elsewhere", id="other")
        client.say("title?", headers={"X-Conversation-Mode": "read-only"})
    assert client.say("U3")


@pytest.mark.parametrize("earlier_turns", [0, 1])
def test_a_conversation_deleted_during_a_turn_stays_deleted(client, provider, earlier_turns):
    for _ in range(earlier_turns):
        client.say("U0")
    provider.script.append(Raw([chunk({"content": "Once"}), 0.4, chunk(finish="stop"), DONE]))
    stream = open_stream(client)
    read_until(stream, "Once")
    assert client.sdk.conversations.delete("c").deleted
    list(stream)
    assert client.stored() == []
    client.say("U2")
    assert brief(provider.prompt) == ["U2"]


@both_ways
def test_a_fallback_lends_only_its_upstream(serve, provider, stream):
    spare = {"system": "not this", "memory": {"policy": "none"}}
    client = serve(route={"fallbacks": ["spare"]}, routes={"spare": spare})
    client.say("U1")
    provider.script.append(Fail(503))
    client.say("U2", stream=stream)
    assert (provider.requests[-1]["model"], brief(provider.prompt)) == ("spare", ["U1", "A1", "U2"])
    assert client.messages()[-1]["model"] == "openai/spare"


def test_an_error_inside_a_200_still_falls_back(serve, provider):
    client = serve(route={"fallbacks": ["spare"]}, routes={"spare": {}})
    error = {"error": {"message": "busy", "code": 429}}
    provider.script.append(Raw([b": wait\n\n", 0.05, b"data: %b\n\n" % json.dumps(error).encode()]))
    assert client.say("U1", stream=True) == "A2"
    provider.script.append(JSONResponse(error))
    assert client.say("U2") == "A4"


def test_an_errors_code_and_the_nulls_of_a_reply_survive(client, provider):
    provider.script.extend([Fail(429, 'Bad value {"a": 1}', code="insufficient_quota"), calls("c1")])
    body = {"model": "main", "messages": [user("U1")]}
    error = client.http.post("/v1/chat/completions", json=body).json()["error"]
    assert (error["message"], error["code"]) == ('Bad value {"a": 1}', "insufficient_quota")
    assert (
        client.http.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"] is None
    )
    first = client.http.post("/v1/chat/completions", json=body | {"stream": True}).text.split("\n")[0]
    assert json.loads(first.removeprefix("data: "))["choices"][0]["finish_reason"] is None


def test_timeouts(serve, provider):
    client = serve(route={"timeout": 0.6})
    client.say("warm", id=None)
    provider.script.extend([Slow(2), Raw([chunk({"content": "Once"}), HANG])])
    with pytest.raises(openai.APIStatusError, match="silent") as caught:
        client.say("U1")
    assert caught.value.status_code == 504
    with pytest.raises(openai.APIError, match="silent"):
        client.say("U1", stream=True)
    provider.script.append(
        Raw(
            [part for _ in range(4) for part in (chunk({"content": "a"}), 0.25)]
            + [chunk(finish="stop"), DONE]
        )
    )
    assert client.say("U1", stream=True) == "aaaa"


def test_an_unreachable_provider_is_a_5xx(serve):
    with pytest.raises(openai.InternalServerError):
        serve(route={"api_base": f"http://127.0.0.1:{free_port()}/v1"}).say("U1")


def test_nothing_in_a_body_steers_the_request(client, provider):
    steering = {
        "api_base": provider.url + "/elsewhere",
        "base_url": provider.url + "/elsewhere",
        "api_key": "theirs",
        "mock_response": "forged",
        "fallbacks": [{"model": "openai/x"}],
        "extra_headers": {"authorization": "Bearer theirs"},
        "extra_body": {"messages": [user("swapped")]},
        "custom_llm_provider": "anthropic",
        "tags": ["premium"],
        "provider": {"order": ["other"]},
        "Model": "another",
        "Messages": [user("swapped")],
        "API_BASE": provider.url + "/elsewhere",
    }
    assert client.say("U1", extra_body=steering) == "A1"
    assert provider.prompt == [user("U1")]
    assert not steering.keys() & provider.requests[0].keys()
    assert (provider.paths, provider.headers[0]["authorization"]) == (
        ["/v1/chat/completions"],
        "Bearer provider-key",
    )


def test_a_key_that_the_provider_quotes_is_hidden(client, provider):
    provider.script.append(Fail(401, "Incorrect API key: provider-key"))
    with pytest.raises(openai.AuthenticationError) as caught:
        client.say("U1")
    assert "provider-key" not in caught.value.response.text


def test_awkward_text_is_stored_and_replayed(client, provider, via):
    text = "nul \0, emoji 😀, separator \u2028, <|endoftext|>, half \ud83d"
    body = json.dumps({"model": "main", "messages": [user(text)]})
    client.http.post(
        "/v1/chat/completions", content=body, headers={"X-Conversation-Id": "c"}
    ).raise_for_status()
    client.say("U2")
    assert client.stored()[0] == text
    assert provider.prompt[0]["content"] == (text if via == "auto" else text.replace("\ud83d", "\ufffd"))


def test_embeddings(client, provider):
    assert client.sdk.embeddings.create(model="main", input="x", encoding_format="float").data[
        0
    ].embedding == [0.5, 0.25]
    assert (provider.paths, provider.requests[0]["input"] in ("x", ["x"])) == (["/v1/embeddings"], True)


def test_a_delete_on_another_replica_during_the_first_turn_holds(serve, provider):
    client, other = serve(), serve()
    provider.script.append(Raw([chunk({"content": "Once"}), 0.4, chunk(finish="stop"), DONE]))
    stream = open_stream(client)
    read_until(stream, "Once")
    other.http.delete("/v1/conversations/c")
    list(stream)
    assert client.stored() == []
    client.say("U2")
    assert client.stored() == ["U2", "A2"]


@both_ways
def test_arguments_that_are_an_object_are_accepted(client, provider, stream, via):
    client.say("U1", calls("c1", arguments={"city": "Oslo"}), result("c1"), stream=stream)
    assert provider.prompt[1]["tool_calls"] == calls("c1")["tool_calls"]
    provider.script.append(JSONResponse({"choices": [{"message": calls("c2", arguments={"city": "Oslo"})}]}))
    client.say("U2")
    assert json.loads(client.messages()[-1]["tool_calls"][0]["function"]["arguments"]) == {"city": "Oslo"}

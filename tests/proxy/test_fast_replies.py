"""Replies that bend their protocol, as a fast way gives them to a client."""

import json

import pytest
from starlette.responses import JSONResponse, Response

from middleware.wire import sse
from tests.claude import events_of, message_of, text
from tests.dialects import USAGE, candidate, chunk, completion
from tests.differential import TOOLS, TwoWays, events
from tests.proxy.test_fast_ways import DONE, GEMINI, GROQ, QUESTION, STREAM, VLLM

AZURE, CLAUDE = "azure/gpt-4o", "anthropic/claude-sonnet-4-5"
ROLE, WORD, STOP = chunk({"role": "assistant", "content": ""}), chunk({"content": "A"}), chunk({}, "stop")
STREAMS = {
    CLAUDE: b"".join(events_of(message_of([text("A")]))),
    GEMINI: events(candidate({"text": "A"}, finish="STOP")).body,
    VLLM: b"\n: hello\n\n" + events(WORD, STOP, DONE).body,
}


@pytest.fixture
def two_ways(serve, running):
    return lambda model: TwoWays(serve, running, model, answer=None)


def chunks_for(side, reply, **settings):
    """The chunks that a client gets for a provider's stream."""
    side.script = [reply]
    body = {"model": side.route, "messages": QUESTION, "stream": True, **settings}
    response = side.client.http.post("/v1/chat/completions", json=body).raise_for_status()
    *chunks, done = sse.payloads(response.content)
    assert done == b"[DONE]", done
    return list(map(json.loads, chunks))


@pytest.mark.parametrize("model", STREAMS)
def test_a_stream_under_another_content_type(two_ways, model):
    def talk(side):
        for label in None, "text/plain", "application/json", "Text/Event-Stream":
            reply = side.ask(QUESTION, Response(STREAMS[model], media_type=label), stream=True)
            assert reply and reply["content"] == "A", side.got

    two_ways(model).compare(talk)


def test_a_whole_reply_under_a_streams_content_type(two_ways):
    reply = Response(completion({"content": "A"}).body, media_type="text/event-stream")
    side = two_ways(VLLM).compare(lambda side: side.ask(QUESTION, reply))
    assert side.got[0]["message"]["content"] == "A"


def test_events_that_are_not_json_are_skipped(two_ways):
    reply = events(b"data: ", candidate({"text": "A"}, finish="STOP"), DONE)
    side = two_ways(GEMINI).compare(lambda side: side.ask(QUESTION, reply, stream=True))
    assert side.got[0]["finish_reason"] == "stop"


@pytest.mark.parametrize("end", [b"\n", b"\n\n"])
def test_geminis_error_outside_any_event(two_ways, end):
    failure = json.dumps({"error": {"code": 429, "message": "not today"}}, indent=2).encode() + end

    def talk(side):
        for start in b"", b": hello\n\n", events(candidate({"text": "Once"})).body:
            side.ask(QUESTION, Response(start + failure, media_type="text/event-stream"), stream=True)

    got = two_ways(GEMINI).run(talk, "fast").got
    assert got[0]["status"] == 429
    assert [each["error"] for each in got] == ["not today"] * 3


def test_geminis_own_reason_comes_with_the_finish_reason(two_ways):
    def talk(side):
        for reply in {"promptFeedback": {"blockReason": "OTHER"}}, candidate({"text": "A"}, finish="SAFETY"):
            side.got.append(chunks_for(side, events(reply))[-1]["choices"][0]["provider_specific_fields"])

    assert two_ways(GEMINI).compare(talk).got[0] == {"block_reason": "OTHER"}


def verdict(finish=None):
    """What Azure's asynchronous filter sends, at any time."""
    results = {"hate": {"filtered": bool(finish), "severity": "high" if finish else "safe"}}
    choice = {"index": 0, "finish_reason": finish, "content_filter_results": results}
    return {"id": "", "object": "", "created": 0, "model": "", "choices": [choice]}


def test_nothing_empty_follows_the_finish_reason(two_ways):
    def talk(side):
        for late in verdict(), chunk({"content": ""}):
            chunks = chunks_for(side, events(ROLE, WORD, STOP, late, DONE))
            side.got.append(chunks[-1]["choices"][0]["finish_reason"])

    assert two_ways(AZURE).compare(talk).got == ["stop", "stop"]


def test_the_sdk_can_assemble_a_stream_with_azures_verdicts(two_ways):
    reply = events(ROLE, verdict(), WORD, verdict("content_filter"), DONE)

    def talk(side):
        chunks = chunks_for(side, reply)
        assert {(each["id"], each["object"]) for each in chunks} == {(WORD["id"], WORD["object"])}
        assert chunks[-1]["choices"][0]["finish_reason"] == "content_filter"

    two_ways(AZURE).run(talk, "fast")


def test_a_reply_gets_the_envelope_that_it_lacks(two_ways):
    def talk(side):
        bare = [{"choices": each["choices"]} for each in (WORD, WORD, STOP)]
        replies = chunks_for(side, events(*bare, DONE))
        whole = json.loads(completion({"content": "A"}).body)
        side.script = [JSONResponse({"choices": whole["choices"], "usage": USAGE})]
        replies.append(side.client.sdk.chat.completions.create(model=side.route, messages=QUESTION).to_dict())
        assert all(each.get(name) for each in replies for name in ("id", "object", "created", "model"))

    two_ways(VLLM).run(talk, "fast")


def test_arguments_that_come_as_an_object_are_spelt(two_ways):
    call = {"index": 0, "id": "c1", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}

    def talk(side):
        first, *_ = chunks_for(side, events(chunk({"tool_calls": [call]}), STOP, DONE), tools=TOOLS)
        side.got.append(json.loads(first["choices"][0]["delta"]["tool_calls"][0]["function"]["arguments"]))

    assert two_ways(VLLM).compare(talk).got == [{"city": "Oslo"}]


def test_usage_that_groq_reports_in_its_own_field(two_ways):
    reply = events(ROLE, WORD, STOP | {"x_groq": {"id": "req_1", "usage": USAGE}}, DONE)
    side = two_ways(GROQ).run(lambda side: side.ask(QUESTION, reply, **STREAM), "fast")
    assert side.got[0]["usage"][:3] == (20, 9, 29)


@pytest.mark.parametrize(
    ("own_fields", "cached", "written", "thought"),
    [
        ({"cost": 0.5}, 0, 0, 0),
        ({"prompt_cache_hit_tokens": 8}, 8, 0, 0),
        ({"prompt_cache_hit_tokens": 8, "prompt_tokens_details": {"audio_tokens": 0}}, 8, 0, 0),
        ({"cache_read_input_tokens": 8, "cache_creation_input_tokens": 7}, 8, 7, 0),
        ({"prompt_tokens_details": {"cache_write_tokens": 7}}, 0, 7, 0),
        ({"prompt_tokens_details": {"cache_creation_input_tokens": 7}}, 0, 7, 0),
        ({"reasoning_tokens": 5}, 0, 0, 5),
    ],
)
def test_usage_in_a_providers_own_terms(two_ways, own_fields, cached, written, thought):
    usage = {"prompt_tokens": 20, "completion_tokens": 9, "total_tokens": 29} | own_fields

    def talk(side):
        side.ask(QUESTION, completion({"content": "A"}, usage=usage))
        side.ask(QUESTION, events(ROLE, WORD, STOP, STOP | {"choices": [], "usage": usage}, DONE), **STREAM)

    side = two_ways(VLLM).compare(talk)
    assert [got["usage"] for got in side.got] == [(20, 9, 29, cached, thought)] * 2
    assert [got["cache_writes"] for got in side.got] == [written] * 2


def test_ordinary_chunks_come_in_openais_terms_with_the_providers_own_fields(two_ways):
    fragment = {"function": {"arguments": "{}"}}
    call = {"id": "c1", "function": {"name": "weather", "arguments": ""}}
    sent_and_got = [
        ({"content": "B", "token_id": 5}, {"content": "B", "token_id": 5}),
        ({"role": "assistant", "content": "C"}, {"content": "C"}),
        ({"reasoning": "D"}, {"reasoning_content": "D"}),
        ({"tool_calls": [call]}, {"tool_calls": [call | {"index": 0, "type": "function"}]}),
        ({"tool_calls": [fragment]}, {"tool_calls": [fragment | {"index": 0, "type": "function"}]}),
    ]
    no_reason = chunk({}, choices=[{"index": 0, "delta": {"content": "E"}}])
    reply = events(WORD, *(chunk(sent) for sent, _ in sent_and_got), ROLE, no_reason, STOP, DONE)

    _, *middle, last = two_ways(VLLM).run(lambda side: side.got.extend(chunks_for(side, reply)), "fast").got
    assert middle == [*(chunk(got) for _, got in sent_and_got), chunk({"content": "E"})]
    assert last == chunk({}, "tool_calls")

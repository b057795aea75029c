"""However a chat reply is split into chunks, and those into reads, it becomes the same response."""

import json
from random import Random

import pytest
from openai.types.responses import Response

from middleware.errors import ApiError
from middleware.wire import CHAT_OUT, RESPONSES_IN, RESPONSES_OUT, Reply, translated
from tests.provider import DONE, USAGE, chunk
from tests.responses import TOOLSETS, check_stream, events_in

WORDS = ["Oslo", "雨", "🌧️", '"', "\\", "\n\n", "data: [DONE]", "\u2028", "%d", "error", " "]


def text(random):
    return "".join(random.choices(WORDS, k=random.randint(1, 8)))


def message_for(random):
    message = {"role": "assistant", "content": None}
    if random.random() < 0.5:
        message["reasoning_content"] = thought = text(random)
        if random.random() < 0.5:
            message["thinking_blocks"] = [{"type": "thinking", "thinking": thought, "signature": "U0lH"}]
    if said := random.choice(["content", "content", "refusal", None]):
        message[said] = text(random)
    for number in range(random.choice([0, 0, 1, 3])):
        function = {"name": "weather", "arguments": json.dumps({"content": text(random)})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    return message


def cut(whole, random):
    places = sorted(random.choices(range(len(whole) + 1), k=random.randint(0, 6)))
    return [whole[start:end] for start, end in zip([0, *places], [*places, len(whole)], strict=True)]


def fragments(words, random):
    """Text in pieces, which may be empty or end within a surrogate pair."""
    units = words.encode("utf-16-le")
    halves = "".join(chr(int.from_bytes(units[at : at + 2], "little")) for at in range(0, len(units), 2))
    return cut(halves, random)


def deltas_for(message, random):
    deltas = [{"role": "assistant", "content": ""}]
    for piece in fragments(message.get("reasoning_content", ""), random):
        deltas.append({random.choice(["reasoning_content", "reasoning"]): piece})
        if "thinking_blocks" in message:
            deltas[-1]["thinking_blocks"] = [{"type": "thinking", "thinking": piece}]
    if "thinking_blocks" in message:
        deltas.append({"thinking_blocks": [{"type": "thinking", "thinking": "", "signature": "U0lH"}]})
    for name in "content", "refusal":
        deltas += [{name: piece} for piece in fragments(message.get(name) or "", random)]
    waiting = []
    for index, call in enumerate(message.get("tool_calls", ())):
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": "weather"}}]})
        waiting += [(index, cut(call["function"]["arguments"], random))]
    while waiting := [each for each in waiting if each[1]]:  # The calls' fragments, interleaved.
        index, pieces = random.choice(waiting)
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": pieces.pop(0)}}]})
    joined = [{}]
    for delta in deltas:  # Some arrive together.
        names = [name.partition("_")[0] for name in (*joined[-1], *delta)]
        if len(set(names)) < len(names) or random.random() < 0.7:
            joined.append({})
        joined[-1] |= delta
    return joined


async def translate(request, *reads):
    waiting = [each for each in reads if each]

    async def read(take=None):
        return waiting.pop(0) if waiting else b""

    async def on_life(comments):
        pass

    is_streamed = request.get("stream")
    reply = Reply("m", CHAT_OUT, [], await read(), read if is_streamed else None)
    reply = await translated(reply, RESPONSES_IN.chat_translator(request), on_life)
    assert reply.format is RESPONSES_OUT
    written = reply.body
    while is_streamed and (more := await reply.read()):
        written += more
    return written.decode()


def whole(message, finish="stop"):
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return json.dumps({"model": "m", "choices": choices, "usage": USAGE}).encode()


def without_ids(response):
    output = [item | {"id": None} for item in response["output"]]
    return response | {"id": None, "created_at": None, "output": output}


@pytest.mark.parametrize("first", range(0, 120, 40))
async def test_any_split_gives_the_same_response(first):
    for seed in range(first, first + 40):
        random = Random(seed)
        message, finish = (
            message_for(random),
            random.choice(["stop", "tool_calls", "length", "content_filter"]),
        )
        request = {"model": "route", "tools": random.choice(TOOLSETS)}
        expected = json.loads(await translate(request, whole(message, finish)))
        Response.model_validate(expected)
        assert expected["status"] == ("incomplete" if finish in ("length", "content_filter") else "completed")

        chunks = [
            *map(chunk, deltas_for(message, random)),
            chunk(finish=finish),
            chunk(choices=[], usage=USAGE),
        ]
        stream = b"".join(chunks) + random.choice([DONE, DONE + DONE, b""])
        events = events_in(await translate(request | {"stream": True}, *cut(stream, random)))
        assert without_ids(check_stream(events)) == without_ids(expected), seed


async def test_a_response_goes_back_as_the_reply_that_it_was():
    for seed in range(100):
        message = message_for(Random(seed))
        request = {"tools": TOOLSETS[seed % 2 * 4]}  # A function, or a custom tool.
        output = json.loads(await translate(request, whole(message)))["output"]
        if not (message["content"] or "tool_calls" in message) or "refusal" in message:
            continue
        (read,) = RESPONSES_IN.read({"input": output}, {})
        if thought := message.pop("reasoning_content", "").strip():
            message["reasoning_content"] = thought
        assert RESPONSES_IN.chat_messages(read) == [message], seed


async def test_a_call_without_an_id_gets_one():
    call = {"index": 0, "function": {"name": "weather", "arguments": "{}"}}
    stream = chunk({"tool_calls": [call]}) + chunk({"tool_calls": [call | {"index": 1}]}) + DONE
    first, second = check_stream(events_in(await translate({"stream": True}, stream)))["output"]
    assert "" != first["call_id"] != second["call_id"]


async def test_usage():
    usage = json.loads(await translate({}, whole({"role": "assistant", "content": "A"})))["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["total_tokens"]) == (7, 3, 10)
    assert usage["input_tokens_details"] == {"cached_tokens": 4, "cache_write_tokens": 0}


@pytest.mark.parametrize(
    "fields",
    [
        {"images": [{"image_url": 5}]},
        {"annotations": [5]},
        {"thinking_blocks": 5},
        {"tool_calls": [{"function": {"name": 5, "arguments": "{}"}}]},
        {"tool_calls": [{"id": 5, "function": {"name": "weather", "arguments": 5}}]},
        {"tool_calls": [{"id": "call_1", "function": {"arguments": "{}"}}]},
    ],
    ids=str,
)
async def test_a_malformed_reply_is_the_providers_fault(fields):
    for request, reply in (
        ({}, whole({"role": "assistant"} | fields)),
        ({"stream": True}, chunk(fields) + DONE),
    ):
        with pytest.raises(ApiError) as caught:
            await translate(request, reply)
        assert caught.value.status == 502


def test_a_reply_of_our_own_is_a_valid_stream():
    body, events = RESPONSES_IN.write_reply("Hello", "echo")
    assert check_stream(events_in(b"".join(events).decode())) == body

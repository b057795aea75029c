"""Streams are captured exactly, however they are framed, and no input makes us crash."""

import asyncio
import json
import random

import pytest

from middleware.call import Call, Profile, parse_body
from middleware.errors import ApiError
from middleware.memory import Memory
from middleware.messages import public
from middleware.prompt import Policy
from middleware.prompt.repair import Target
from middleware.stores import create_store
from middleware.turn.capture import Capture
from middleware.turn.flow import Flow
from middleware.wire.chat import CHAT
from middleware.wire.responses import RESPONSES
from tests.provider import DONE, Provider, assistant, calls, chunk, response_events, result, system, user

PROFILE = Profile("main", Policy("token_budget", max_tokens=60), Target("m"))
START = {"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]}
STOP = chunk(finish="stop") + DONE


async def capture(reads, dialect=CHAT):
    """What is stored, and what the client is sent."""
    stored, sent = [], []

    async def send(event):
        sent.append(event.get("body", b""))

    async def commit(reply):
        stored.append(reply)

    capture = Capture(Call(dialect, {}, PROFILE, PROFILE.target), send)
    capture.commit = commit
    await capture.send(START)
    for read in reads:
        await capture.send({"type": "http.response.body", "body": read, "more_body": True})
    await capture.send({"type": "http.response.body"})
    return stored[-1] if stored else None, b"".join(sent)


def call(**fields):
    function = {key: fields.pop(key) for key in ("name", "arguments") if key in fields}
    return chunk({"tool_calls": [fields | {"function": function}]})


def two_calls(*arguments):
    made = [
        {"id": id, "function": {"name": "f", "arguments": text}}
        for id, text in zip("ab", arguments, strict=True)
    ]
    return assistant(None, tool_calls=made)


TEXT = 'a\u2028b 😀 error [DONE] "finish_reason":"stop"'
RAW_TEXT = (
    b"data: " + json.dumps({"choices": [{"delta": {"content": TEXT}}]}, ensure_ascii=False).encode() + b"\n\n"
)

STREAMS = {
    "plain": (RAW_TEXT + STOP, assistant(TEXT)),
    "CRLF": ((RAW_TEXT + STOP).replace(b"\n", b"\r\n"), assistant(TEXT)),
    "CR": ((RAW_TEXT + STOP).replace(b"\n", b"\r"), assistant(TEXT)),
    "BOM, comments, no space": (
        b"\xef\xbb\xbf" + RAW_TEXT.replace(b"data: ", b"data:") + b": ping\n\n" + STOP,
        assistant(TEXT),
    ),
    "data on two lines": (RAW_TEXT.replace(b'"choices":', b'"choices":\ndata:') + STOP, assistant(TEXT)),
    "only [DONE]": (RAW_TEXT + DONE, assistant(TEXT)),
    "only a finish reason": (RAW_TEXT + chunk(finish="stop"), assistant(TEXT)),
    "a split surrogate pair": (
        chunk({"content": "\ud83d"}) + chunk({"content": "\ude00"}) + STOP,
        assistant("😀"),
    ),
    "empty choices, nulls, another choice": (
        chunk(choices=[])
        + chunk({"content": None}, "")
        + chunk({"content": "x"}, "stop", index=1)
        + RAW_TEXT
        + STOP,
        assistant(TEXT),
    ),
    "many chunks": (chunk({"content": "a"}) * 150 + STOP, assistant("a" * 150)),
    "a refusal": (chunk({"refusal": "No"}) + chunk({"refusal": "."}) + STOP, assistant(None, refusal="No.")),
    "calls that share an index": (
        call(index=0, id="a", name="f")
        + call(index=0, arguments="1")
        + call(index=0, id="b", name="f", arguments="2")
        + STOP,
        two_calls("1", "2"),
    ),
    "calls without an index": (
        call(id="a", name="f", arguments="1") + call(id="b", name="f") + call(arguments="2") + STOP,
        two_calls("1", "2"),
    ),
    "interleaved calls that repeat or blank their names": (
        call(index=0, id="a", name="f")
        + call(index=1, id="b", name="f", arguments="2")
        + call(index=0, id="a", name="f", arguments="1")
        + call(index=1, id="", name="", arguments="2")
        + call(index=0, name="f", arguments="1")
        + STOP,
        two_calls("11", "22"),
    ),
}


def splits(data, chance):
    yield [data]
    yield [data[at : at + 1] for at in range(len(data))]
    for _ in range(20):
        cuts = sorted(chance.sample(range(len(data)), 6))
        yield [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@pytest.mark.parametrize(("data", "reply"), STREAMS.values(), ids=STREAMS)
async def test_any_split_gives_the_same_reply(data, reply):
    for reads in splits(data, random.Random(1)):
        stored, sent = await capture(reads)
        assert (stored, sent) == (reply | {"@model": "m"}, data)


async def test_any_split_of_a_response():
    data = b"".join(
        response_events(
            response := Provider().response_for(calls("c1", reasoning_content="hm") | {"content": TEXT})
        )
    )
    for reads in splits(data, random.Random(1)):
        stored, sent = await capture(reads, RESPONSES)
        assert (stored["@items"], stored["content"], sent) == (response["output"], TEXT, data)


async def test_a_last_event_without_its_blank_line_counts():
    stored, sent = await capture([RAW_TEXT, DONE.strip()])
    assert (public(stored), sent) == (assistant(TEXT), RAW_TEXT + DONE)


JUNK = [
    None,
    True,
    0,
    -1,
    1.5,
    "",
    "x",
    "\ud83d",
    [],
    {},
    [None],
    [{}],
    {"a": 1},
    [[]],
    {"type": "text"},
    10**30,
]


def mutate(value, chance):
    """The value, with one part of it dropped or replaced by junk."""
    if not (isinstance(value, dict | list) and value) or chance.random() < 0.1:
        return chance.choice(JUNK)
    copy = value.copy()
    key = chance.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if chance.random() < 0.15:
        del copy[key]
    else:
        copy[key] = mutate(copy[key], chance)
    return copy


PARTS = [
    {"type": "text", "text": "U"},
    {"type": "image_url", "image_url": {"url": "u"}},
    {"type": "file", "file": {"file_id": "f"}},
]
REPLY = calls(
    "c1",
    "c2",
    reasoning_content="hm",
    thinking_blocks=[{"type": "thinking", "signature": "s"}],
    reasoning_details=[{}],
)
RESPONSE = Provider().response_for(REPLY | {"content": "A"})
INPUT_PARTS = [
    {"type": "input_text", "text": "U"},
    {"type": "input_image", "image_url": "u"},
    {"type": "input_file", "file_id": "f"},
]
OUTPUTS = [
    {"type": "function_call_output", "call_id": "c1", "output": INPUT_PARTS},
    {"type": "mcp_approval_response"},
]
REQUESTS = {
    CHAT: {
        "messages": [system("S"), user(PARTS), REPLY, result("c1"), assistant("A", audio={}), user("U")],
        "max_tokens": 1,
    },
    RESPONSES: {"instructions": "S", "input": [user(INPUT_PARTS), *RESPONSE["output"], *OUTPUTS, user("U")]},
}
EVENTS = {
    CHAT: [
        {"choices": [{"index": 0, "delta": delta}], "usage": {}}
        for delta in (assistant("A"), assistant(PARTS), REPLY, REPLY)
    ]
    + [{"choices": [{"finish_reason": "stop"}]}],
    RESPONSES: [json.loads(event.partition(b"data:")[2]) for event in response_events(RESPONSE)],
}
BODIES = {CHAT: {"choices": [{"message": REPLY}]}, RESPONSES: RESPONSE}


@pytest.mark.parametrize("seed", range(4))
async def test_no_request_or_reply_crashes_a_turn_or_poisons_its_conversation(seed):
    chance, memory = random.Random(seed), Memory(create_store("memory://"))

    async def turn(dialect, body, id, spoil):
        statuses = []

        async def forward(call, send):
            json.loads(await call.encode())
            if chance.random() < 0.5:
                data = b"".join(
                    b"data: %b\n\n" % json.dumps(event).encode() for event in spoil(EVENTS[dialect]) or []
                )
                await send(START)
            else:
                data = json.dumps(spoil(BODIES[dialect])).encode()
                await send(START | {"headers": []})
            await send({"type": "http.response.body", "body": data})

        async def send(event):
            statuses.append(event.get("status"))

        try:
            call = Call(
                dialect,
                await parse_body(json.dumps(body).encode(), dialect.check),
                PROFILE,
                PROFILE.target,
                "t",
                id,
            )
        except ApiError as error:
            return error.status
        await Flow(memory, call, forward, None, trusted=True)(asyncio.Event().wait, send)
        return statuses[0]

    def spoil(value):
        spoiled = mutate(value, chance)
        return spoiled if isinstance(spoiled, type(value)) else value

    for n in range(600):
        dialect = chance.choice([CHAT, RESPONSES])
        assert await turn(dialect, spoil(REQUESTS[dialect]), str(n // 3), spoil) in (200, 400, 502)
        dialect = chance.choice([CHAT, RESPONSES])
        assert await turn(dialect, {dialect.field: [user("U")]}, str(n // 3), lambda value: value) == 200

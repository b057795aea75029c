"""Streams are captured exactly, however they are framed, and no input makes us crash."""

import json
import random

import pytest

from middleware.errors import ApiError
from middleware.messages import public
from middleware.prompt import Policy
from middleware.wire import CHAT_IN, RESPONSES_IN
from tests.fuzz.mutation import mutated
from tests.middleware.direct import Direct
from tests.provider import DONE, Provider, assistant, calls, chunk, response_events, result, system, user

STOP = chunk(finish="stop") + DONE


async def capture(reads, api=CHAT_IN):
    """What is stored, and what the client is sent."""
    direct = Direct()
    answer = await direct.send({api.outbound.messages_field: [user("U")]}, lambda body: reads, api)
    return (await direct.stored(private=True))[-1], answer.body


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
        stored, sent = await capture(reads, RESPONSES_IN)
        assert (stored["@items"], stored["content"], sent) == (response["output"], TEXT, data)


async def test_a_last_event_without_its_blank_line_counts():
    stored, sent = await capture([RAW_TEXT, DONE.strip()])
    assert (public(stored), sent) == (assistant(TEXT), RAW_TEXT + DONE)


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
    CHAT_IN: {
        "messages": [system("S"), user(PARTS), REPLY, result("c1"), assistant("A", audio={}), user("U")],
        "max_tokens": 1,
    },
    RESPONSES_IN: {
        "instructions": "S",
        "input": [user(INPUT_PARTS), *RESPONSE["output"], *OUTPUTS, user("U")],
    },
}
EVENTS = {
    CHAT_IN: [
        {"choices": [{"index": 0, "delta": delta}], "usage": {}}
        for delta in (assistant("A"), assistant(PARTS), REPLY, REPLY)
    ]
    + [{"choices": [{"finish_reason": "stop"}]}],
    RESPONSES_IN: [json.loads(event.partition(b"data:")[2]) for event in response_events(RESPONSE)],
}
BODIES = {CHAT_IN: {"choices": [{"message": REPLY}]}, RESPONSES_IN: RESPONSE}


@pytest.mark.parametrize("seed", range(4))
async def test_no_request_or_reply_crashes_a_turn_or_poisons_its_conversation(seed):
    chance, direct = random.Random(seed), Direct(Policy("token_budget", max_tokens=60))

    async def turn(api, body, id, spoil):
        def answer(_):
            if chance.random() < 0.5:
                return [
                    b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in spoil(EVENTS[api]))
                ]
            return spoil(BODIES[api])

        try:
            return (await direct.send(body, answer, api, id)).status
        except ApiError as error:
            return error.status

    def spoil(value):
        return mutated(value, chance)

    for n in range(600):
        api = chance.choice([CHAT_IN, RESPONSES_IN])
        assert await turn(api, spoil(REQUESTS[api]), str(n // 3), spoil) in (200, 400, 502)
        api = chance.choice([CHAT_IN, RESPONSES_IN])
        assert (
            await turn(api, {api.outbound.messages_field: [user("U")]}, str(n // 3), lambda value: value)
            == 200
        )

"""Seeded Responses conversations for `TwoWays`, and what makes a Responses stream valid."""

import json
import re
from random import Random

from openai import omit
from openai.lib.streaming.responses import ResponseStreamState
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.differential import CITY, PICTURE, Said, _said, _text

WEATHER = {"type": "function", "name": "weather", "description": "Looks outside.", "parameters": CITY}
OTHER = {"type": "function", "name": "clock", "strict": True, "parameters": {}}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
# The fake providers always call `weather`, which each of these has in another form.
TOOLSETS = [
    [WEATHER],
    [WEATHER | {"strict": True}, OTHER],
    [{"type": "namespace", "name": "outdoors", "description": "Out there.", "tools": [WEATHER]}, OTHER],
    [{"type": "namespace", "name": "long" * 15, "description": "", "tools": [WEATHER, OTHER]}],
    [{"type": "custom", "name": "weather", "description": "Free text.", "format": GRAMMAR}],
]
IMAGE = {"type": "input_image", "image_url": PICTURE["image_url"]["url"], "detail": "auto"}

_OUR_ID = re.compile(r"resp_[0-9a-f]{24}")
_EVENT = TypeAdapter(ResponseStreamEvent)


def is_ours(response):
    """Whether we wrote a response, and not litellm or the provider."""
    return bool(_OUR_ID.fullmatch(response["id"]))


def events_in(stream):
    events = []
    for block in filter(None, stream.split("\n\n")):
        lines = dict(line.split(": ", 1) for line in block.split("\n"))
        if "data" in lines:
            events.append(json.loads(lines["data"]))
            assert lines.get("event", events[-1]["type"]) == events[-1]["type"]
    return events


def check_events(events):
    """Checks events by the SDK's types and its helper."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events[:2]] == ["response.created", "response.in_progress"]
    helper = ResponseStreamState(input_tools=omit, text_format=omit)
    for event in events:
        helper.handle_event(_EVENT.validate_python(event))


def check_stream(events):
    """Checks a whole stream's events, also against one another. Returns the response."""
    check_events(events)
    *middle, last = events[2:]
    response = last["response"]
    assert last["type"] == f"response.{response['status']}"
    assert len({item["id"] for item in response["output"]}) == len(response["output"])
    assert {event["output_index"] for event in middle} == set(range(len(response["output"])))
    for index, item in enumerate(response["output"]):
        added, *steps, done = [event for event in middle if event["output_index"] == index]
        assert (added["type"], added["item"]["id"]) == ("response.output_item.added", item["id"])
        assert (done["type"], done["item"]) == ("response.output_item.done", item)
        assert all(step["item_id"] == item["id"] for step in steps)
        kinds = [step["type"].rpartition(".") for step in steps]
        opened = [kind for kind, _, step in kinds if step == "added" and kind.endswith("part")]
        assert opened == [kind for kind, _, step in kinds if step == "done" and kind.endswith("part")]
        deltas = "".join(step.get("delta", "") for step in steps)
        assert deltas.encode("utf-16", "surrogatepass").decode("utf-16") == text_in(item)
    return response


def text_in(item):
    parts = item.get("content") or item.get("summary") or []
    words = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    return words or item.get("arguments") or item.get("input") or ""


def respond(side, input, *replies, memory=False, **settings):
    """Makes a Responses request on a `Side`. Returns the response, or None after an error."""
    side.script = list(replies) or [Said("A")]
    headers = {"X-Conversation-Id": side.conversation} if memory else {}
    body = {"model": side.route, "input": input, **settings}
    reply = side.client.http.post("/v1/responses", json=body, headers=headers)
    if reply.status_code != 200:
        side.got.append({"status": reply.status_code, "error": reply.json()["error"]["message"]})
        return None
    if settings.get("stream"):
        events = events_in(reply.text)
        response = events[-1]["response"]
        if is_ours(response):
            check_stream(events)
    else:
        response = reply.json()
    side.got.append(response)
    return response


def conversation(seed, details=("auto", "low"), extras=()):
    """A talk for `TwoWays`. The provider takes pictures in these `details`, and these `extras`."""

    def talk(side):
        random = Random(seed)
        memory, resends = [(False, True), (True, False), (True, True)][seed % 3]
        tools = TOOLSETS[seed % len(TOOLSETS)]
        instructions = random.choice([{}, {"instructions": _text(random)}])
        news = [*_preamble(random), _question(random, details)]
        history = []
        for step in range(4):
            said = _said(random, step)
            settings = instructions | _settings(random, extras) | {"stream": bool((seed + step) % 2)}
            if said.calls or any("call_id" in item for item in history):
                settings |= {"tools": tools} | random.choice(_WITH_TOOLS)
            history += news
            response = respond(side, history if resends else news, said, memory=memory, **settings)
            assert response, side.got[-1]
            history += response["output"]
            results = [_result(random, item) for item in response["output"] if "call_id" in item]
            news = results or [_question(random, details)]

    return talk


_WITH_TOOLS = [{}, {"tool_choice": "auto", "parallel_tool_calls": True}, {"tool_choice": None}]


def _parts(random):
    return [{"type": "input_text", "text": _text(random)} for _ in range(random.randint(1, 2))]


def _preamble(random):
    example = [{"role": "user", "content": _text(random)}, {"role": "assistant", "content": _text(random)}]
    developer = {"type": "message", "id": "msg_0", "role": "developer", "content": _parts(random)}
    return random.choice([[], [], [{"role": "system", "content": _text(random)}, *example], [developer]])


def _question(random, details):
    contents = [_text(random), _text(random), _parts(random)]
    if details:
        contents.append([*_parts(random), IMAGE | {"detail": random.choice(details)}])
    return {"role": "user", "content": random.choice(contents)} | random.choice([{}, {"type": "message"}])


def _result(random, call):
    output = random.choice([_text(random), _parts(random)])
    return {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": output}


def _settings(random, extras):
    usual = [
        {"temperature": 1},
        {"max_output_tokens": random.randint(2000, 5000)},
        {"user": f"user-{random.randrange(100)}"},
        {"metadata": {"trace": f"t{random.randrange(100)}"}},
        {"store": False, "include": ["reasoning.encrypted_content"]},
        {"prompt_cache_key": "k1", "reasoning": {"summary": "auto"}},
        {"safety_identifier": "s1", "truncation": "auto"},
        {"service_tier": "auto", "text": {"format": {"type": "text"}}},
    ]
    settings = {}
    for choice in [*usual, *extras]:
        if random.random() < 0.35:
            settings |= choice
    return settings

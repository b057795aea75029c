"""Sends the same requests by a fast way and through litellm, to compare what leaves and what comes back.

`TwoWays` is one server with two routes that differ only in `via`, and a fake provider behind both. A test
gives `compare` a function that talks to one `Side`. `chat` is such a function: a seeded conversation.
"""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import unified_diff
from itertools import count
from random import Random

import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from starlette.requests import Request
from starlette.responses import Response

from tests.harness import Threaded
from tests.provider import assistant, result, system, user

SEEDS = range(int(os.environ.get("BACKSCROLL_TEST_SEEDS", "3")))

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}]

_OF_THE_CALLER = ("user-agent", "accept-encoding", "connection", "content-length", "x-stainless-")
_MADE_UP_ID = re.compile(r"call_[0-9a-f]{28}|[0-9a-f-]{36}")
_REMARKS = ("prompt_filter_results", "prompt_token_ids", "metrics")
_WORDS = ["Oslo", "naïve", "雨", "🌧️", 'a "quote"', "back\\slash", "two\nlines", "{}", "\u2028", "error"]


@dataclass
class Said:
    """What a model has to say, before it is put in a provider's format."""

    text: str = ""
    thought: str = ""
    calls: list = field(default_factory=list)  # Of ids. Each asks for the weather in Oslo.
    is_cut_short: bool = False


@dataclass
class Side:
    """One of the two routes, and all that has happened on it."""

    client: object
    route: str
    conversation: str
    answer: Callable  # From a `Said` and a request's body and path, to the provider's response.
    script: list = field(default_factory=list)  # Of `Said`, or of whole responses.
    sent: list = field(default_factory=list)
    got: list = field(default_factory=list)
    was_fast: list = field(default_factory=list)

    def ask(self, messages, *replies, memory=False, **settings):
        """Makes a chat request. Returns the reply as a client would send it back, or None after an error."""
        self.script = list(replies) or [Said("A")]
        headers = {"X-Conversation-Id": self.conversation} if memory else {}
        create = self.client.sdk.chat.completions.create
        try:
            reply = create(model=self.route, messages=messages, extra_headers=headers, **settings)
            completion, shape = _assembled(reply) if settings.get("stream") else (reply, None)
        except openai.APIError as error:
            self.got.append({"status": getattr(error, "status_code", None), "error": error.body["message"]})
            return None
        self.got.append(_gist(completion) | {"shape": shape})
        return _as_history(completion.choices[0].message)


class TwoWays:
    def __init__(self, serve, running, model, answer, path="/v1", settings=None, **route):
        """`route` has the rest of both routes, and `settings` the rest of the config."""
        self._answer = answer
        self._side = None
        self._numbers = count()
        url = running(Threaded(self._provide, lifespan="off", interface="asgi3")).url
        route = {"model": model, "api_base": url + path, **route}
        routes = {"fast": route | {"via": "auto"}, "reference": route | {"via": "litellm"}}
        self.client = serve(routes=routes, **(settings or {}))

    def run(self, talk, route):
        self._side = Side(self.client, route, f"c{next(self._numbers)}", self._answer)
        talk(self._side)
        return self._side

    def compare(self, talk, is_fast=True):
        """Has `talk` on each side, and checks that only the way differs. Returns the fast route's side."""
        ours, theirs = self.run(talk, "fast"), self.run(talk, "reference")
        differences = list(unified_diff(_lines(theirs), _lines(ours), "litellm", "fast", n=8, lineterm=""))
        assert not differences, "\n".join(differences)
        assert not any(theirs.was_fast)
        assert is_fast is None or set(ours.was_fast) == {is_fast}, (ours.was_fast, ours.sent)
        return ours

    async def _provide(self, scope, receive, send):
        request, side = Request(scope, receive), self._side
        body = await request.json()
        headers = {
            name: value for name, value in request.headers.items() if not name.startswith(_OF_THE_CALLER)
        }
        side.sent.append({"url": str(request.url), "headers": headers, "body": body})
        side.was_fast.append(request.headers["user-agent"] == "backscroll")
        reply = side.script.pop(0) if len(side.script) > 1 else side.script[0]
        if isinstance(reply, Said):
            reply = side.answer(reply, body, request.url.path)
        await reply(scope, receive, send)


def chat(seed, pictures=True, extras=()):
    """A conversation for `compare`. `extras` are settings that this provider takes, beside the usual."""

    def talk(side):
        random = Random(seed)
        memory, resends = [(False, True), (True, False), (True, True)][seed % 3]
        history = _instructions(random)
        news = [*history, _question(random, pictures)]
        history = []
        for step in range(4):
            said = _said(random, step)
            settings = _settings(random, extras, is_streamed=(seed + step) % 2)
            if said.calls or any("tool_calls" in message for message in history):
                settings["tools"] = TOOLS
            history += news
            reply = side.ask(history if resends else news, said, memory=memory, **settings)
            assert reply, side.got[-1]
            history.append(reply)
            results = [result(call["id"], _text(random)) for call in reply.get("tool_calls", ())]
            news = results or [_question(random, pictures)]

    return talk


def tool_loop(resends, rounds=11):
    """One long turn for `compare`. A client that resends it clears an old result on the way."""

    def talk(side):
        random = Random(0)
        history, news = [], [user("U")]
        for step in range(rounds):
            ids = [f"call{step:03}{number:02}" for number in range(1 + step % 2)]
            said = Said(random.choice(["", _text(random)]), random.choice(["", _text(random)]), ids)
            history += news
            if step == rounds - 2:
                history[2] = history[2] | {"content": "[Cleared]"}
            reply = side.ask(history if resends else news, said, memory=True, tools=TOOLS)
            history.append(reply)
            news = [result(call["id"], _text(random)) for call in reply["tool_calls"]]
            news += [user(_text(random))] * (step % 3 == 2)

    return talk


def events(*items, end=b"\n\n"):
    """A provider's stream. Bytes are sent as they are."""
    lines = [item if isinstance(item, bytes) else b"data: " + json.dumps(item).encode() for item in items]
    return Response(b"".join(line + end for line in lines), media_type="text/event-stream")


def pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def _text(random):
    return " ".join(random.choices(_WORDS, k=random.randint(1, 5))) + f" {random.randrange(1000)}"


def _parts(random):
    return [{"type": "text", "text": _text(random)} for _ in range(random.randint(1, 2))]


def _instructions(random):
    example = [user(_text(random)), assistant(_text(random), name="tutor")]
    developer = {"role": "developer", "content": _text(random)}
    return random.choice([[], [system(_text(random))], [system(_parts(random)), *example], [developer]])


def _question(random, pictures):
    contents = [_text(random), _text(random), _parts(random)]
    if pictures:
        contents.append([*_parts(random), PICTURE])
    return user(random.choice(contents)) | random.choice([{}, {}, {"name": "ann"}])


def _said(random, step):
    calls = [f"call{step}{number:04}" for number in range(random.choice([0, 0, 1, 2]))]
    text = random.choice(["", _text(random)]) if calls else _text(random)
    is_cut_short = not calls and random.random() < 0.2
    return Said(text, random.choice(["", _text(random)]), calls, is_cut_short)


def _settings(random, extras, is_streamed):
    usual = [
        {"temperature": 1},
        {random.choice(["max_tokens", "max_completion_tokens"]): random.randint(2000, 5000)},
        {"user": random.choice([f"user-{random.randrange(100)}", "ann@example.com"])},
        {"metadata": {"trace": f"t{random.randrange(100)}"}},
        {"seed": 7, "store": False, "presence_penalty": 0},
        {"tools": TOOLS, "tool_choice": "auto"},
    ]
    settings = {}
    for choice in [*usual, *extras]:
        if random.random() < 0.35:
            settings |= choice
    if is_streamed:
        settings |= {"stream": True} | random.choice([{}, {"stream_options": {"include_usage": True}}])
    return settings


def _assembled(stream):
    """A stream's reply as the SDK puts it together, and what clients count on in its chunks."""
    state = ChatCompletionStreamState()
    shape = []
    for chunk in stream:
        shape += [name for name in _REMARKS if chunk.model_extra.get(name)]
        if chunk.usage:
            shape.append("usage")
        elif not chunk.choices:
            shape.append("no choice")
        for choice in chunk.choices:
            shape += ["role"] * bool(choice.delta.role)
            if choice.finish_reason:
                shape.append("finish with content" if choice.delta.content else "finish")
            if choice.delta.model_extra.pop("thinking_blocks", None):  # The SDK cannot join these.
                shape.append("thinking")
        state.handle_chunk(chunk)
    return state.current_completion_snapshot, shape


def _gist(completion):
    (choice,), usage = completion.choices, completion.usage
    gist = {"message": _as_history(choice.message), "finish_reason": choice.finish_reason}
    if usage:
        cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
        thought = usage.completion_tokens_details and usage.completion_tokens_details.reasoning_tokens
        gist["usage"] = (
            usage.prompt_tokens,
            usage.completion_tokens,
            usage.total_tokens,
            cached or 0,
            thought or 0,
        )
        gist["cache_writes"] = getattr(usage.prompt_tokens_details, "cache_creation_tokens", None) or 0
    return gist


def _as_history(message):
    fields = message.model_dump(warnings=False)
    kept = ("reasoning_content", "reasoning_details", "thinking_blocks", "refusal")
    reply = assistant(message.content or None, **{name: fields[name] for name in kept if fields.get(name)})
    if signatures := (fields.get("provider_specific_fields") or {}).get("thought_signatures"):
        reply["provider_specific_fields"] = {"thought_signatures": signatures}
    for call in message.tool_calls or ():
        function = {"name": call.function.name, "arguments": call.function.arguments}
        reply.setdefault("tool_calls", []).append({"id": call.id, "type": call.type, "function": function})
    return reply


def _lines(side):
    text = json.dumps({"got": side.got, "sent": side.sent}, indent=1, sort_keys=True)
    return _MADE_UP_ID.sub("call", text).splitlines()

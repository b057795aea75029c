"""Replies with the habits of each provider that has a fast way. Each is an `answer` for `TwoWays`."""

import json
from dataclasses import dataclass, field

from starlette.responses import JSONResponse

from tests.differential import events, pieces

ARGUMENTS = '{"city": "Oslo"}'
USAGE = {"prompt_tokens": 20, "completion_tokens": 9, "total_tokens": 29}
USAGE["completion_tokens_details"] = {"reasoning_tokens": 5}
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "served"}


def chunk(delta, finish=None, **fields):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    return HEAD | {"object": "chat.completion.chunk", "choices": choices} | fields


def completion(message, finish="stop", usage=USAGE):
    choices = [{"index": 0, "message": {"role": "assistant"} | message, "finish_reason": finish}]
    return JSONResponse(HEAD | {"object": "chat.completion", "choices": choices, "usage": usage})


@dataclass
class Compatible:
    """OpenAI's chat format, or nearly."""

    thought: str = "reasoning_content"  # The field for it, or `parts` or `tags` if it is in the content.
    usage: dict = field(default_factory=lambda: USAGE)
    stop: str = "stop"
    after_calls: str = "tool_calls"
    length: str = "length"
    types_calls: bool = True
    in_each_delta: dict = field(default_factory=dict)
    opening: tuple = ()
    ends_at_once: bool = False  # Its last delta comes with the finish reason and the usage, asked for or not.

    def __call__(self, said, body, path):
        finish = self.after_calls if said.calls else self.length if said.is_cut_short else self.stop
        kind = {"type": "function"} if self.types_calls else {}
        calls = [
            {"id": id, **kind, "function": {"name": "weather", "arguments": ARGUMENTS}} for id in said.calls
        ]
        if body.get("stream"):
            return self._stream(said, calls, finish, (body.get("stream_options") or {}).get("include_usage"))
        message = {"content": said.text or None} | ({"tool_calls": calls} if calls else {})
        return completion(message | self._thinking(said.thought, said.text), finish, self.usage)

    def _thinking(self, thought, text=""):
        if not thought:
            return {}
        if self.thought == "tags":
            return {"content": f"<think>{thought}</think>{text}"}
        if self.thought == "parts":
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
            return {"content": [thinking, {"type": "text", "text": text}] if text else [thinking]}
        return {self.thought: thought}

    def _stream(self, said, calls, finish, wants_usage):
        deltas = [{"role": "assistant", "content": ""}, *map(self._thinking, pieces(said.thought))]
        deltas += [{"content": piece} for piece in pieces(said.text)]
        for index, call in enumerate(calls):
            if self.ends_at_once:
                deltas.append({"tool_calls": [call | {"index": index}]})
                continue
            deltas.append({"tool_calls": [call | {"index": index, "function": {"name": "weather"}}]})
            for piece in pieces(ARGUMENTS):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        deltas = [self.in_each_delta | delta for delta in deltas]
        if self.ends_at_once:
            ending = [chunk(deltas.pop(), finish, usage=self.usage)]
        else:
            ending = [chunk(self.in_each_delta, finish)]
            ending += [chunk({}, choices=[], usage=self.usage)] if wants_usage else []
        return events(*self.opening, *map(chunk, deltas), *ending, b"data: [DONE]")


_CACHED = USAGE | {"prompt_tokens_details": {"cached_tokens": 8}}
_THOUGHT_APART = USAGE | {"total_tokens": 34}
_FILTERED = {
    "id": "",
    "object": "",
    "created": 0,
    "model": "",
    "choices": [],
}
_FILTERED["prompt_filter_results"] = [{"prompt_index": 0, "content_filter_results": {}}]

COMPATIBLE = {
    "azure": Compatible(usage=_CACHED, opening=(_FILTERED,)),
    "deepseek": Compatible(
        usage=USAGE | {"prompt_cache_hit_tokens": 8},
        in_each_delta={"content": None, "reasoning_content": None},
        ends_at_once=True,
    ),
    "fireworks_ai": Compatible(usage=_CACHED, ends_at_once=True),
    "groq": Compatible("reasoning"),
    "hosted_vllm": Compatible("reasoning", after_calls="stop"),
    "mistral": Compatible("parts", length="model_length", types_calls=False, ends_at_once=True),
    "openrouter": Compatible(
        "reasoning",
        _CACHED | {"cost": 0.01},
        in_each_delta={"role": "assistant", "content": ""},
        opening=(b": OPENROUTER PROCESSING",),
    ),
    "together_ai": Compatible("tags", stop="eos", in_each_delta={"role": "assistant", "token_id": 5}),
    "xai": Compatible(usage=_THOUGHT_APART),
}


def candidate(*parts, finish=None):
    """One of Gemini's chunks, or its whole reply."""
    usage = {"promptTokenCount": 20, "totalTokenCount": 20}
    ending = {}
    if finish:
        usage |= {"candidatesTokenCount": 9, "thoughtsTokenCount": 5, "totalTokenCount": 34}
        usage |= {"cachedContentTokenCount": 8}
        ending = {"finishReason": finish}
    candidates = [{"content": {"role": "model", "parts": parts}, "index": 0} | ending]
    return {"candidates": candidates, "usageMetadata": usage, "modelVersion": "served", "responseId": "r1"}


def gemini(said, body, path):
    """It signs its first call, or else the end of its text."""
    is_streamed = "stream" in path
    split = pieces if is_streamed else lambda text: [text] if text else []
    parts = [{"text": piece, "thought": True} for piece in split(said.thought)]
    parts += [{"text": piece} for piece in split(said.text)]
    calls = [{"functionCall": {"name": "weather", "args": json.loads(ARGUMENTS)}} for _ in said.calls]
    if said.thought:
        (calls[0] if calls else parts[-1])["thoughtSignature"] = "U0lH" * 10
    *parts, last = *parts, *calls
    finish = "MAX_TOKENS" if said.is_cut_short else "STOP"
    if not is_streamed:
        return JSONResponse(candidate(*parts, last, finish=finish))
    return events(*map(candidate, parts), candidate(last, finish=finish), end=b"\r\n\r\n")

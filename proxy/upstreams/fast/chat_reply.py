"""What the fast ways share in giving a client its chat reply."""

import time
from abc import abstractmethod
from contextlib import suppress
from functools import cached_property
from random import getrandbits
from typing import Any

import httpx
import litellm
from litellm.litellm_core_utils.core_helpers import map_finish_reason

from middleware.support import Json, dumps, loads
from middleware.wire import CHAT_OUT, Translator, Usage, read_usage, sse

from ..litellm_stream import encode

_ENVELOPE = ("id", "created", "model", "system_fingerprint", "service_tier")
_TEXT_CHUNK = b'data: %b,"choices":[{"index":0,"delta":{"%b":%b},"finish_reason":null}]}\n\n'


class ChatReply(Translator):
    """Gives every provider's stream the shape that it has through litellm, on which clients count.

    The role comes once, with the first delta. The finish reason is one of OpenAI's, and comes once, in a
    chunk of its own. The usage comes last, if asked for; if not, each chunk has a choice.
    """

    format = CHAT_OUT

    def __init__(self, model: str, wants_usage: bool) -> None:
        self.model = model
        self.has_begun = False
        self.has_finished = False
        # What each chunk has beside its choices. The provider's own values count until the first delta.
        self.envelope: Json = {
            "id": f"chatcmpl-{getrandbits(128):032x}",
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": model,
        }
        self.usage: Json | None = None
        self._wants_usage = wants_usage
        # Chunks that are held back, for any fields of the provider's own in them.
        self._preface: Json = {}  # One that came before the first delta.
        self._ending: Json | None = None  # That of the finish reason.
        self._beside_usage: Json = {}
        self._has_calls = False
        self._has_ended = False

    @abstractmethod
    def translate(self, event: Json, /) -> bytes:
        """The events, if any, for one of the provider's. It may raise anything."""

    @abstractmethod
    def final_usage(self, usage: Json) -> Json:
        """The provider's last word on usage, as the client is to get it."""

    def feed(self, data: bytes) -> bytes:
        if not data.startswith(b"{"):  # Some gateways end any stream with chat's `[DONE]`.
            return b""
        return self.translate(loads(data))

    def text_event(self, field: bytes, text: str) -> bytes:
        """A shortcut for the usual chunk, which adds text to one field of a reply that has begun."""
        return _TEXT_CHUNK % (self._open_envelope, field, dumps(text))

    def ordinary_event(self, chunk: Json) -> bytes:
        """`take`, for a chunk that only goes on with a reply. Nothing if its delta is empty."""
        choice = chunk["choices"][0]
        choice["finish_reason"] = None
        delta = choice["delta"]
        delta.pop("role", None)
        if not any(delta.values()):
            return b""
        if "tool_calls" in delta:
            self._complete_calls(delta)
        return b"data: %b\n\n" % dumps(chunk | self.envelope)

    def flush(self) -> bytes:
        """A stream that stops short of its finish reason gets no end, so that it counts as broken."""
        if self._has_ended or not self.has_finished:
            return b""
        self._has_ended = True
        if not (self._wants_usage and self.usage):
            return sse.DONE
        usage = {"choices": [], "usage": self.final_usage(self.usage)}
        return sse.event(self._beside_usage | self.envelope | usage) + sse.DONE

    def unsent_usage(self) -> Usage:
        with suppress(Exception):  # Nonsense here must not fail the reply.
            if self.usage:
                return read_usage(self.final_usage(self.usage), "prompt_tokens", "completion_tokens")
        return Usage()

    def take(self, chunk: Json) -> tuple[bytes, str | None]:
        """A chunk's event and its finish reason. There is no event if it has only that, or only usage."""
        usage = chunk.pop("usage", None)
        self.usage = usage or self.usage
        if not chunk.get("choices"):
            return self._without_choice(chunk, has_usage=bool(usage)), None
        if not self.has_begun:
            self.envelope |= {name: chunk[name] for name in _ENVELOPE if chunk.get(name)}
        chunk |= self.envelope
        choice = chunk["choices"][0]
        reason, choice["finish_reason"] = choice.get("finish_reason"), None
        delta = choice["delta"] = choice.get("delta") or {}
        delta.pop("role", None)
        has_delta = any(delta.values())
        if not has_delta and (self.has_finished or not (reason or _has_remarks(choice))):
            self._preface = self._preface or chunk
            return b"", None
        if reason and self.has_begun and not has_delta:
            self._ending = chunk
            return b"", reason
        if reason:
            self._ending = self.envelope | {"choices": [_taking_own_reason(choice)]}
        if not self.has_begun:
            self.has_begun = True
            delta["role"] = "assistant"
            chunk = self._preface | chunk
        self._complete_calls(delta)
        return sse.event(chunk), reason

    def finish(self, reason: str) -> bytes:
        if self.has_finished:
            return b""
        self.has_finished = True
        reason = map_finish_reason(reason)
        if reason == "stop" and self._has_calls:
            reason = "tool_calls"
        chunk = self._ending or self.envelope | {"choices": [{"index": 0}]}
        chunk["choices"][0] |= {"delta": {}, "finish_reason": reason}
        return sse.event(chunk)

    def _complete_calls(self, delta: Json) -> None:
        for position, call in enumerate(delta.get("tool_calls") or ()):
            self._has_calls = True
            _complete_call(call, position)

    def _without_choice(self, chunk: Json, has_usage: bool) -> bytes:
        """Usage, or a chunk such as Azure's verdict on the prompt. Not every client expects either."""
        if has_usage:
            self._beside_usage = chunk
        elif self._wants_usage:
            return sse.event(chunk | {"choices": []})
        else:
            self._preface = self._preface or chunk
        return b""

    @cached_property
    def _open_envelope(self) -> bytes:
        return dumps(self.envelope).removesuffix(b"}")


def _taking_own_reason(choice: Json) -> Json:
    """A choice for the finish reason. It takes from this one the field in which litellm says more of why."""
    fields = choice.pop("provider_specific_fields", None)
    return {"index": 0, "provider_specific_fields": fields} if fields else {"index": 0}


def _has_remarks(choice: Json) -> bool:
    """Whether a choice has fields of the provider's own, such as a filter's verdict."""
    return any(value for name, value in choice.items() if name not in ("index", "delta"))


def _complete_call(call: Json, position: int) -> None:
    if call.get("index") is None:
        call["index"] = position
    if function := call.get("function"):
        call["type"] = call.get("type") or "function"
        arguments = function.get("arguments")
        is_object = isinstance(arguments, dict | list)
        function["arguments"] = dumps(arguments).decode() if is_object else arguments or ""


class NoLog:
    """Stands in for litellm's log of a call, where its transforms also look for settings."""

    def __init__(self) -> None:
        self.optional_params: Json = {}
        self.litellm_params: Json = {}
        self.model_call_details: Json = {}

    def post_call(self, **_: Any) -> None:
        pass


def read_by_litellm(config: Any, model: str, fields: Json, body: bytes) -> Any:
    """A whole reply, as the `ModelResponse` that a provider's config makes of it. `fields` asked for it."""
    return config.transform_response(
        model=model,
        raw_response=httpx.Response(200, content=body),
        model_response=litellm.ModelResponse(),
        logging_obj=NoLog(),
        request_data=fields,
        messages=[],
        optional_params=fields,
        litellm_params={},
        encoding=None,
    )


def as_json(parsed: Any) -> Json:
    """One of litellm's objects."""
    fields: Json = loads(encode(parsed))
    return fields

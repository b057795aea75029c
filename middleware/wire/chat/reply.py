"""Assembles choice 0 of a chat completion."""

import re
from typing import Any

from msgspec import Struct, ValidationError

from ...errors import ApiError
from ...messages import Message, public, text_of
from ...support.json import Json, loader, loads
from ..dialect import Assembler, conform, join
from .schema import ChatMessage

# These fields arrive in fragments. Any other string keeps its first value, since ids and names get repeated.
_FRAGMENTED = frozenset(
    ("content", "refusal", "reasoning", "reasoning_content", "arguments", "input", "transcript", "data")
) | {"thinking", "text", "summary"}

_finishes = re.compile(rb'finish_reason"\s*:\s*"').search


class _Choice(Struct, gc=False):
    index: int | None = 0
    delta: Json | None = None
    message: Json | None = None
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    error: Any = None
    object: Any = None


_load_chunk = loader(_Chunk)


class _Text(list[str]):
    """Fragments, joined late."""


class ChatAssembler(Assembler):
    finish_reason: str | None = None

    def __init__(self) -> None:
        self._streamed = True
        self._text: list[str] = []
        self._message: Json = {}
        self._calls: dict[tuple[Any, Any], Json] = {}  # By index and id; the latest also by index alone.

    def may_end(self, block: bytes) -> bool:
        return b"error" in block or b"DONE" in block or _finishes(block) is not None

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.complete = True
        elif data.startswith(b"{"):
            try:
                chunk = _load_chunk(data)
                if chunk.error or chunk.object == "error":
                    raise ApiError.reported(loads(data))
                self._take(chunk)
            except (ValueError, ValidationError, RecursionError, AttributeError, TypeError) as error:
                raise ApiError(502, "The provider sent a malformed chunk.") from error

    def whole(self, body: Json) -> None:
        chunk: _Chunk = conform(body, _Chunk, "reply from the provider", 502)
        choice = next((choice for choice in chunk.choices or () if not choice.index), None)
        if chunk.error or choice is None or choice.message is None:
            raise ApiError.reported(chunk.error or "The provider's reply has no message.")
        self._finish(choice.finish_reason)
        self.usage, self._message, self._streamed = chunk.usage, choice.message, False

    def reply(self) -> Message:
        message = {
            "role": "assistant",
            "content": join(self._text) or None,
            **(_settle(self._message) if self._streamed else self._message),
        }
        message = public(message) | {"role": "assistant"}
        conform(message, ChatMessage, "reply from the provider", 502)
        return message if self.complete else {"role": "assistant", "content": text_of(message)}

    def _take(self, chunk: _Chunk) -> None:
        self.usage = chunk.usage or self.usage
        for choice in chunk.choices or ():
            if choice.index:
                continue
            if delta := choice.delta:
                if text := delta.pop("content", None):
                    self._text.append(text if isinstance(text, str) else text_of({"content": text}))
                    self.revision += 1
                if delta:
                    self.revision += any(value for key, value in delta.items() if key != "role")
                    self._extras(delta)
            if choice.finish_reason:
                self._finish(choice.finish_reason)

    def _finish(self, reason: str | None) -> None:
        if reason == "error":
            raise ApiError(502, "The provider ended its reply with an error.")
        self.complete, self.finish_reason = True, reason

    def _extras(self, delta: Json) -> None:
        for fragment in delta.pop("tool_calls", None) or ():
            _merge(self._call(fragment.pop("index", None), fragment), fragment)
        for name in ("thinking_blocks", "reasoning_details"):
            for fragment in delta.pop(name, None) or ():
                blocks = self._message.setdefault(name, [])
                if not (blocks and _continues(blocks[-1], fragment)):
                    blocks.append({})
                _merge(blocks[-1], fragment)
        # litellm repeats thinking here, and sends the rest whole each time.
        for name, value in (delta.pop("provider_specific_fields", None) or {}).items():
            if value and name != "thinking_blocks":
                self._message.setdefault("provider_specific_fields", {})[name] = value
        _merge(self._message, delta)

    def _call(self, index: Any, fragment: Json) -> Json:
        """The call that a fragment belongs to. Indexes may be missing or shared, ids repeated or blank."""
        call_id = fragment.get("id") or None
        name = (fragment.get("function") or fragment.get("custom") or {}).get("name")
        call = self._calls.get((index, call_id))
        if call is None and not name:
            call = self._calls.get((index, None))
        if call is None:
            call = self._calls[index, call_id] = {}
            self._message.setdefault("tool_calls", []).append(call)
        self._calls[index, None] = self._calls[None, None] = call
        return call


def _continues(block: Json, fragment: Json) -> bool:
    """A block of reasoning runs until its signature. Encrypted ones come whole."""
    same = all(block.get(key) == fragment.get(key, block.get(key)) for key in ("type", "index"))
    return same and not block.get("signature") and "data" not in block


def _merge(into: Json, delta: Json) -> None:
    for key, value in delta.items():
        if isinstance(value, dict):
            _merge(into.setdefault(key, {}), value)
        elif isinstance(value, list):
            into.setdefault(key, []).extend(value)
        elif isinstance(value, str) and key in _FRAGMENTED:
            into.setdefault(key, _Text()).append(value)
        elif value is not None and not into.get(key):
            into[key] = value


def _settle(value: Any) -> Any:
    if isinstance(value, _Text):
        return join([fragment for fragment in value if isinstance(fragment, str)])
    if isinstance(value, dict):
        return {key: _settle(inner) for key, inner in value.items()}
    return [_settle(inner) for inner in value] if isinstance(value, list) else value

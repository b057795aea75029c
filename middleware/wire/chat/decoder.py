"""Assembles choice 0 of a chat completion.

Providers add fields of their own to a delta, and these are kept by their shape. Text under a name in
`_FRAGMENTED` is joined. A list grows, except that a fragment of a reasoning block continues that block.
An object that we do not know comes whole each time, so its latest values count.
"""

import re
from typing import Any

from msgspec import Struct, ValidationError

from ...errors import ApiError
from ...messages import Message, public, text_of
from ...support import Json, loader, loads, word_set
from ..decoding import Decoder, join, read_usage
from ..errors import reported_error
from ..formats import conform
from .schema import ChatMessage, spell_arguments

# Any other string keeps its first value, since ids and names get repeated.
_FRAGMENTED = word_set("""content refusal reasoning reasoning_content arguments input transcript data thinking
    text summary""")
_FRAGMENTED_OBJECTS = ("audio", "function_call")
_BLOCK_TEXTS = ("thinking", "text", "summary", "signature")

_has_finish_reason = re.compile(rb'finish_reason"\s*:\s*"').search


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


class _Fragments(list[str]):
    """Pieces of one text, joined late."""


class ChatDecoder(Decoder):
    def __init__(self) -> None:
        self._text: list[str] = []
        self._fields: Json = {}  # The rest of the message.
        self._calls: dict[tuple[Any, Any], Json] = {}  # By index and id; the latest also by index alone.

    def may_end(self, block: bytes) -> bool:
        return b"error" in block or b"DONE" in block or _has_finish_reason(block) is not None

    def feed(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.begun = self.complete = self.ended = True
        elif data.startswith(b"{"):
            try:
                self._take(_load_chunk(data), data)
            except (ValueError, ValidationError, RecursionError, AttributeError, TypeError) as error:
                raise ApiError(502, "The provider sent a malformed chunk.") from error

    def take_whole(self, body: Json) -> None:
        chunk: _Chunk = conform(body, _Chunk, "reply from the provider", 502)
        choice = next((choice for choice in chunk.choices or () if not choice.index), None)
        if chunk.error or choice is None or choice.message is None:
            raise reported_error(chunk.error or "The provider's reply has no message.")
        self._finish(choice.finish_reason)
        self.usage = read_usage(chunk.usage, "prompt_tokens", "completion_tokens")
        self._fields = choice.message

    def assemble(self) -> Message:
        fields = _joined(self._fields) if self.size else self._fields
        text = join(self._text) if self._text else None
        message = {"role": "assistant", "content": text or None, **public(fields)}
        message["role"] = "assistant"
        if "tool_calls" in message:
            spell_arguments([message])
        conform(message, ChatMessage, "reply from the provider", 502)
        return message if self.complete else {"role": "assistant", "content": text_of(message)}

    def _take(self, chunk: _Chunk, data: bytes) -> None:
        if chunk.error or chunk.object == "error":
            raise reported_error(loads(data))
        if chunk.usage:
            self.usage = read_usage(chunk.usage, "prompt_tokens", "completion_tokens")
        for choice in chunk.choices or ():
            if choice.index:
                self.begun = True
                continue
            if delta := choice.delta:
                if text := delta.pop("content", None):
                    if not isinstance(text, str):
                        text = text_of({"content": text})
                    self._text.append(text)
                    self.size += len(text)
                    self.begun = True
                if delta:
                    self._take_fields(delta, len(data))
            if choice.finish_reason:
                self._finish(choice.finish_reason)

    def _finish(self, reason: str | None) -> None:
        if reason == "error":
            raise ApiError(502, "The provider ended its reply with an error.")
        self.begun = self.complete = True
        self.cut_short = reason not in ("stop", None)
        self.was_filtered = reason == "content_filter"

    def _take_fields(self, delta: Json, chunk_size: int) -> None:
        delta.pop("role", None)
        if not any(delta.values()):
            return
        self.begun = True
        self.size += max(1, chunk_size - 512)  # A token's chunk is mostly envelope.
        for name, value in delta.items():
            if name == "tool_calls":
                for fragment in value or ():
                    _merge(self._call_for(fragment.pop("index", None), fragment), fragment)
            elif isinstance(value, list):
                _extend(self._fields.setdefault(name, []), value)
            elif isinstance(value, dict) and name not in _FRAGMENTED_OBJECTS:
                news = {key: inner for key, inner in value.items() if inner and key not in delta}
                self._fields.setdefault(name, {}).update(news)
            else:
                _merge(self._fields, {name: value})

    def _call_for(self, index: Any, fragment: Json) -> Json:
        """The call that a fragment belongs to. Indexes may be missing or shared, ids repeated or blank."""
        call_id = fragment.get("id") or None
        details = fragment.get("function") or fragment.get("custom") or {}
        call = self._calls.get((index, call_id))
        if call is None and not details.get("name"):
            call = self._calls.get((index, None))
        if call is None:
            call = self._calls[index, call_id] = {}
            self._fields.setdefault("tool_calls", []).append(call)
        self._calls[index, None] = self._calls[None, None] = call
        spell_arguments([{"tool_calls": [fragment]}])
        return call


def _extend(blocks: list[Any], fragments: list[Any]) -> None:
    for fragment in fragments:
        if not _is_reasoning(fragment):
            blocks.append(fragment)
            continue
        if not (blocks and _continues(blocks[-1], fragment)):
            blocks.append({})
        _merge(blocks[-1], fragment)


def _is_reasoning(fragment: Any) -> bool:
    return isinstance(fragment, dict) and any(isinstance(fragment.get(key), str) for key in _BLOCK_TEXTS)


def _continues(block: Json, fragment: Json) -> bool:
    """A block of reasoning runs until its signature. Encrypted ones come whole."""
    if block.get("signature") or "data" in block:
        return False
    return all(block.get(key) == fragment[key] for key in ("type", "index") if key in fragment)


def _merge(into: Json, delta: Json) -> None:
    for key, value in delta.items():
        if isinstance(value, dict):
            _merge(into.setdefault(key, {}), value)
        elif isinstance(value, list):
            into.setdefault(key, []).extend(value)
        elif isinstance(value, str) and key in _FRAGMENTED:
            into.setdefault(key, _Fragments()).append(value)
        elif value is not None and not into.get(key):
            into[key] = value


def _joined(value: Any) -> Any:
    if isinstance(value, _Fragments):
        return join([fragment for fragment in value if isinstance(fragment, str)])
    if isinstance(value, dict):
        return {key: _joined(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_joined(inner) for inner in value]
    return value

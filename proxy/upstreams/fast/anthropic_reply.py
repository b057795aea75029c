"""Anthropic's reply, as chat. Text, thinking and calls are written here; litellm's code reads the rest."""

from functools import cache, cached_property
from typing import Annotated, Any, Literal

import litellm
import msgspec
from litellm.litellm_core_utils.core_helpers import map_finish_reason
from litellm.llms.anthropic.chat.handler import ModelResponseIterator
from msgspec import Meta, Struct

from middleware.support import Json, dumps, loads, word_set
from middleware.wire import reported_error

from ..litellm_stream import encode
from .anthropic_usage import chat_usage
from .chat_reply import ChatReply, as_json, read_by_litellm

_USUAL_FIELDS = word_set("content id model role stop_reason stop_sequence type usage")
_USUAL_BLOCKS = word_set("redacted_thinking text thinking tool_use")
_USUAL_REASONS = (None, "end_turn", "max_tokens", "stop_sequence", "tool_use")
_STREAMED_USAGE = ("completion_tokens", "prompt_tokens", "total_tokens")
_BEFORE_DELTA = b"event: content_block_delta\ndata: "


class _Words(Struct, gc=False):
    text: Annotated[str, Meta(min_length=1)]


class _TextEvent(Struct, gc=False):
    type: Literal["content_block_delta"]
    delta: _Words


_read_text_event = msgspec.json.Decoder(_TextEvent).decode
_config = cache(litellm.AnthropicConfig)


class AnthropicReply(ChatReply):
    def __init__(self, model: str, wants_usage: bool) -> None:
        super().__init__(model, wants_usage)
        self._block_type: str | None = None  # Of the block that is being written.
        self._text_length = 0
        self._thoughts: list[str] = []
        self._thinking_index = -1
        self._thinking_place: Json = {}  # After how much text a block of thinking starts. It is said once.
        self._call_index = -1
        self._has_arguments = False

    def whole(self, body: bytes) -> bytes:
        reply = loads(body)
        if reply.get("error"):
            raise reported_error(reply, 500)
        if not (_is_usual(reply) and all(map(_is_usual_block, reply["content"]))):
            return encode(read_by_litellm(_config(), self.model, {}, body), exclude_none=False)
        message = _message_of(reply)
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": map_finish_reason(reply["stop_reason"]),
        }
        usage = chat_usage(reply["usage"], message.get("reasoning_content"))
        fields = {"object": "chat.completion", "model": reply["model"], "system_fingerprint": None}
        return dumps(self.envelope | fields | {"choices": [choice], "usage": usage})

    def shortcut(self, block: bytes) -> bytes:
        if not (self.has_begun and self._block_type == "text"):
            return b""
        try:
            text = _read_text_event(block.removeprefix(_BEFORE_DELTA)).delta.text
        except (msgspec.DecodeError, UnicodeError):
            return b""
        self._text_length += len(text)
        return self.text_event(b"content", text)

    def feed(self, data: bytes) -> bytes:
        return self.shortcut(data) or super().feed(data)

    def final_usage(self, usage: Json) -> Json:
        usage = chat_usage(usage, "".join(self._thoughts) or None)
        return {name: value for name, value in usage.items() if name.startswith(_STREAMED_USAGE)}

    def translate(self, event: Json) -> bytes:
        match event.get("type"):
            case "content_block_delta":
                return self._chunk(self._continue_block(event))
            case "content_block_start":
                return self._chunk(self._start_block(event))
            case "content_block_stop":
                return self._chunk(self._end_block(event))
            case "message_start":
                return self._start_reply(event)
            case "message_delta":
                return self._end_reply(event)
            case "message_stop":
                return self.flush()
        if event.get("error"):
            raise reported_error(event, 500)
        return b""

    def _start_reply(self, event: Json) -> bytes:
        message = event["message"]
        self.usage = message.get("usage")
        return b"" if _is_usual(message) else self._chunk(self._read_by_litellm(event))

    def _end_reply(self, event: Json) -> bytes:
        counts = {
            name: value for name, value in (event.pop("usage", None) or {}).items() if value is not None
        }
        self.usage = (self.usage or {}) | counts
        reason = event["delta"].get("stop_reason") or "stop"
        last_words = {} if _is_usual(event["delta"]) else self._read_by_litellm(event)
        return self._chunk(last_words, reason) + self.finish(reason)

    def _start_block(self, event: Json) -> Json:
        block = event["content_block"]
        self._block_type = block["type"]
        match block["type"]:
            case "text":
                return self._text(block["text"])
            case "thinking":
                self._start_thinking()
                return {}
            case "redacted_thinking":
                self._start_thinking()
                return self._thinking({"type": "redacted_thinking", "data": block["data"]})
            case "tool_use":
                self._call_index += 1
                self._has_arguments = False
                caller = {"caller": block["caller"]} if block.get("caller") else {}
                return self._call({"name": block["name"], "arguments": ""}, id=block["id"], **caller)
        return self._read_by_litellm(event)

    def _continue_block(self, event: Json) -> Json:
        match event["delta"]:
            case {"text": text}:
                return self._text(text)
            case {"partial_json": arguments} if self._block_type == "tool_use":
                self._has_arguments |= bool(arguments)
                return self._call({"arguments": arguments})
            case {"signature": signature} if signature:
                signed = {"type": "thinking", "thinking": "", "signature": signature}
                return {"reasoning_content": self._thought(event["delta"])} | self._thinking(signed)
            case {"thinking": thought} if thought:
                unsigned = {"type": "thinking", "thinking": thought}
                return {"reasoning_content": self._thought(event["delta"])} | self._thinking(unsigned)
        return self._read_by_litellm(event)

    def _end_block(self, event: Json) -> Json:
        block_type, self._block_type = self._block_type, None
        if block_type == "tool_use" and not self._has_arguments:
            return self._call({"arguments": "{}"})
        return {} if block_type in _USUAL_BLOCKS else self._read_by_litellm(event)

    def _text(self, text: str) -> Json:
        self._text_length += len(text)
        return {"content": text}

    def _start_thinking(self) -> None:
        self._thinking_index += 1
        self._thinking_place = {"text_offset": self._text_length} if self._text_length else {}

    def _thought(self, delta: Json) -> str:
        self._thoughts.append(delta.get("thinking") or "")
        return self._thoughts[-1]

    def _thinking(self, fragment: Json) -> Json:
        fields = {"thinking_blocks": [fragment | {"index": self._thinking_index} | self._thinking_place]}
        self._thinking_place = {}
        return fields | {"content": "", "provider_specific_fields": fields}

    def _call(self, function: Json, **fields: Any) -> Json:
        return {"content": "", "tool_calls": [{"index": self._call_index, "function": function, **fields}]}

    def _read_by_litellm(self, event: Json) -> Json:
        delta: Json = as_json(self._parser.chunk_parser(event))["choices"][0]["delta"]
        return delta

    def _chunk(self, delta: Json, reason: str | None = None) -> bytes:
        if not (delta or reason):
            return b""
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        if self.has_begun and not reason:
            return self.ordinary_event({"choices": [choice]})
        event, _ = self.take({"choices": [choice]})
        return event

    @cached_property
    def _parser(self) -> Any:
        return ModelResponseIterator(None, sync_stream=False)


def _is_usual(reply: Json) -> bool:
    """Whether a reply, its start or its end has nothing for litellm's `provider_specific_fields`."""
    if reply.get("stop_reason") not in _USUAL_REASONS:
        return False
    return all(reply[name] is None for name in reply.keys() - _USUAL_FIELDS)


def _is_usual_block(block: Json) -> bool:
    return block["type"] in _USUAL_BLOCKS and block.get("citations") is None


def _message_of(reply: Json) -> Json:
    text, _, thinking, thought, calls, *_ = _config().extract_response_content(reply)
    message = {
        "role": "assistant",
        "content": text or None,
        "tool_calls": calls or None,
        "function_call": None,
    }
    if thinking:
        message |= {"reasoning_content": thought, "thinking_blocks": thinking}
    return message | {"provider_specific_fields": {"citations": None, "thinking_blocks": thinking}}

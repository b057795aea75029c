"""Gemini's reply, as chat. A chunk that only adds text is written here, and litellm's code reads the rest."""

from functools import cached_property
from typing import Annotated, Any

import litellm
import msgspec
from litellm.llms.vertex_ai.gemini import vertex_and_google_ai_studio_gemini as litellm_gemini
from msgspec import Meta, Struct

from middleware.errors import ApiError
from middleware.support import Json, loads
from middleware.wire import reported_error

from ..litellm_stream import encode
from .chat_reply import ChatReply, NoLog, as_json, read_by_litellm


class _Part(Struct, gc=False, forbid_unknown_fields=True):
    text: Annotated[str, Meta(min_length=1)]
    thought: bool = False


class _Content(Struct, gc=False):
    parts: tuple[_Part]


class _Candidate(Struct, gc=False, forbid_unknown_fields=True):
    content: _Content
    index: int = 0


class _PlainChunk(Struct, gc=False):
    candidates: tuple[_Candidate]
    error: None = None


_read_plain = msgspec.json.Decoder(_PlainChunk).decode


class GeminiReply(ChatReply):
    def __init__(self, model: str, wants_usage: bool) -> None:
        super().__init__(model, wants_usage)
        self._reason: str | None = None  # Held back, since Gemini may write more after giving one.

    def whole(self, body: bytes) -> bytes:
        if b'"error"' in body:
            _raise_any_error(loads(body))
        reply = read_by_litellm(litellm.VertexGeminiConfig(), self.model, {}, body)
        if problem := litellm_gemini.malformed_without_output_message(reply):
            raise ApiError(500, problem)
        return encode(reply, exclude_none=False)

    def shortcut(self, block: bytes) -> bytes:
        if not self.has_begun:
            return b""
        try:
            (part,) = _read_plain(block.removeprefix(b"data: ")).candidates[0].content.parts
        except (msgspec.DecodeError, UnicodeError):
            return b""
        return self.text_event(b"reasoning_content" if part.thought else b"content", part.text)

    def feed(self, data: bytes) -> bytes:
        return self.shortcut(data) or super().feed(data)

    def translate(self, event: Json) -> bytes:
        _raise_any_error(event)
        events, reason = self.take(as_json(self._parser.chunk_parser(event)))
        self._reason = reason or self._reason
        return events

    def flush(self) -> bytes:
        return self.finish(self._reason) + super().flush() if self._reason else b""

    def final_usage(self, usage: Json) -> Json:
        return usage

    @cached_property
    def _parser(self) -> Any:
        return litellm_gemini.ModelResponseIterator(None, False, NoLog())


def _raise_any_error(reply: Json) -> None:
    if reply.get("error"):
        raise reported_error(reply)

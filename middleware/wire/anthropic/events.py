"""Writes a reply in Anthropic's form, whole or as events."""

import secrets

from ...support import Json, dumps
from .. import sse
from .schema import OUR_SIGNATURE

PING = sse.event({"type": "ping"}, "ping")

_DELTAS = {
    "text": b'{"type":"text_delta","text"',
    "thinking": b'{"type":"thinking_delta","thinking"',
    "tool_use": b'{"type":"input_json_delta","partial_json"',
}
_DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":%b:%b}}\n\n'


def whole_message(model: str, content: list[Json], stop_reason: str | None, usage: Json) -> Json:
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0} | usage,
    }


class EventWriter:
    """The events of one stream. Only one block is open at a time, and opening one closes the last."""

    def __init__(self) -> None:
        self.kind = ""  # Of the open block.
        self._index = -1

    def start(self, model: str) -> bytes:
        return _event("message_start", message=whole_message(model, [], None, {}))

    def text(self, text: str) -> bytes:
        if self.kind == "text":
            return self.add(text)
        return self.open({"type": "text", "text": ""}) + self.add(text)

    def thinking(self, text: str) -> bytes:
        if self.kind == "thinking":
            return self.add(text)
        return self.open({"type": "thinking", "thinking": "", "signature": ""}) + self.add(text)

    def open(self, block: Json) -> bytes:
        closing = self.close()
        self.kind = block["type"]
        self._index += 1
        return closing + _event("content_block_start", index=self._index, content_block=block)

    def add(self, text: str) -> bytes:
        """More of the open block's text, thinking or input."""
        return _DELTA % (self._index, _DELTAS[self.kind], dumps(text))

    def close(self, signature: str = OUR_SIGNATURE) -> bytes:
        kind, self.kind = self.kind, ""
        if not kind:
            return b""
        stop = _event("content_block_stop", index=self._index)
        if kind != "thinking":
            return stop
        delta = {"type": "signature_delta", "signature": signature}
        return _event("content_block_delta", index=self._index, delta=delta) + stop

    def end(self, stop_reason: str, usage: Json) -> bytes:
        delta = {"stop_reason": stop_reason, "stop_sequence": None}
        ending = _event("message_delta", delta=delta, usage={"output_tokens": 0} | usage)
        return self.close() + ending + _event("message_stop")


def _event(kind: str, **fields: object) -> bytes:
    return sse.event({"type": kind, **fields}, kind)

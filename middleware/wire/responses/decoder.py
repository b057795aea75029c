"""Assembles a response."""

from typing import Any

from msgspec import Struct, ValidationError

from ...errors import ApiError
from ...messages import RESPONSE, Message
from ...support import Json, loader, loads
from ..decoding import Decoder, join, read_usage
from ..errors import reported_error
from ..formats import conform
from .items import Item, to_reply

_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_ANNOUNCEMENTS = ("response.created", "response.queued", "response.in_progress")


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: Json | None = None
    error: Any = None


class _Whole(Struct, gc=False):
    output: list[Item]


_load_event = loader(_Event)


class ResponsesDecoder(Decoder):
    def __init__(self) -> None:
        self._id: Any = None
        self._text: list[str] = []
        self._items: list[Json] = []

    def may_end(self, block: bytes) -> bool:
        return b"complete" in block or b"error" in block or b"failed" in block

    def feed(self, data: bytes) -> None:
        if not data.startswith(b"{"):
            return
        try:
            event = _load_event(data)
        except (ValueError, ValidationError, RecursionError) as error:
            raise ApiError(502, "The provider sent a malformed event.") from error
        if event.type in _TEXT_DELTAS:
            self._text.append(str(event.delta or ""))
            self.size += len(self._text[-1])
        elif event.type == "error" or event.error:
            raise reported_error(loads(data))
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)
            self.size += len(data)
        elif event.type in _ENDINGS:
            # Clients look for `response.failed`, though their SDKs raise only for the error that follows.
            self.pass_failure = self.ended = True
            self.take_whole({**(event.response or {}), "status": event.type.removeprefix("response.")})
        elif event.response:
            self._id = event.response.get("id")
        if event.type not in _ANNOUNCEMENTS:
            self.begun = True

    def take_whole(self, body: Json) -> None:
        if body.get("status") == "failed" or body.get("error"):
            raise reported_error(body.get("error"))
        self.complete = True
        self.cut_short = body.get("status") == "incomplete"
        self.usage = read_usage(body.get("usage"), "input_tokens", "output_tokens")
        self._id = self._id or body.get("id")
        self._items = body.get("output") or self._items

    def assemble(self) -> Message:
        if self.complete and self._items:
            conform({"output": self._items}, _Whole, "reply from the provider", 502)
            reply = to_reply(self._items)
        else:
            reply = {"role": "assistant", "content": join(self._text)}
        if isinstance(self._id, str):
            reply[RESPONSE] = self._id
        return reply

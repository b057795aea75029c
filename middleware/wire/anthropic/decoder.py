"""Assembles a reply from Anthropic's events."""

from collections import defaultdict
from typing import Any

from msgspec import Struct, ValidationError

from ...errors import ApiError
from ...messages import Message
from ...support import Json, loader, loads
from ..decoding import Decoder, Usage, join, token_count
from ..formats import conform
from .errors import reported_failure
from .reading import to_reply
from .schema import Block
from .writing import parse_input

_FRAGMENTED = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_PROMPT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class Event(Struct, gc=False):
    """One event of a stream."""

    type: str = ""
    index: int = 0
    delta: Json = {}
    content_block: Json | None = None
    message: Json | None = None
    usage: Json | None = None
    incomplete: Any = None  # The block that stops here is not part of the reply.
    error: Any = None


class _Whole(Struct, gc=False):
    content: list[Block]


_load_event = loader(Event)


class MessagesDecoder(Decoder):
    def __init__(self) -> None:
        self.reported_usage: Json = {}  # In Anthropic's own terms.
        self._blocks: dict[int, Json] = {}
        self._fragments: defaultdict[tuple[int, str], list[str]] = defaultdict(list)  # By block and field.

    def may_end(self, block: bytes) -> bool:
        return b"message_" in block or b"error" in block

    def feed(self, data: bytes) -> None:
        self.take(data)

    def take(self, data: bytes) -> Event:
        """Like `feed`, and gives the event."""
        if not data.startswith(b"{"):
            return Event()
        try:
            event = _load_event(data)
            if event.type == "content_block_delta":
                self._take_delta(event.index, event.delta, len(data))
            elif event.type == "error" or event.error:
                raise reported_failure(loads(data))
            else:
                self._take_other(event, len(data))
        except (ValueError, ValidationError, RecursionError, AttributeError, TypeError) as error:
            raise ApiError(502, "The provider sent a malformed event.") from error
        return event

    def take_whole(self, body: Json) -> None:
        if body.get("error"):
            raise reported_failure(body)
        if not isinstance(body.get("content"), list):
            raise ApiError(502, "The provider's reply has no content.")
        self._blocks = dict(enumerate(body["content"]))
        self._take_usage(body.get("usage"))
        self._finish(body.get("stop_reason"))

    def assemble(self) -> Message:
        blocks = self.blocks()
        reply = to_reply(blocks)
        return reply if self.complete else {"role": "assistant", "content": reply["content"] or ""}

    def blocks(self) -> list[Json]:
        """The reply's content so far."""
        conform({"content": list(self._blocks.values())}, _Whole, "reply from the provider", 502)
        blocks = dict(self._blocks)
        for (index, field), fragments in self._fragments.items():
            if index in blocks:
                blocks[index] = _filled(blocks[index], field, join(fragments))
        return list(blocks.values())

    def _take_delta(self, index: int, delta: Json, event_size: int) -> None:
        self.begun = True
        kind = delta.get("type", "")
        if field := _FRAGMENTED.get(kind):
            text = delta.get(field) or ""
            self._fragments[index, field].append(text if isinstance(text, str) else str(text))
            self.size += 1 + len(text)
            if index not in self._blocks and field == "text":  # Some servers announce no block.
                self._blocks[index] = {"type": "text", "text": ""}
            return
        self.size += event_size
        block = self._blocks.get(index, {})
        if kind == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta.get("citation")]
        else:  # A signature or a compaction, each of which comes whole.
            block.update((key, value) for key, value in delta.items() if key != "type")

    def _take_other(self, event: Event, event_size: int) -> None:
        match event.type:
            case "message_start":
                message = event.message or {}
                self._blocks.update(enumerate(message.get("content") or ()))
                self._take_usage(message.get("usage"))
            case "content_block_start":
                self.begun = True
                self.size += event_size
                self._blocks[event.index] = dict(event.content_block or {})
            case "content_block_stop" if event.incomplete:
                self._blocks.pop(event.index, None)
            case "message_delta":
                self._take_usage(event.usage)
                if reason := event.delta.get("stop_reason"):
                    self._finish(reason)
            case "message_stop":
                self.begun = self.complete = self.ended = True

    def _take_usage(self, usage: Any) -> None:
        if isinstance(usage, dict):
            self.reported_usage |= {name: value for name, value in usage.items() if value is not None}
        counts = [token_count(self.reported_usage.get(name)) for name in _PROMPT_TOKENS]
        output = token_count(self.reported_usage.get("output_tokens"))
        self.usage = Usage(prompt=sum(counts), cached=counts[-1], output=output)

    def _finish(self, reason: str | None) -> None:
        self.begun = self.complete = True
        self.cut_short = reason not in ("end_turn", "stop_sequence", None)
        self.was_filtered = reason == "refusal"


def _filled(block: Json, field: str, text: str) -> Json:
    if field != "partial_json":
        return block | {field: (block.get(field) or "") + text}
    return block | {"input": parse_input(text)} if text else block

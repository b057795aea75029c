"""A chat reply as a Messages reply.

Anthropic's blocks come one after another, while the calls of a chat stream may be interleaved. So a call's
arguments go out as they arrive only while its block is open, and later calls wait until they are complete.
"""

import secrets
from collections import deque
from typing import Any

from msgspec import Struct

from ...messages import calls_of, signature_of, text_of
from ...support import Json, dumps, loads
from ..chat.narrator import Narrated, Narrator
from ..decoding import join, token_count
from .events import PING, EventWriter, whole_message
from .outbound import MESSAGES_OUT
from .schema import OUR_SIGNATURE
from .writing import parse_input, thinking_of

_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}


class ChatToMessages(Narrated):
    """`model` is what the reply is to say if the provider names none."""

    format = MESSAGES_OUT

    def __init__(self, model: str) -> None:
        self._chat = _Listener(model)
        super().__init__(self._chat)

    def whole(self, body: bytes) -> bytes:
        chat = self._chat
        chat.read(body)
        reply = chat.reply()
        blocks = thinking_of(reply)
        if not blocks and (thought := reply.get("reasoning_content") or reply.get("reasoning")):
            blocks.append({"type": "thinking", "thinking": str(thought), "signature": OUR_SIGNATURE})
        if text := text_of(reply):
            blocks.append({"type": "text", "text": text})
        for call in calls_of(reply):
            name, arguments = signature_of(call)
            blocks.append(
                {"type": "tool_use", "id": call["id"], "name": name, "input": parse_input(arguments)}
            )
        return dumps(whole_message(chat.model, blocks, chat.stop_reason(), _usage(chat.reported_usage)))


class _Call(Struct):
    block: Json
    arguments: list[str] = []
    is_open: bool = False
    sent: int = 0  # How many fragments of the arguments have gone out.


class _Listener(Narrator):
    """Writes events for what it is told."""

    def __init__(self, model: str) -> None:
        super().__init__()
        self.model = model
        self._writer = EventWriter()
        self._events: list[bytes] = []
        self._has_announced = False
        self._has_refused = False
        self._known_calls: dict[int, _Call] = {}  # By the identity of the chat call.
        self._unfinished: deque[_Call] = deque()
        self._late_text: list[str] = []  # It came in the middle of a call.

    def take_events(self) -> bytes:
        events = b"".join(self._events)
        self._events.clear()
        if events and not self._has_announced:
            self._has_announced = True
            return self._writer.start(self.model) + events
        return events

    def stop_reason(self) -> str:
        if reason := _STOP_REASONS.get(self.finish_reason or ""):
            return reason
        if self._known_calls:
            return "tool_use"
        return "refusal" if self._has_refused else "end_turn"

    def end(self) -> None:
        while self._unfinished:
            self._send_call(self._unfinished.popleft())
        if (text := join(self._late_text)).strip():
            self._events.append(self._writer.text(text))
        self._events.append(self._writer.end(self.stop_reason(), _usage(self.reported_usage)))

    def on_start(self, model: str) -> None:
        self.model = model

    def on_text(self, text: str) -> None:
        if self._unfinished:
            self._late_text.append(text)
        else:
            self._events.append(self._writer.text(text))

    def on_reasoning(self, text: str) -> None:
        if not self._unfinished:
            self._events.append(self._writer.thinking(text))

    def on_thinking(self, fragments: list[Any]) -> None:
        """Claude's own blocks, behind a gateway. Their text has come as reasoning."""
        if self._unfinished:
            return
        for block in thinking_of({"thinking_blocks": fragments}):
            if "data" in block:
                self._events.append(self._writer.open(block))
            elif signature := block.get("signature"):
                self._events += self._writer.thinking(""), self._writer.close(signature)

    def on_field(self, name: str, value: Any) -> None:
        if name == "refusal":
            self._has_refused = True
            self.on_text(str(value))

    def on_call(self, call: Json, name: str, arguments: str) -> None:
        if id(call) not in self._known_calls:
            call["id"] = call.get("id") or f"toolu_{secrets.token_hex(12)}"
            block = {"type": "tool_use", "id": call["id"], "name": name, "input": {}}
            self._known_calls[id(call)] = _Call(block)
            self._unfinished.append(self._known_calls[id(call)])
        self._known_calls[id(call)].arguments.append(arguments)

        self._send_call(self._unfinished[0])
        while len(self._unfinished) > 1 and _is_complete(self._unfinished[0].arguments):
            self._unfinished.popleft()
            self._send_call(self._unfinished[0])
        if not self._events:
            self._events.append(PING)

    def _send_call(self, call: _Call) -> None:
        if not call.is_open:
            call.is_open = True
            self._events.append(self._writer.open(call.block))
        if text := "".join(call.arguments[call.sent :]):
            self._events.append(self._writer.add(text))
        call.sent = len(call.arguments)


def _is_complete(arguments: list[str]) -> bool:
    last = next((fragment for fragment in reversed(arguments) if fragment.strip()), "")
    if not last.rstrip().endswith("}"):
        return False
    try:
        loads("".join(arguments))
    except (ValueError, RecursionError):
        return False
    return True


def _usage(chat: Json) -> Json:
    """Anthropic counts cached tokens apart from the rest of the input."""
    details = chat.get("prompt_tokens_details")
    read = token_count(details.get("cached_tokens")) if isinstance(details, dict) else 0
    written = token_count(chat.get("cache_creation_input_tokens"))
    return {
        "input_tokens": max(0, token_count(chat.get("prompt_tokens")) - read - written),
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        "output_tokens": token_count(chat.get("completion_tokens")),
    }

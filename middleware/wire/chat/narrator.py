"""A chat decoder that also tells each part of the reply as it arrives, for translating it."""

from abc import abstractmethod
from typing import Any

from ...messages import Message, calls_of, signature_of, text_of
from ...support import Json, loads
from ..decoding import MAX_REPLY, reply_too_large
from ..formats import Translator, conform
from .decoder import ChatDecoder, _Chunk, _joined
from .schema import ChatMessage, spell_arguments


class Narrator(ChatDecoder):
    """Of the parts that arrive together, reasoning is told first, then words, then calls."""

    finish_reason: str | None = None

    def __init__(self) -> None:
        super().__init__()
        self.reported_usage: Json = {}
        self._has_started = False
        self._texts_told = 0
        self._touched: list[Json] = []  # The calls that the latest chunk added to.
        self._arguments_told: dict[int, int] = {}  # How many fragments, by the identity of the call.

    @abstractmethod
    def on_start(self, model: str) -> None:
        """The name that the provider gives its model, if it does."""

    @abstractmethod
    def on_reasoning(self, text: str) -> None: ...

    @abstractmethod
    def on_thinking(self, fragments: list[Any]) -> None:
        """More of `thinking_blocks`."""

    @abstractmethod
    def on_text(self, text: str) -> None: ...

    def on_whole_text(self, text: str) -> None:
        """The words of a reply that was not streamed."""
        self.on_text(text)

    @abstractmethod
    def on_field(self, name: str, value: Any) -> None:
        """Any field of the message, or a fragment of it, after the words that came with it."""

    @abstractmethod
    def on_call(self, call: Json, name: str, arguments: str) -> None:
        """More of a call's arguments. `call` is the same object each time."""

    @abstractmethod
    def end(self) -> None:
        """All of the reply has been told."""

    @abstractmethod
    def take_events(self) -> bytes:
        """Those that it has written since it was last asked."""

    def thinking_blocks(self) -> list[Any]:
        """Those so far."""
        return list(_joined(self._fields.get("thinking_blocks") or []))

    def take_whole(self, body: Json) -> None:
        super().take_whole(body)
        message = self._fields
        spell_arguments([message])
        conform(message, ChatMessage, "reply from the provider", 502)
        self.reported_usage = body.get("usage") or {}
        self._start(body)
        self._tell_whole(message)

    def _tell_whole(self, message: Message) -> None:
        self._tell_reasoning(message)
        if text := text_of({"content": message.get("content")}):
            self.on_whole_text(text)
        self._tell_fields(message)
        for call in calls_of(message):
            self.on_call(call, *signature_of(call))

    def _take(self, chunk: _Chunk, data: bytes) -> None:
        if chunk.choices and not self._has_started:
            self._start(loads(data))
        super()._take(chunk, data)
        self._tell_text()
        if chunk.usage:
            self.reported_usage = chunk.usage
        if self.size > MAX_REPLY:
            raise reply_too_large()

    def _take_fields(self, delta: Json, chunk_size: int) -> None:
        super()._take_fields(delta, chunk_size)
        self._tell_reasoning(delta)
        self._tell_text()
        self._tell_fields(delta)
        for call in self._touched:
            self._tell_call(call)
        self._touched.clear()

    def _call_for(self, index: Any, fragment: Json) -> Json:
        call = super()._call_for(index, fragment)
        self._touched.append(call)
        return call

    def _finish(self, reason: str | None) -> None:
        super()._finish(reason)
        self.finish_reason = reason

    def _start(self, envelope: Json) -> None:
        self._has_started = True
        if (model := envelope.get("model")) and isinstance(model, str):
            self.on_start(model)

    def _tell_reasoning(self, fields: Json) -> None:
        text = fields.get("reasoning_content") or fields.get("reasoning")
        if text and isinstance(text, str):
            self.on_reasoning(text)
        if blocks := fields.get("thinking_blocks"):
            self.on_thinking(blocks)

    def _tell_text(self) -> None:
        if self._texts_told < len(self._text):
            self._texts_told += 1
            if text := self._text[-1]:
                self.on_text(text)

    def _tell_fields(self, fields: Json) -> None:
        for name, value in fields.items():
            if value:
                self.on_field(name, value)

    def _tell_call(self, call: Json) -> None:
        """A call is told only once it has its name."""
        function = call.get("function", {})
        if name := function.get("name"):
            fragments = function.get("arguments", [])
            told = self._arguments_told.get(id(call), 0)
            self._arguments_told[id(call)] = len(fragments)
            self.on_call(call, name, "".join(fragments[told:]))


class Narrated(Translator):
    """A translator from chat, whose stream a narrator writes.

    The end waits for the provider's own, since the usage comes after the finish reason.
    """

    def __init__(self, narrator: Narrator) -> None:
        self.original = self._narrator = narrator
        self._has_ended = False

    def feed(self, data: bytes) -> bytes:
        if self._has_ended:
            return b""
        self._narrator.feed(data)
        return self.flush() if self._narrator.ended else self._narrator.take_events()

    def flush(self) -> bytes:
        if self._narrator.complete and not self._has_ended:
            self._has_ended = True
            self._narrator.end()
        return self._narrator.take_events()

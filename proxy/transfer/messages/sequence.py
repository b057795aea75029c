"""Puts imported messages together in the order and with the links that a chat prompt needs."""

from collections.abc import Callable

from middleware.messages import MODEL, Message, calls_of, is_text, media_of, signature_of
from middleware.support import Json

# A model wrote these replies, so a client may regenerate them. It is none of ours, so it has no name.
_ELSEWHERE = "#imported"


class MessageSequence:
    """Takes a conversation's messages one at a time, and passes each on with its time once it is whole."""

    def __init__(self, emit: Callable[[Message, int], None]) -> None:
        self.time = 0  # Of the messages that come next, in seconds. 0 if it is not known.
        self._emit = emit
        self._count = 0
        self._reply: Message | None = None  # The last message, if it is a reply. It may yet gain pieces.
        self._reply_time = 0
        self._awaits_text = False  # That reply has only pieces so far.
        self._unanswered: list[Json] = []  # Calls of the latest reply.
        self._held_media: list[Json] = []  # From results, until the last of their round.

    def add(self, message: Message) -> None:
        if message["role"] == "tool":
            self._add_result(message)
            return
        self._release_media()
        if message["role"] == "assistant":
            self._add_reply(message)
        else:
            self._append(message)

    def add_piece(self, piece: Message) -> None:
        """A call or some reasoning, which belongs to the reply before it, if there is one."""
        reply = self._reply
        if reply is None:
            self.add(piece)
            self._awaits_text = True
            return
        if calls := calls_of(piece):
            reply["tool_calls"] = calls_of(reply) + calls
            self._unanswered += calls
        if thought := piece.get("reasoning_content"):
            reply["reasoning_content"] = f"{reply.get('reasoning_content') or ''}\n{thought}".lstrip()

    def call_answered_by(self, result: Message) -> Json | None:
        """By its id. Without one, the first call of the tool that it names, or of any."""
        call_id = result.get("tool_call_id")
        tool = result.get("tool_name") or result.get("name")
        for call in self._unanswered:
            if call_id:
                if call["id"] == call_id:
                    return call
            elif tool in (None, signature_of(call)[0]):
                return call
        return None

    def finish(self) -> None:
        self._release_media()
        self._release_reply()

    def _add_reply(self, reply: Message) -> None:
        # Ollama gives its calls no ids.
        for number, call in enumerate(calls_of(reply)):
            call["id"] = call.get("id") or f"call_{self._count}_{number}"
        if self._reply and self._awaits_text and not calls_of(reply):
            reply = self._reply | {key: value for key, value in reply.items() if value}
        else:
            self._release_reply()
            self._count += 1
        self._reply, self._reply_time, self._awaits_text = reply, self.time, False
        self._unanswered = list(calls_of(reply))

    def _add_result(self, result: Message) -> None:
        if call := self.call_answered_by(result):
            self._unanswered.remove(call)
            result["tool_call_id"] = call["id"]
        # Most providers take only text from a tool, so its pictures follow as a user's message.
        if media := media_of(result):
            self._held_media += media
            result["content"] = [part for part in result["content"] if is_text(part)] or "[Attached below]"
        self._append(result)

    def _append(self, message: Message) -> None:
        self._release_reply()
        self._count += 1
        if message["role"] == "user":
            self._unanswered = []
        self._emit(message, self.time)

    def _release_reply(self) -> None:
        if self._reply:
            self._emit(self._reply | {MODEL: _ELSEWHERE}, self._reply_time)
            self._reply = None

    def _release_media(self) -> None:
        if self._held_media:
            self._append({"role": "user", "content": self._held_media})
            self._held_media = []

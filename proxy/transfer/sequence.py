"""Puts imported messages together in the order and with the links that a chat prompt needs."""

from middleware.messages import Message, calls_of, is_text, media_of, signature_of
from middleware.support import Json


class MessageSequence:
    """Takes a file's messages one at a time. `finish` gives the conversation."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._unanswered: list[Json] = []  # Calls of the latest reply.
        self._awaiting_text: Message | None = None  # A reply that Responses items have begun.
        self._held_media: list[Json] = []  # From results, until the last of their round.

    def add(self, message: Message) -> None:
        if message["role"] == "tool":
            self._add_result(message)
            return
        self._release_media()
        if message["role"] == "assistant":
            self._add_reply(message)
        else:
            self._messages.append(message)

    def add_piece(self, piece: Message) -> None:
        """A Responses call or reasoning item, which belongs to the reply before it, if there is one."""
        reply = self._last_reply()
        if reply is None:
            self.add(piece)
            self._awaiting_text = piece
            return
        if calls := calls_of(piece):
            reply["tool_calls"] = calls_of(reply) + calls
            self._unanswered += calls
        if thought := piece.get("reasoning_content"):
            reply["reasoning_content"] = f"{reply.get('reasoning_content') or ''}\n{thought}".lstrip()

    def finish(self) -> list[Message]:
        self._release_media()
        return self._messages

    def _add_reply(self, reply: Message) -> None:
        # Ollama gives its calls no ids.
        for number, call in enumerate(calls_of(reply)):
            call["id"] = call.get("id") or f"call_{len(self._messages)}_{number}"
        begun, self._awaiting_text = self._awaiting_text, None
        if begun and begun is self._last_reply() and not calls_of(reply):
            reply = self._messages.pop() | {key: value for key, value in reply.items() if value}
        self._unanswered = list(calls_of(reply))
        self._messages.append(reply)

    def _add_result(self, result: Message) -> None:
        if call := self._call_answered_by(result):
            self._unanswered.remove(call)
            result["tool_call_id"] = call["id"]
        # Most providers take only text from a tool, so its pictures follow as a user's message.
        if media := media_of(result):
            self._held_media += media
            result["content"] = [part for part in result["content"] if is_text(part)] or "[Attached below]"
        self._messages.append(result)

    def _call_answered_by(self, result: Message) -> Json | None:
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

    def _release_media(self) -> None:
        if self._held_media:
            self._messages.append({"role": "user", "content": self._held_media})
            self._held_media = []

    def _last_reply(self) -> Message | None:
        if self._messages and self._messages[-1]["role"] == "assistant":
            return self._messages[-1]
        return None

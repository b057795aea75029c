"""Messages, as a client speaks it to us."""

from collections.abc import Iterator, Mapping

from ...errors import ApiError
from ...messages import Message
from ...support import Json
from .. import sse
from ..formats import Inbound, Outbound, Translator, check_count, conform, refuse_in_conversation, shared_key
from .chat_reply import ChatToMessages
from .chat_request import chat_fields
from .errors import error_body
from .events import EventWriter, whole_message
from .outbound import MESSAGES_OUT
from .reading import read_request
from .schema import MessagesRequest


class MessagesIn(Inbound):
    path = MESSAGES_OUT.path
    outbound: Outbound = MESSAGES_OUT
    headers_for_provider = (b"anthropic-beta", b"anthropic-version")

    def check(self, body: Json) -> None:
        check_count(body.get("messages"))
        conform(body, MessagesRequest)

    def check_in_conversation(self, body: Json) -> None:
        refuse_in_conversation(body, "thread", "compaction")

    def read(self, body: Json, items: Mapping[str, Json], isolate_as: str | None = None) -> list[Message]:
        return read_request(body)

    def isolate(self, body: Json, tenant: str, has_memory: bool) -> Json:
        if _names(body.get("container"), "id"):
            raise shared_key("A container's id")
        if _names(body.get("thread"), "previous_message_id"):
            raise shared_key("A thread that the provider keeps")
        return body

    def write_reply(self, text: str, model: str) -> tuple[Json, Iterator[bytes]]:
        writer = EventWriter()
        events = [writer.start(model), *map(writer.text, text.splitlines(keepends=True))]
        events.append(writer.end("end_turn", {}))
        return whole_message(model, [{"type": "text", "text": text}], "end_turn", {}), iter(events)

    def from_chat(self, body: Json) -> Json:
        messages = body["messages"]
        system = [message for message in messages if message["role"] == "system"]
        said = [message for message in messages if message["role"] != "system"]
        limit = body.get("max_completion_tokens") or body.get("max_tokens")
        fields = {"model": body["model"], "messages": self.outbound.write(said)}
        if limit:
            fields["max_tokens"] = limit
        return self.outbound.place_system(fields, system)[0]

    def chat_fields(self, body: Json) -> Json:
        return chat_fields(body)

    def chat_translator(self, body: Json) -> Translator:
        return ChatToMessages(body.get("model", ""))

    def error_body(self, error: ApiError) -> Json:
        return error_body(error)

    def error_event(self, error: ApiError) -> bytes:
        return sse.event(error_body(error), "error")


def _names(setting: object, id_field: str) -> bool:
    """Whether a setting refers to something that the provider has kept."""
    return bool(setting.get(id_field) if isinstance(setting, dict) else setting)


MESSAGES_IN = MessagesIn()

"""The Chat Completions dialect."""

from collections.abc import Mapping

from ...errors import ApiError
from ...messages import SYSTEM_ROLES, Message, is_public, public
from ...support.json import Json
from .. import sse
from ..dialect import Dialect, check_count, conform
from .reply import ChatAssembler
from .schema import ChatRequest


class Chat(Dialect):
    name = "chat"
    path = "/chat/completions"
    field = "messages"
    assembler = ChatAssembler

    def check(self, body: Json) -> None:
        check_count(body.get("messages"))
        conform(body, ChatRequest)

    def read(self, body: Json, items: Mapping[str, Json]) -> list[Message]:
        messages: list[Message] = body["messages"]
        return messages if is_public(messages) else [public(message) for message in messages]

    def write(self, messages: list[Message]) -> list[Json]:
        return [public(message) for message in messages]

    def request(self, body: Json, system: list[Message]) -> tuple[Json, list[Json]]:
        return body, self.write(system)

    def with_system(self, body: Json, text: str) -> Json:
        if body["messages"][0]["role"] in SYSTEM_ROLES:
            return body
        return {**body, "messages": [{"role": "system", "content": text}, *body["messages"]]}

    def error_event(self, error: ApiError) -> bytes:
        return sse.event({"error": error.error})


CHAT = Chat()

"""The Responses dialect."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, ValidationError

from ...errors import ApiError
from ...messages import ITEMS, RESPONSE, SYSTEM_ROLES, Message
from ...support.json import Json, loader, loads
from .. import sse
from ..dialect import Assembler, Dialect, check_count, conform, join
from .items import Item, kind_of, to_items, to_messages, to_reply


class _Conversation(Struct):
    id: str


class _Request(Struct):
    input: str | list[Item] | None = None
    model: str = ""
    instructions: str | None = None
    stream: bool | None = None
    tools: list[Json] | None = None
    reasoning: Json | None = None
    text: Json | None = None
    max_output_tokens: int | None = None
    previous_response_id: str | None = None
    conversation: str | _Conversation | None = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: Json | None = None
    error: Any = None


_load_event = loader(_Event)


class ResponsesAssembler(Assembler):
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
        if event.type in ("response.output_text.delta", "response.refusal.delta"):
            self._text.append(str(event.delta or ""))
        elif event.type == "error" or event.error:
            raise ApiError.reported(loads(data))
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif event.type in ("response.completed", "response.incomplete", "response.failed"):
            self.whole({**(event.response or {}), "status": event.type.removeprefix("response.")})
        elif event.response:
            self._id = event.response.get("id")

    def whole(self, body: Json) -> None:
        if body.get("status") == "failed" or body.get("error"):
            raise ApiError.reported(body.get("error"))
        self.complete, self.usage = True, body.get("usage")
        self._id = self._id or body.get("id")
        self._items = body.get("output") or self._items

    def reply(self) -> Message:
        if self.complete and self._items:
            conform(self._items, list[Item], "reply from the provider", 502)
            reply = to_reply(self._items)
        else:
            reply = {"role": "assistant", "content": join(self._text)}
        return reply | {RESPONSE: self._id} if isinstance(self._id, str) else reply


class Responses(Dialect):
    name = "responses"
    path = "/responses"
    field = "input"
    assembler = ResponsesAssembler

    def check(self, body: Json) -> None:
        check_count(body.get("input"))
        conform(body, _Request)

    def conversation(self, body: Json) -> str | None:
        named = body.get("conversation")
        return str(named["id"]) if isinstance(named, dict) else named

    def previous(self, body: Json) -> str | None:
        return body.get("previous_response_id")

    def references(self, body: Json) -> set[str]:
        return {item.get("id") or "" for item in input_items(body) if kind_of(item) == "item_reference"}

    def read(self, body: Json, items: Mapping[str, Json]) -> list[Message]:
        for name in ("background", "context_management"):
            if body.get(name):
                raise ApiError(400, f"`{name}` cannot be used in a conversation with memory.", "unsupported")
        sent = (
            items[item["id"]] if kind_of(item) == "item_reference" else item for item in input_items(body)
        )
        system = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
        return system + to_messages(detach(list(sent)))

    def write(self, messages: list[Message]) -> list[Json]:
        return [item for message in messages for item in to_items(message)]

    def request(self, body: Json, system: list[Message]) -> tuple[Json, list[Json]]:
        fields = {
            key: value for key, value in body.items() if key not in ("conversation", "previous_response_id")
        }
        if system and ITEMS not in system[0] and isinstance(system[0].get("content"), str):
            fields["instructions"], system = system[0]["content"], system[1:]
        return fields, self.write(system)

    def with_system(self, body: Json, text: str) -> Json:
        own = body.get("instructions") or any(
            item.get("role") in SYSTEM_ROLES for item in input_items(body)[:1]
        )
        return body if own else {**body, "instructions": text}

    def error_event(self, error: ApiError) -> bytes:
        # The protocol has the fields at the top; the SDKs raise only for an `error` object.
        return sse.event(
            {**error.error, "type": "error", "sequence_number": 0, "error": error.error}, "error"
        )


def input_items(body: Json) -> list[Json]:
    sent = body.get("input") or []
    return [{"role": "user", "content": sent}] if isinstance(sent, str) else sent


def detach(items: list[Json]) -> list[Json]:
    """Items that stand on their own. A provider would look an id up, in an account that others may share."""
    detached = []
    for item in items:
        if "id" not in item or (kind_of(item) == "reasoning" and item.get("encrypted_content")):
            detached.append(item)
        elif kind_of(item) != "reasoning" or item.get("content"):
            detached.append({key: value for key, value in item.items() if key != "id"})
    return detached


RESPONSES = Responses()

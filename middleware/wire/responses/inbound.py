"""Responses, as a client speaks it to us."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from msgspec import Struct, ValidationError

from ...errors import ApiError
from ...messages import ITEMS, SYSTEM_ROLES, WIRE, Message
from ...support import Json, dumps, loader, loads
from .. import sse
from ..formats import Inbound, Translator, check_count, conform, refuse_in_conversation, shared_key
from .chat_messages import chat_messages
from .chat_settings import chat_settings
from .drafts import Words
from .from_chat import FromChat
from .ids import detach, needs_lookup, with_stand_ins
from .items import Item, by_message, input_items, kind_of, to_items, to_message
from .outbound import RESPONSES_OUT
from .writer import ResponseWriter, error_event, usage_of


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


class _Named(Struct):
    conversation: Any = None


_load_named = loader(_Named)


class ResponsesIn(Inbound):
    path = RESPONSES_OUT.path
    outbound = RESPONSES_OUT

    def check(self, body: Json) -> None:
        check_count(body.get("input"))
        conform(body, _Request)

    def read(self, body: Json, items: Mapping[str, Json], isolate_as: str | None = None) -> list[Message]:
        messages: list[Message] = []
        if body.get("instructions"):
            messages.append({"role": "system", "content": body["instructions"]})
        sent = input_items(body)
        if bare := _from_bare_words(sent):
            return messages + bare
        if isolate_as is not None:
            sent = with_stand_ins(sent, isolate_as)
        if items:
            sent = [items[item["id"]] if _is_reference(item) else item for item in sent]
        for written in by_message(sent):
            if "id" in chain.from_iterable(written):
                message = to_message(detach(written))
                was_referenced = any(item.get("id") in items for item in written)
                may_go_as_written = not was_referenced and isolate_as is None
            else:
                message = to_message(written)
                may_go_as_written = True
            if may_go_as_written and (message["role"] == "assistant" or to_items(message) != written):
                message[WIRE] = written
            messages.append(message)
        return messages

    def check_in_conversation(self, body: Json) -> None:
        refuse_in_conversation(body, "background", "context_management")

    def may_name_conversation(self, data: bytes | None = None) -> bool:
        if data is None:
            return True
        try:
            return b'"conversation"' in data and _load_named(data).conversation is not None
        except (ValueError, RecursionError, ValidationError):
            return False

    def conversation(self, body: Json) -> str | None:
        named = body.get("conversation")
        return str(named["id"]) if isinstance(named, dict) else named

    def previous(self, body: Json) -> str | None:
        return body.get("previous_response_id")

    def references(self, body: Json) -> set[str]:
        return {item.get("id") or "" for item in input_items(body) if kind_of(item) == "item_reference"}

    def isolate(self, body: Json, tenant: str, has_memory: bool) -> Json:
        if any(map(_names_container, body.get("tools") or ())):
            raise shared_key("A container's id")
        if body.get("background") and not body.get("stream"):  # Its result could not be fetched.
            raise shared_key("`background` without `stream`")
        if has_memory:  # Then `read` resolves ids in our own store.
            return body
        if self.previous(body):
            raise shared_key("`previous_response_id` without a conversation")
        if not isinstance(body.get("input"), list):
            return body
        if any(_is_reference(item) or needs_lookup(item) for item in body["input"]):
            raise shared_key("A reference to an item without a conversation")
        return body | {"input": detach(with_stand_ins(body["input"], tenant))}

    def echoed_fields(self, body: Json) -> Json:
        fields: Json = {}
        if (conversation := self.conversation(body)) is not None:
            fields["conversation"] = {"id": conversation}
        if previous := self.previous(body):
            fields["previous_response_id"] = previous
        return fields

    def own_system_fields(self, body: Json) -> Json:
        return {"instructions": body.get("instructions")}

    def echo_in_body(self, fields: Json, reply: bytes) -> bytes:
        return dumps(loads(reply) | fields)

    def echo_in_events(self, fields: Json, block: bytes) -> bytes:
        if b'"response"' not in block:
            return block
        pieces = []
        start = 0
        for end, data in sse.events(block):
            event = loads(data) if data.startswith(b"{") and b'"response"' in data else {}
            if isinstance(event.get("response"), dict):
                event["response"] |= fields
                pieces.append(sse.event(event, event.get("type")))
            else:
                pieces.append(block[start:end])
            start = end
        return b"".join([*pieces, block[start:]])

    def write_reply(self, text: str, model: str) -> tuple[Json, Iterator[bytes]]:
        writer = ResponseWriter({"model": model}, is_streamed=True)
        words = Words()
        writer.open(words)
        writer.write(words, text)
        writer.finish(usage_of({}))
        return writer.response, iter([writer.take()])

    def chat_fields(self, body: Json) -> Json:
        return chat_settings(body)

    def chat_messages(self, message: Message) -> list[Message]:
        return chat_messages(message)

    def chat_translator(self, body: Json) -> Translator:
        return FromChat(body)

    def error_event(self, error: ApiError) -> bytes:
        return error_event(error)


def _from_bare_words(items: list[Json]) -> list[Message] | None:
    """The quick way, for a chat whose items are each a role and a text. None for any other."""
    messages = []
    previous_role = None
    for item in items:
        role, content = item.get("role"), item.get("content")
        if len(item) > 2 or not content or not isinstance(content, str):
            return None
        if role == "user":
            messages.append(item)
        elif role == "assistant" and previous_role != "assistant":
            written = [item]
            messages.append({"role": role, "content": content, ITEMS: written, WIRE: written})
        elif role in SYSTEM_ROLES:
            messages.append(to_message([item]))
        else:
            return None
        previous_role = role
    return messages


def _is_reference(item: Json) -> bool:
    return kind_of(item) == "item_reference"


def _names_container(tool: Json) -> bool:
    environment = tool.get("environment")
    if isinstance(environment, dict) and "container_id" in environment:
        return True
    return isinstance(tool.get("container"), str)


RESPONSES_IN = ResponsesIn()

"""Responses, as we speak it to a provider."""

from ...messages import ITEMS, SYSTEM_ROLES, Message
from ...support import Json, word_set
from ..blocks import without_blocks
from ..caching import BREAKPOINTS
from ..decoding import Decoder
from ..formats import COMMON_FIELDS, Outbound
from .decoder import ResponsesDecoder
from .items import input_items, to_items

_RESOLVED_HERE = ("conversation", "previous_response_id")


class ResponsesOut(Outbound):
    path = "/responses"
    messages_field = "input"
    carries_items = True
    cache_marks = BREAKPOINTS._replace(text_type="input_text")
    fields = COMMON_FIELDS | word_set("""input background context_management include instructions
        max_output_tokens max_tool_calls previous_response_id prompt reasoning text truncation""")

    def decoder(self) -> Decoder:
        return ResponsesDecoder()

    def write(self, messages: list[Message]) -> list[Json]:
        return [item for message in without_blocks(messages) for item in to_items(message)]

    def place_system(self, body: Json, system: list[Message]) -> tuple[Json, list[Json]]:
        fields = {name: value for name, value in body.items() if name not in _RESOLVED_HERE}
        if not system:
            return fields, []
        if _fits_instructions(system[0]):
            return fields | {"instructions": system[0]["content"]}, self.write(system[1:])
        return fields, self.write(system)

    def with_system(self, body: Json, text: str) -> Json:
        items = input_items(body)
        starts_with_system = bool(items) and items[0].get("role") in SYSTEM_ROLES
        if body.get("instructions") or starts_with_system:
            return body
        return {**body, "instructions": text}

    def with_defaults(self, body: Json, defaults: Json, chat_settings: Json) -> Json:
        translated: Json = {}
        if limit := chat_settings.get("max_completion_tokens") or chat_settings.get("max_tokens"):
            translated["max_output_tokens"] = limit
        if effort := chat_settings.get("reasoning_effort"):
            translated["reasoning"] = {"effort": effort}
        return translated | defaults | body


def _fits_instructions(message: Message) -> bool:
    return ITEMS not in message and isinstance(message.get("content"), str)


RESPONSES_OUT = ResponsesOut()

"""Chat Completions, as we speak it to a provider."""

from ...messages import SYSTEM_ROLES, Message, public
from ...support import Json, word_set
from ..blocks import without_blocks
from ..caching import BREAKPOINTS
from ..decoding import Decoder
from ..formats import COMMON_FIELDS, Outbound
from .decoder import ChatDecoder

_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")  # Two names for one setting.


class ChatOut(Outbound):
    path = "/chat/completions"
    messages_field = "messages"
    cache_marks = BREAKPOINTS
    fields = COMMON_FIELDS | word_set("""messages audio frequency_penalty function_call functions logit_bias
        logprobs max_completion_tokens max_tokens modalities n prediction presence_penalty reasoning_effort
        response_format seed stop verbosity web_search_options""")

    def decoder(self) -> Decoder:
        return ChatDecoder()

    def write(self, messages: list[Message]) -> list[Json]:
        return [public(message) for message in without_blocks(messages)]

    def place_system(self, body: Json, system: list[Message]) -> tuple[Json, list[Json]]:
        return body, self.write(system) if system else []

    def with_system(self, body: Json, text: str) -> Json:
        if body["messages"][0]["role"] in SYSTEM_ROLES:
            return body
        return {**body, "messages": [{"role": "system", "content": text}, *body["messages"]]}

    def with_defaults(self, body: Json, defaults: Json, chat_settings: Json) -> Json:
        if any(map(body.get, _OUTPUT_LIMITS)):
            defaults = {name: value for name, value in defaults.items() if name not in _OUTPUT_LIMITS}
        return defaults | body


CHAT_OUT = ChatOut()

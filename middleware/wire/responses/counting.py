"""OpenAI's `input_tokens`. It gets the prompt that Responses would, and stores nothing."""

from ...support import Json, word_set
from ..formats import Decoder, Unread
from .inbound import ResponsesIn
from .outbound import ResponsesOut


class InputTokensOut(ResponsesOut):
    path = "/responses/input_tokens"
    only_counts = True
    fields = ResponsesOut.fields | word_set("access_programs personality")

    def decoder(self) -> Decoder:
        return Unread()

    def with_defaults(self, body: Json, defaults: Json, chat_settings: Json) -> Json:
        return body  # It refuses the settings for a reply.


INPUT_TOKENS_OUT = InputTokensOut()


class InputTokensIn(ResponsesIn):
    path = INPUT_TOKENS_OUT.path
    outbound = INPUT_TOKENS_OUT

    def echoed_fields(self, body: Json) -> Json:
        return {}

    def write_count(self, tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}


INPUT_TOKENS_IN = InputTokensIn()

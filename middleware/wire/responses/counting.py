"""OpenAI's `input_tokens`. It gets the prompt that Responses would, and stores nothing."""

from ...support import Json, word_set
from ..formats import Counting
from .inbound import ResponsesIn
from .outbound import ResponsesOut


class InputTokensOut(Counting, ResponsesOut):
    path = "/responses/input_tokens"
    fields = ResponsesOut.fields | word_set("access_programs personality")


INPUT_TOKENS_OUT = InputTokensOut()


class InputTokensIn(ResponsesIn):
    path = INPUT_TOKENS_OUT.path
    outbound = INPUT_TOKENS_OUT

    def echoed_fields(self, body: Json) -> Json:
        return {}

    def write_count(self, tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}


INPUT_TOKENS_IN = InputTokensIn()

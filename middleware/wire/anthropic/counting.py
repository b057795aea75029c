"""Anthropic's `count_tokens`. It gets the prompt that Messages would, and stores nothing."""

from ...support import Json
from ..formats import Decoder, Unread
from .inbound import MessagesIn
from .outbound import MessagesOut


class CountOut(MessagesOut):
    path = "/messages/count_tokens"
    only_counts = True

    def decoder(self) -> Decoder:
        return Unread()

    def with_defaults(self, body: Json, defaults: Json, chat_settings: Json) -> Json:
        return body  # It refuses the settings for a reply.


COUNT_OUT = CountOut()


class CountIn(MessagesIn):
    path = COUNT_OUT.path
    outbound = COUNT_OUT

    def write_count(self, tokens: int) -> Json:
        return {"input_tokens": tokens}


COUNT_IN = CountIn()

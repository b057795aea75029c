"""Anthropic's `count_tokens`. It gets the prompt that Messages would, and stores nothing."""

from ...support import Json
from ..formats import Counting
from .inbound import MessagesIn
from .outbound import MessagesOut


class CountOut(Counting, MessagesOut):
    path = "/messages/count_tokens"


COUNT_OUT = CountOut()


class CountIn(MessagesIn):
    path = COUNT_OUT.path
    outbound = COUNT_OUT

    def write_count(self, tokens: int) -> Json:
        return {"input_tokens": tokens}


COUNT_IN = CountIn()

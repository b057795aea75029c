"""OpenAI's Embeddings API, which has no memory and only passes through."""

from typing import Any

from msgspec import Struct

from ..support import Json, word_set
from .decoding import Decoder, Unread
from .formats import Inbound, Outbound, conform


class _Request(Struct):
    input: str | list[Any]
    model: str = ""


class EmbeddingsOut(Outbound):
    path = "/embeddings"
    fields = word_set("model input dimensions encoding_format user")
    max_reply = 256 << 20  # 2,048 vectors of 4,096 numbers, as text.

    def decoder(self) -> Decoder:
        return Unread()


EMBEDDINGS_OUT = EmbeddingsOut()


class EmbeddingsIn(Inbound):
    path = EMBEDDINGS_OUT.path
    outbound = EMBEDDINGS_OUT
    has_messages = False

    def check(self, body: Json) -> None:
        conform(body, _Request)


EMBEDDINGS_IN = EmbeddingsIn()

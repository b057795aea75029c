"""OpenAI's Embeddings API, which has no memory and only passes through."""

from typing import Any

from msgspec import Struct

from ..errors import ApiError
from ..messages import Message
from ..support import Json
from .formats import Decoder, Inbound, Outbound, conform, names


class _Request(Struct):
    input: str | list[Any]
    model: str = ""


class _Unread(Decoder):
    """Vectors are large, and nothing in them concerns us."""

    def read(self, body: bytes) -> None:
        self.take_whole({})

    def take_whole(self, body: Json) -> None:
        self.complete = True

    def may_end(self, block: bytes) -> bool:
        return True

    def feed(self, data: bytes) -> None:
        raise ApiError(502, "The provider sent embeddings as a stream.")

    def reply(self) -> Message:
        return {"role": "assistant", "content": None}


class EmbeddingsOut(Outbound):
    path = "/embeddings"
    fields = names("model input dimensions encoding_format user")
    max_reply = 256 << 20  # 2,048 vectors of 4,096 numbers, as text.

    def decoder(self) -> Decoder:
        return _Unread()


EMBEDDINGS_OUT = EmbeddingsOut()


class EmbeddingsIn(Inbound):
    path = EMBEDDINGS_OUT.path
    outbound = EMBEDDINGS_OUT
    has_messages = False

    def check(self, body: Json) -> None:
        conform(body, _Request)


EMBEDDINGS_IN = EmbeddingsIn()

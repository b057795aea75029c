"""Embeddings take the same routes, keys and fallbacks as a chat request that has no conversation."""

from typing import Any

from msgspec import Struct

from middleware.support.json import Json
from middleware.wire.chat import Chat
from middleware.wire.chat.reply import ChatAssembler
from middleware.wire.dialect import conform


class _Request(Struct):
    input: str | list[Any]
    model: str = ""


class _Unread(ChatAssembler):
    def read(self, body: bytes) -> None:
        """Vectors are large, and nothing in them concerns us."""


class Embeddings(Chat):
    name = "embeddings"
    path = "/embeddings"
    assembler = _Unread

    def check(self, body: Json) -> None:
        conform(body, _Request)

    def with_system(self, body: Json, text: str) -> Json:
        return body


EMBEDDINGS = Embeddings()

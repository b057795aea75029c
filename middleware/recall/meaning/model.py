"""An embedding model, and how we know that it is still the same one.

Vectors of two models cannot be compared, and a name proves little: a local server answers to any. So every
call also embeds one fixed sentence, the probe. Its vector stands for the model.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import numpy as np
from msgspec import Struct, ValidationError

from ...errors import ApiError
from ...support import Json, loader
from .vectors import Vectors, compact

PROBE = "A sentence to know the model by."

_SECONDS = 120
_DRIFT = 0.1  # The part of its length by which the probe's vector may vary from call to call.


class Embedder(NamedTuple):
    """`ask` sends a request of the Embeddings API. It returns the reply's body, or raises ApiError."""

    name: str
    ask: Callable[[Json], Awaitable[bytes]]


class Signature(Struct, frozen=True):
    """What tells one model from another."""

    name: str  # As its server gives it.
    probe: bytes

    def matches(self, other: "Signature") -> bool:
        if self.name != other.name or len(self.probe) != len(other.probe):
            return False
        ours, theirs = (np.frombuffer(each.probe, np.int8).astype(float) for each in (self, other))
        return bool(np.linalg.norm(ours - theirs) <= _DRIFT * np.linalg.norm(ours))


class _Embedding(Struct):
    embedding: list[float]
    index: int = 0


class _Reply(Struct):
    data: list[_Embedding]
    model: str | None = None


_read_reply = loader(_Reply)


async def embed(embedder: Embedder, texts: list[str]) -> tuple[Signature, Vectors]:
    """Raises ApiError."""
    try:
        async with asyncio.timeout(_SECONDS):
            body = await embedder.ask({"model": embedder.name, "input": [*texts, PROBE]})
    except TimeoutError:
        raise ApiError(504, "The embedding model was too slow.", "upstream_timeout") from None
    try:
        reply = _read_reply(body)
        vectors = compact([row.embedding for row in sorted(reply.data, key=lambda row: row.index)])
    except (ValueError, ValidationError):
        raise ApiError(502, "The reply does not hold vectors of one length.", "invalid_embeddings") from None
    if len(vectors) != len(texts) + 1:
        raise ApiError(502, "The reply does not hold a vector for each text.", "invalid_embeddings")
    return Signature((reply.model or "")[:256], vectors[-1].tobytes()), vectors[:-1]

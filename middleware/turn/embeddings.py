"""Embeddings for recall, from any upstream."""

from ..prompt import PassThrough
from ..support import Json
from ..wire import EMBEDDINGS_IN
from .request import RouteMemory, TurnRequest
from .upstream import Upstream


async def ask_for_embeddings(upstream: Upstream, route: RouteMemory, body: Json) -> bytes:
    """The reply to an Embeddings request of our own."""
    request = TurnRequest(api=EMBEDDINGS_IN, body=body, route=route)
    async with upstream.open(request, PassThrough(), _ignore) as reply:
        return reply.body


async def _ignore(comments: bytes) -> None:
    pass

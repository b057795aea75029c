"""Whoever answers a request: a route's providers in the gateway, or the wrapped app when embedded."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from ..errors import ApiError
from ..messages import spoken_text
from ..prompt import PassThrough, Prompt
from ..summaries import Answer
from ..support import Json
from ..wire import CHAT_IN, EMBEDDINGS_IN, Inbound, KeepAlive, Reply
from .request import RouteMemory, TurnRequest


class Upstream(Protocol):
    def open(
        self, request: TurnRequest, prompt: Prompt, keep_alive: KeepAlive
    ) -> AbstractAsyncContextManager[Reply]:
        """A reply that has `begun`. Failures are raised as ApiError. Leaving the context ends the call."""


async def ask_model(upstream: Upstream, route: RouteMemory, body: Json, api: Inbound = CHAT_IN) -> Answer:
    """The answer to a request of our own, without any thought that came before it."""
    request = TurnRequest(api=api, body=body, route=route)
    async with upstream.open(request, PassThrough(), _ignore) as reply:
        decoder = reply.format.decoder()
        decoder.read(reply.body)
    message = decoder.reply()
    if message.get("refusal"):
        raise ApiError(502, f"The model refused: {message['refusal']}", "refused")
    if decoder.was_filtered:
        raise ApiError(502, "The provider's content filter stopped the answer.", "refused")
    # Some chat templates open the <think> block themselves, so that the reply has only its end.
    _, end_of_thought, text = spoken_text(message).rpartition("</think>")
    return Answer(
        text.strip(), decoder.cut_short, follows_untagged_thought=bool(end_of_thought), usage=decoder.usage
    )


async def ask_for_embeddings(upstream: Upstream, route: RouteMemory, body: Json) -> bytes:
    """The reply to an Embeddings request of our own."""
    request = TurnRequest(api=EMBEDDINGS_IN, body=body, route=route)
    async with upstream.open(request, PassThrough(), _ignore) as reply:
        return reply.body


async def _ignore(comments: bytes) -> None:
    pass

"""Whoever answers a request: a route's providers in the gateway, or the wrapped app when embedded."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from ..errors import ApiError
from ..messages import text_of
from ..prompt import PassThrough, Prompt
from ..support import Json
from ..wire import CHAT_IN, KeepAlive, Reply
from .request import RouteMemory, TurnRequest


class Upstream(Protocol):
    def open(
        self, request: TurnRequest, prompt: Prompt, keep_alive: KeepAlive
    ) -> AbstractAsyncContextManager[Reply]:
        """A reply that has `begun`. Failures are raised as ApiError. Leaving the context ends the call."""


async def ask_model(upstream: Upstream, route: RouteMemory, body: Json) -> str:
    """The complete answer to a chat request of our own."""
    request = TurnRequest(api=CHAT_IN, body=body, route=route)
    async with upstream.open(request, PassThrough(), _ignore) as reply:
        decoder = reply.format.decoder()
        decoder.read(reply.body)
    answer = decoder.reply()
    text = text_of(answer).rpartition("</think>")[2].strip()
    if not text or answer.get("refusal") or decoder.cut_short:
        raise ApiError(502, "The summary was empty, refused or cut off.", "empty_or_cut_off")
    return text


async def _ignore(comments: bytes) -> None:
    pass

"""Holds each transport, and chooses the one for a request."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from middleware.errors import ApiError
from middleware.wire import CHAT_OUT, MESSAGES_OUT, RESPONSES_OUT, Outbound

from .echo import Echo
from .endpoint import Endpoint, Transport
from .estimate import Estimate
from .http import Http
from .messages_bridge import MessagesBridge
from .relay import Relay
from .responses_bridge import ResponsesBridge
from .rests import Rests

if TYPE_CHECKING:
    from .via_litellm import ViaLitellm


class _WithLitellm(NamedTuple):
    """The transports that need litellm imported."""

    plain: "ViaLitellm"
    fast: Transport


class Transports:
    """The transports of one process. They outlive a change of config."""

    def __init__(self) -> None:
        self.http = Http()
        self.rests = Rests()
        self._relay = Relay(self.http)
        self._bridges: dict[Outbound, Callable[[Transport], Transport]] = {
            RESPONSES_OUT: partial(ResponsesBridge, load_litellm=self._plain_litellm),
            MESSAGES_OUT: MessagesBridge,
        }
        self._litellm: asyncio.Future[_WithLitellm] | None = None

    async def choose(self, endpoint: Endpoint, format: Outbound) -> Transport:
        if format.only_counts and (endpoint.via == "echo" or format in endpoint.bridged):
            return Estimate()
        if endpoint.via == "echo":
            return Echo()
        check_set_up(endpoint)
        if format in endpoint.bridged:
            return self._bridges[format](await self.choose(endpoint, CHAT_OUT))
        if endpoint.via == "relay" and endpoint.speaks(format):
            return self._relay
        loading = self.load_litellm()
        litellm = loading.result() if loading.done() else await asyncio.shield(loading)
        return litellm.fast if endpoint.via == "fast" else litellm.plain

    def load_litellm(self) -> "asyncio.Future[_WithLitellm]":
        """Starts to import litellm, in a thread, since that takes seconds."""
        if self._litellm is None:
            self._litellm = asyncio.ensure_future(asyncio.to_thread(self._import_litellm))
        return self._litellm

    async def loaded(self) -> None:
        """Waits for litellm, if it is being imported."""
        if self._litellm:
            await self._litellm

    async def close(self) -> None:
        await self.http.close()
        if self._litellm:
            litellm = await self._litellm
            await litellm.plain.close()

    async def _plain_litellm(self) -> Transport:
        litellm = await asyncio.shield(self.load_litellm())
        return litellm.plain

    def _import_litellm(self) -> _WithLitellm:
        from .fast import Fast
        from .via_litellm import ViaLitellm

        plain = ViaLitellm()
        return _WithLitellm(plain, Fast(self.http, plain))


def check_set_up(endpoint: Endpoint) -> None:
    """Raises ApiError if an endpoint that we call ourselves lacks its key or its address."""
    is_openai = endpoint.provider in ("openai", "text-completion-openai")
    if is_openai and not (endpoint.api_key or endpoint.api_base):
        raise endpoint.missing_key("OPENAI_API_KEY")
    if endpoint.provider == "litellm_proxy" and not endpoint.api_base:
        raise ApiError(400, f"The route {endpoint.route!r} needs an `api_base` for a litellm_proxy/ model.")

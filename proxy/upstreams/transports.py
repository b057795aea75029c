"""Holds each transport, and chooses the one for a request."""

import asyncio
from typing import TYPE_CHECKING

from middleware.errors import ApiError
from middleware.wire import Outbound

from .echo import Echo
from .endpoint import Endpoint, Transport
from .relay import Relay

if TYPE_CHECKING:
    from .via_litellm import ViaLitellm


class Transports:
    """The transports of one process. They outlive a change of config."""

    def __init__(self) -> None:
        self._relay = Relay()
        self._litellm: asyncio.Future[ViaLitellm] | None = None

    async def choose(self, endpoint: Endpoint, format: Outbound) -> Transport:
        if endpoint.via == "echo":
            return Echo()
        if endpoint.provider == "openai" and not (endpoint.api_key or endpoint.api_base):
            raise endpoint.missing_key("OPENAI_API_KEY")
        if endpoint.provider == "litellm_proxy" and not endpoint.api_base:
            raise ApiError(
                400, f"The route {endpoint.route!r} needs an `api_base` for a litellm_proxy/ model."
            )
        if endpoint.via == "relay" and format is not endpoint.lacks:
            return self._relay
        return await asyncio.shield(self.load_litellm())

    def load_litellm(self) -> "asyncio.Future[ViaLitellm]":
        """Starts to import litellm, in a thread, since that takes seconds."""
        if self._litellm is None:
            self._litellm = asyncio.ensure_future(asyncio.to_thread(_import_litellm))
        return self._litellm

    async def loaded(self) -> None:
        """Waits for litellm, if it is being imported."""
        if self._litellm:
            await self._litellm

    async def close(self) -> None:
        await self._relay.close()
        if self._litellm:
            via_litellm = await self._litellm
            await via_litellm.close()


def _import_litellm() -> "ViaLitellm":
    from .via_litellm import ViaLitellm

    return ViaLitellm()

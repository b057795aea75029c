"""Sends a call to the first of a route's upstreams that answers, and passes the answer on."""

import asyncio
import importlib
from typing import Any

from msgspec.structs import replace
from starlette.types import Send

from middleware.call import Call
from middleware.errors import ApiError
from middleware.turn.refusals import is_too_long

from ..config.environment import secrets
from .attempt import Attempt
from .base import Upstream, Way
from .echo import Echo
from .relay import Relay


class Upstreams:
    def __init__(self) -> None:
        self._relay = Relay()
        self._litellm: asyncio.Future[Any] | None = None

    async def close(self) -> None:
        await self._relay.close()
        if self._litellm:
            await (await self._litellm).close()

    async def loaded(self) -> None:
        if self._litellm:
            await self._litellm

    def load_litellm(self) -> asyncio.Future[Any]:
        if self._litellm is None:
            load = lambda: importlib.import_module(".via_litellm", __name__).ViaLitellm()  # noqa: E731
            self._litellm = asyncio.ensure_future(asyncio.to_thread(load))
        return self._litellm

    async def forward(
        self, upstreams: list[Upstream], forwarded_key: str | None, call: Call, send: Send
    ) -> None:
        """Once a reply has begun there is no fallback. If all fail, the client gets the first one's error."""
        errors: list[ApiError] = []
        for upstream in upstreams:
            if forwarded_key:
                upstream = replace(upstream, api_key=forwarded_key, forwarded=True)
            attempt = Attempt(upstream, call, send)
            try:
                return await attempt.run(await self._way(upstream, call))
            except ApiError as error:
                error = _without_secrets(error, upstream)
                if attempt.began:
                    raise error from None
                errors.append(error)
                # Any provider would refuse a request that is simply invalid.
                if error.status in (400, 413, 422) and not is_too_long(error):
                    break
        raise errors[0]

    async def _way(self, upstream: Upstream, call: Call) -> Way:
        if upstream.via == "echo":
            return Echo()
        if upstream.provider == "openai" and not (upstream.api_key or upstream.api_base):
            raise upstream.missing_key("OPENAI_API_KEY")
        if upstream.provider == "litellm_proxy" and not upstream.api_base:
            raise ApiError(
                400, f"The route {upstream.route!r} needs an `api_base` for a litellm_proxy/ model."
            )
        if upstream.via == "relay" and not upstream.translates(call.dialect.name):
            return self._relay
        return await asyncio.shield(self.load_litellm())  # type: ignore[no-any-return]


def _without_secrets(error: ApiError, upstream: Upstream) -> ApiError:
    """Some providers quote the key that they refuse."""
    message, shown = str(error), str(error.error)
    leaked = [key for key in (upstream.api_key or "", *secrets()) if len(key) >= 8 and key in shown]
    for key in leaked:
        message = message.replace(key, "[key]")
    return ApiError(error.status, message, headers=error.headers) if leaked else error

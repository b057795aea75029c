"""A route's endpoints, as one upstream: the first that answers."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from msgspec.structs import replace

from middleware.errors import ApiError
from middleware.prompt import Prompt
from middleware.support import Deadline
from middleware.turn import TurnRequest
from middleware.wire import KeepAlive, Reply, begun, blames_request

from ..config.environment import secrets
from .endpoint import Endpoint
from .transports import Transports

Read = Callable[[], Awaitable[bytes]]


class RouteUpstream:
    """Once a reply has begun there is no fallback. If all fail, the client gets the first one's error."""

    def __init__(self, transports: Transports, endpoints: list[Endpoint], forwarded_key: str | None) -> None:
        self._transports = transports
        self._endpoints = endpoints
        if forwarded_key:
            self._endpoints = [replace(each, api_key=forwarded_key, forwarded=True) for each in endpoints]

    @asynccontextmanager
    async def open(self, request: TurnRequest, prompt: Prompt, keep_alive: KeepAlive) -> AsyncIterator[Reply]:
        errors: list[ApiError] = []
        for endpoint in self._endpoints:
            has_begun = False
            try:
                transport = await self._transports.choose(endpoint, request.api.outbound)
                with Deadline(endpoint.timeout) as silence:
                    async with transport.open(endpoint, request, prompt) as reply:
                        if reply.read:
                            reply.read = _renewing(silence, reply.read)
                        await begun(reply, keep_alive)
                        has_begun = True
                        yield reply
                return
            except TimeoutError:
                message = f"The provider of route {endpoint.route!r} was silent for {endpoint.timeout:g} s."
                error = ApiError(504, message, "upstream_timeout")
            except ApiError as failure:
                error = _without_secrets(failure, endpoint)
            error.model = endpoint.rules.model
            if has_begun:
                raise error
            errors.append(error)
            if blames_request(error, request.body):
                break
        errors[0].from_fallbacks = errors[1:]
        raise errors[0]


def _renewing(silence: Deadline, read: Read) -> Read:
    async def read_and_renew() -> bytes:
        silence.renew()
        return await read()

    return read_and_renew


def _without_secrets(error: ApiError, endpoint: Endpoint) -> ApiError:
    """Some providers quote the key that they refuse."""
    message, shown = str(error), str(error.error)
    leaked = [key for key in (endpoint.api_key or "", *secrets()) if len(key) >= 8 and key in shown]
    for key in leaked:
        message = message.replace(key, "[key]")
    return ApiError(error.status, message, headers=error.headers) if leaked else error

"""A route's endpoints, as one upstream: the first that answers."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from msgspec.structs import replace

from middleware.errors import ApiError
from middleware.prompt import Prompt
from middleware.support import Deadline
from middleware.turn import TurnRequest
from middleware.wire import KeepAlive, Reply, begun, blames_request

from ..config.environment import secrets
from .endpoint import Endpoint, Read
from .transports import Transports

_SHORTEST_SECRET = 8  # A shorter value could be part of any message.


class RouteUpstream:
    """Tries endpoints in turn, until a reply begins. If all fail, the client gets the first one's error.

    `on_accepted` is called when a provider, and not the echo model, begins to reply.
    """

    def __init__(
        self,
        transports: Transports,
        endpoints: list[Endpoint],
        forwarded_key: str | None,
        on_accepted: Callable[[], None] | None = None,
    ) -> None:
        self._transports = transports
        self._endpoints = endpoints
        self._on_accepted = on_accepted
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
                    on_life = partial(_note_life, silence, request, keep_alive)
                    async with transport.open(endpoint, request, prompt, on_life) as reply:
                        if reply.read:
                            reply.read = _renewing(silence, reply.read)
                        await begun(reply, keep_alive)
                        has_begun = True
                        if self._on_accepted and endpoint.via != "echo":
                            self._on_accepted()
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


async def _note_life(silence: Deadline, request: TurnRequest, keep_alive: KeepAlive, comments: bytes) -> None:
    silence.renew()
    if comments and request.body.get("stream"):
        await keep_alive(comments)


def _renewing(silence: Deadline, read: Read) -> Read:
    async def renew_and_read() -> bytes:
        silence.renew()
        return await read()

    return renew_and_read


def _without_secrets(error: ApiError, endpoint: Endpoint) -> ApiError:
    """An error with any key blanked out. Some providers quote the key that they refuse."""
    shown = str(error.error)
    keys = [endpoint.api_key or "", *secrets()]
    leaked = [key for key in keys if len(key) >= _SHORTEST_SECRET and key in shown]
    if not leaked:
        return error
    message = str(error)
    for key in leaked:
        message = message.replace(key, "[key]")
    return ApiError(error.status, message, headers=error.headers)

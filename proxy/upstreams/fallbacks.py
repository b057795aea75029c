"""A route's endpoints, as one upstream: the first that answers."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from msgspec.structs import replace

from middleware.errors import ApiError, without_keys
from middleware.prompt import Prompt
from middleware.support import Deadline
from middleware.turn import TurnRequest
from middleware.wire import Headers, KeepAlive, Reply, begun, blames_request

from .endpoint import Endpoint, Read
from .outgoing import set_aside
from .redaction import keys_of, without_quotes_of
from .transports import Transports


class RouteUpstream:
    """Tries endpoints in turn, until a reply begins. If all fail, the client gets the first one's error.

    `on_accepted` is given for a forwarded key that no provider is known to take. It is called when one does.
    """

    def __init__(
        self,
        transports: Transports,
        endpoints: list[Endpoint],
        forwarded_key: str | None,
        client_headers: Headers,
        on_accepted: Callable[[], None] | None = None,
    ) -> None:
        self._transports = transports
        self._endpoints = endpoints
        self._client_headers = client_headers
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
                endpoint, to_send = set_aside(endpoint, request, self._client_headers)
                with Deadline(endpoint.timeout) as silence:
                    on_life = partial(_note_life, silence, request, keep_alive)
                    async with await transport.prepare(endpoint, to_send, prompt, on_life) as reply:
                        if reply.read:
                            reply.read = _renewing(silence, reply.read)
                        await begun(reply, keep_alive)
                        has_begun = True
                        if self._on_accepted and _is_by_provider(endpoint, request):
                            self._on_accepted()
                        yield reply
                return
            except TimeoutError:
                message = f"The provider of route {endpoint.route!r} was silent for {endpoint.timeout:g} s."
                error = ApiError(504, message, "upstream_timeout")
            except ApiError as failure:
                error = without_keys(failure, keys_of(endpoint))
                if self._on_accepted and request.route.system and not has_begun:
                    error = without_quotes_of(error, request.route.system)
            error.model = endpoint.rules.model
            if has_begun:
                raise error
            errors.append(error)
            if blames_request(error, request.body):
                break
        errors[0].from_fallbacks = errors[1:]
        raise errors[0]


def _is_by_provider(endpoint: Endpoint, request: TurnRequest) -> bool:
    """Whether a reply is sure to have come from a provider, which has therefore accepted the key."""
    return endpoint.via != "echo" and not request.api.outbound.only_counts


async def _note_life(silence: Deadline, request: TurnRequest, keep_alive: KeepAlive, comments: bytes) -> None:
    silence.renew()
    if comments and request.body.get("stream"):
        await keep_alive(comments)


def _renewing(silence: Deadline, read: Read) -> Read:
    def renew_and_read() -> Awaitable[bytes]:
        silence.renew()
        return read()

    return renew_and_read

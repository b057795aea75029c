"""A route's endpoints, as one upstream: the first that answers."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

from msgspec.structs import replace

from middleware.errors import ApiError
from middleware.prompt import Prompt
from middleware.support import Deadline
from middleware.turn import TurnRequest
from middleware.wire import Headers, KeepAlive, Read, Reply, Take, begun, blames_request

from .attempts import Answerer, Attempts, shown
from .endpoint import Endpoint
from .outgoing import set_aside
from .redaction import without_quotes_of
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
        self.answerer = Answerer()
        self._transports = transports
        self._endpoints = endpoints
        self._client_headers = client_headers
        self._on_accepted = on_accepted
        if forwarded_key:
            self._endpoints = [replace(each, api_key=forwarded_key, forwarded=True) for each in endpoints]

    @asynccontextmanager
    async def open(self, request: TurnRequest, prompt: Prompt, keep_alive: KeepAlive) -> AsyncIterator[Reply]:
        format = request.api.outbound
        attempts = Attempts(self._endpoints, format.path, self._transports.rests, self.answerer)
        for endpoint in attempts:
            has_begun = False
            request_id = None
            try:
                transport = await self._transports.choose(endpoint, format)
                endpoint, to_send = set_aside(endpoint, request, self._client_headers)
                with Deadline(endpoint.timeout) as silence:
                    on_life = partial(_note_life, silence, request, keep_alive)
                    async with await transport.prepare(endpoint, to_send, prompt, on_life) as reply:
                        request_id = reply.request_id
                        if reply.read:
                            reply.read = _renewing(silence, reply.read)
                        await begun(reply, keep_alive)
                        has_begun = True
                        attempts.succeeded(endpoint, request_id)
                        if self._on_accepted and _is_by_provider(endpoint, request):
                            self._on_accepted()
                        yield reply
                return
            except (ApiError, TimeoutError) as failure:
                error = shown(failure, endpoint)
                is_outsider = request.is_confined or (self._on_accepted and not has_begun)
                if is_outsider and request.route.system:
                    error = without_quotes_of(error, request.route.system)
            error.model = endpoint.rules.model
            if has_begun:
                raise error
            attempts.failed(endpoint, error, request_id)
            if blames_request(error, request.body):
                break
        raise attempts.failure()


def _is_by_provider(endpoint: Endpoint, request: TurnRequest) -> bool:
    """Whether a reply is sure to have come from a provider, which has therefore accepted the key."""
    return endpoint.via != "echo" and not request.api.outbound.only_counts


async def _note_life(silence: Deadline, request: TurnRequest, keep_alive: KeepAlive, comments: bytes) -> None:
    silence.renew()
    if comments and request.body.get("stream"):
        await keep_alive(comments)


def _renewing(silence: Deadline, read: Read) -> Read:
    def renew_and_take(take: Take, data: bytes) -> bool:
        silence.renew()
        return take(data)

    def renew_and_read(take: Take | None = None) -> Awaitable[bytes]:
        silence.renew()
        return read(partial(renew_and_take, take) if take else None)

    return renew_and_read

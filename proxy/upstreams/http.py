"""Makes a call to a provider over our own connections."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import lru_cache

import aiohttp
from msgspec import Struct
from yarl import URL

from middleware.errors import ApiError
from middleware.wire import MAX_REPLY, Outbound, Reply, error_from_body, reply_too_large, sse

from ..providers.proxies import proxy_for
from .endpoint import Endpoint, passed_headers
from .incoming import reader_of
from .outgoing import with_fields, with_headers
from .posting import Poster, Response, Tls
from .sessions import new_session

REDIRECTED = "upstream_redirect"  # The code of an error.
OPENAI_BASE = "https://api.openai.com/v1"

_HEADERS = {"content-type": "application/json", "user-agent": "backscroll"}
_IDLE_SECONDS = 4  # Many servers close an idle connection after 5.


class Call(Struct, frozen=True):
    """A request, ready to leave."""

    url: str
    headers: dict[str, str]
    body: bytes
    format: Outbound  # That of its reply.
    tls: Tls = True


class Http:
    """The connections of one process."""

    def __init__(self) -> None:
        self._session = new_session(_IDLE_SECONDS, _HEADERS)
        self._poster = Poster(self._session)

    async def close(self) -> None:
        await self._session.close()

    def send(self, endpoint: Endpoint, call: Call) -> AbstractAsyncContextManager[Reply]:
        """The reply, as it comes. Failures are raised as ApiError. Leaving the context closes the call."""
        return _Sending(self._poster, endpoint, call)

    @asynccontextmanager
    async def exchange(
        self, endpoint: Endpoint, method: str, url: str, headers: dict[str, str], body: aiohttp.Payload | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Like `send`, for any request, and with its response unread."""
        if body is not None:
            headers = headers | {"content-type": body.content_type}
        try:
            async with self._session.request(
                method, url, data=body, headers=headers, proxy=proxy_for(url), allow_redirects=False
            ) as response:
                if response.status >= 300:
                    raise await _error_of(response, MAX_REPLY)
                yield response
        except aiohttp.ClientError as error:
            raise _unreachable(endpoint, error) from error


class _Sending:
    """One call. It is a class because the event loop keeps track of every asynchronous generator."""

    def __init__(self, poster: Poster, endpoint: Endpoint, call: Call) -> None:
        self._poster = poster
        self._endpoint = endpoint
        self._call = call
        self._response: Response | None = None

    async def __aenter__(self) -> Reply:
        call, endpoint = self._call, self._endpoint
        headers = with_headers(call.headers, endpoint.added_headers)
        body = with_fields(call.body, endpoint.added_fields)
        try:
            self._response = await self._poster.post(call.url, headers, body, call.tls)
            return await _reply_of(self._response, endpoint, call.format)
        except BaseException as error:
            await self.__aexit__(type(error), error, None)
            raise

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._response is not None:
            self._response.release()
        if isinstance(error, aiohttp.ClientError):
            raise _unreachable(self._endpoint, error) from error


def _unreachable(endpoint: Endpoint, error: aiohttp.ClientError) -> ApiError:
    cause = getattr(error, "strerror", None) or type(error).__name__
    message = f"The connection to the provider of route {endpoint.route!r} failed: {cause}"
    return ApiError(502, message, "upstream_unreachable")


async def _reply_of(response: Response, endpoint: Endpoint, format: Outbound) -> Reply:
    if response.status >= 300:
        raise await _error_of(response, format.max_reply)
    passed = passed_headers(response.headers)
    start = await response.content.readany()
    if _is_stream(start, response.headers.get("content-type", "")):
        return endpoint.reply(format, start, reader_of(response.content), passed)
    return endpoint.reply(format, await _read_all(response, format.max_reply, start), None, passed)


def _is_stream(start: bytes, content_type: str) -> bool:
    """Some servers mislabel a body, so its label counts only if its start leaves a doubt."""
    if start.startswith(b"{"):
        return False
    return sse.may_begin(start) or "event-stream" in content_type.lower()


async def _error_of(response: Response, limit: int) -> ApiError:
    if response.status < 400:
        message = f"The provider answered with a redirect ({response.status}). Check the route's `api_base`."
        return ApiError(502, message, REDIRECTED)
    body = await _read_all(response, limit)
    return error_from_body(body or response.reason or "", response.status, passed_headers(response.headers))


async def _read_all(response: Response, limit: int, start: bytes = b"") -> bytes:
    """A whole body, of which `start` has been read."""
    pieces = [start]
    size = len(start)
    promised = int(response.headers.get("content-length", 0))
    while max(size, promised) <= limit:
        if response.content.at_eof():
            return b"".join(pieces)
        pieces.append(await response.content.readany())
        size += len(pieces[-1])
    raise reply_too_large(limit)


@lru_cache(256)
def with_path(base: str, path: str) -> str:
    """A URL with more at the end of its path. Its query stays."""
    url = URL(base)
    return str(url.with_path(url.path.rstrip("/") + path, keep_query=True))

"""The direct way, for upstreams that speak OpenAI's protocol: their bytes pass untouched."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from io import BytesIO

import aiohttp
from yarl import URL

from middleware.errors import ApiError
from middleware.prompt import Prompt
from middleware.turn import TurnRequest
from middleware.wire import KeepAlive, Reply, error_from_body, reply_too_large

from ..providers.fields import split_fields, with_defaults
from ..providers.proxies import proxy_for
from .endpoint import Endpoint, passed_headers
from .sessions import new_session

_HEADERS = {"content-type": "application/json", "user-agent": "backscroll"}
_IDLE_SECONDS = 4  # Many servers close an idle connection after 5.
_LARGE_BODY = 1 << 20


class Relay:
    """The transport that sends a request as it is, and passes on the reply as it comes."""

    def __init__(self) -> None:
        self._session = new_session(_IDLE_SECONDS, _HEADERS)

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def open(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> AsyncIterator[Reply]:
        format = request.api.outbound
        standard, others = split_fields(request.body, format, endpoint.provider)
        fields = with_defaults(standard | others, endpoint.params, format)
        fields["model"] = endpoint.model.partition("/")[2]
        url, proxy = _address(endpoint.api_base or "https://api.openai.com/v1", format.path)
        headers = {"authorization": f"Bearer {endpoint.api_key}"} if endpoint.api_key else None
        data = await prompt.encode(fields, format, endpoint.rules)
        try:
            async with self._session.post(
                url, data=_payload(data), headers=headers, proxy=proxy, allow_redirects=False
            ) as response:
                passed = passed_headers(response.headers)
                if response.status >= 300:
                    raise await _error_of(response, format.max_reply)
                if "event-stream" in response.headers.get("content-type", ""):
                    read = response.content.readany
                    yield endpoint.reply(format, await read(), read, passed)
                else:
                    yield endpoint.reply(format, await _read_all(response, format.max_reply), None, passed)
        except aiohttp.ClientError as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            message = f"The connection to the provider of route {endpoint.route!r} failed: {cause}"
            raise ApiError(502, message, "upstream_unreachable") from error


async def _error_of(response: aiohttp.ClientResponse, limit: int) -> ApiError:
    is_redirect = response.status < 400
    status = 502 if is_redirect else response.status
    body = await _read_all(response, limit)
    return error_from_body(body or response.reason or "", status, passed_headers(response.headers))


async def _read_all(response: aiohttp.ClientResponse, limit: int) -> bytes:
    if response.content_length and response.content_length > limit:
        raise reply_too_large(limit)
    pieces = []
    size = 0
    while piece := await response.content.readany():
        pieces.append(piece)
        size += len(piece)
        if size > limit:
            raise reply_too_large(limit)
    return b"".join(pieces)


def _payload(data: bytes) -> bytes | BytesIO:
    """A request's body. aiohttp writes bytes all at once, so a large one is given as a file."""
    return data if len(data) < _LARGE_BODY else BytesIO(data)


@lru_cache(256)
def _address(base: str, path: str) -> tuple[URL, str | None]:
    """A call's URL and its HTTP proxy. aiohttp's own look at the proxy settings takes a thread each time."""
    url = URL(base)
    url = url.with_path(url.path.rstrip("/") + path, keep_query=True)
    return url, proxy_for(str(url))

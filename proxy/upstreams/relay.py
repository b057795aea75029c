"""The direct way, for upstreams that speak OpenAI's protocol: their bytes pass untouched."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from io import BytesIO

import aiohttp
from yarl import URL

from middleware.errors import ApiError
from middleware.prompt import Prompt
from middleware.turn import TurnRequest
from middleware.wire import Reply, error_from_body, reply_too_large

from ..providers.fields import split_fields, with_defaults
from ..providers.proxies import proxy_for
from .endpoint import Endpoint, passed_headers

# Marks our requests, since an OPENAI_BASE_URL that was meant for a client can send them back to us.
VIA = os.environ.setdefault("BACKSCROLL_VIA", f"1.1 backscroll-{secrets.token_hex(4)}")


class Relay:
    """On aiohttp, since httpx's pool slows with each open stream."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            cookie_jar=aiohttp.DummyCookieJar(),  # Tenants must not share cookies.
            timeout=aiohttp.ClientTimeout(sock_connect=10),
            headers={"content-type": "application/json", "user-agent": "backscroll", "via": VIA},
        )

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def open(self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt) -> AsyncIterator[Reply]:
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
                    status = response.status if response.status >= 400 else 502
                    body = await _read_all(response, format.max_reply)
                    raise error_from_body(body or response.reason or "", status, passed)
                if "event-stream" in response.headers.get("content-type", ""):
                    read = response.content.readany
                    yield endpoint.reply(format, await read(), read, passed)
                else:
                    yield endpoint.reply(format, await _read_all(response, format.max_reply), None, passed)
        except aiohttp.ClientError as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            message = f"The connection to the provider of route {endpoint.route!r} failed: {cause}"
            raise ApiError(502, message, "upstream_unreachable") from error


async def _read_all(response: aiohttp.ClientResponse, limit: int) -> bytes:
    pieces = []
    size = 0
    while piece := await response.content.readany():
        pieces.append(piece)
        size += len(piece)
        if max(size, response.content_length or 0) > limit:
            raise reply_too_large(limit)
    return b"".join(pieces)


def _payload(data: bytes) -> bytes | BytesIO:
    """aiohttp writes a stream in pieces, and bytes all at once."""
    return data if len(data) < 1 << 20 else BytesIO(data)


@lru_cache(256)
def _address(base: str, path: str) -> tuple[URL, str | None]:
    """aiohttp's own look at the proxy settings takes a thread for each request."""
    url = URL(base)
    url = url.with_path(url.path.rstrip("/") + path, keep_query=True)
    return url, proxy_for(str(url))

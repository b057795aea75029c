"""The direct way, for upstreams that speak OpenAI's protocol: their bytes pass untouched."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from io import BytesIO
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from middleware.call import Call
from middleware.errors import ApiError

from ..providers.fields import split_fields, with_defaults
from .base import Answer, Upstream, passed_headers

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
    async def open(self, upstream: Upstream, call: Call) -> AsyncIterator[Answer]:
        api = call.dialect.name
        standard, others = split_fields(call.body, api, upstream.provider)
        fields = with_defaults(standard | others, upstream.params, api)
        fields["model"] = upstream.model.partition("/")[2]
        url, proxy = _address(upstream.api_base or "https://api.openai.com/v1", call.dialect.path)
        headers = {"authorization": f"Bearer {upstream.api_key}"} if upstream.api_key else None
        data = await call.encode(fields)
        try:
            async with self._session.post(
                url, data=_payload(data), headers=headers, proxy=proxy, allow_redirects=False
            ) as response:
                passed = passed_headers(response.headers)
                if response.status >= 300:
                    status = response.status if response.status >= 400 else 502
                    raise ApiError.from_body(await response.read() or response.reason or "", status, passed)
                if "event-stream" in response.headers.get("content-type", ""):
                    yield Answer(await response.content.readany(), response.content.readany, passed)
                else:
                    yield Answer(await response.read(), None, passed)
        except aiohttp.ClientError as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            message = f"The connection to the provider of route {upstream.route!r} failed: {cause}"
            raise ApiError(502, message, "upstream_unreachable") from error


def _payload(data: bytes) -> bytes | BytesIO:
    """aiohttp writes a stream in pieces, and bytes all at once."""
    return data if len(data) < 1 << 20 else BytesIO(data)


@lru_cache(256)
def _address(base: str, path: str) -> tuple[URL, str | None]:
    """aiohttp's own look at the proxy settings takes a thread for each request."""
    url = URL(base)
    url = url.with_path(url.path.rstrip("/") + path, keep_query=True)
    return url, None if proxy_bypass(url.host or "") else getproxies().get(url.scheme)

"""The usual POST, made with aiohttp's pool, writer and parser, without the rest of its session.

For each request a session works out redirects, cookies, credentials, time limits and the default headers,
and starts a task to write the body. That is a tenth of a turn's CPU, and a turn needs none of it anew.
So an address has one request made for it, which each call copies. Anything unusual goes by the session.
"""

import asyncio
import ssl
from functools import lru_cache, partial
from http import HTTPStatus
from io import BytesIO
from typing import Protocol

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from ..providers.proxies import proxy_for
from .sessions import TIMEOUT, Request, resend_if_closed_while_idle

Tls = ssl.SSLContext | bool

_LARGE_BODY = 1 << 20
_INTERIM = set(range(100, 200)) - {HTTPStatus.SWITCHING_PROTOCOLS}


class Response(Protocol):
    """What we use of aiohttp's response."""

    status: int
    reason: str | None
    content: aiohttp.StreamReader

    @property
    def headers(self) -> CIMultiDictProxy[str]: ...

    def release(self) -> object: ...


class Poster:
    """Posts over a session's connections, with its headers."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._loop = asyncio.get_running_loop()
        self._pattern_for = lru_cache(256)(self._new_pattern)
        self._proxy_for = lru_cache(256)(proxy_for)  # aiohttp's own look at the settings takes a thread.

    async def post(self, url: str, headers: dict[str, str], body: bytes, tls: Tls) -> Response:
        """The response, which must be released. Raises aiohttp.ClientError."""
        pattern = self._pattern_for(url, tls)
        if pattern is None or len(body) >= _LARGE_BODY:
            return await self._session.post(
                url,
                data=payload(body),
                headers=headers,
                proxy=self._proxy_for(url),
                ssl=tls,
                allow_redirects=False,
            )
        all_headers = pattern.headers.copy()
        all_headers.update(headers)
        all_headers["Content-Length"] = str(len(body))
        await asyncio.sleep(0)  # Requests that came together leave together, and wake a local provider once.
        try:
            return await resend_if_closed_while_idle(pattern.copy(), partial(self._send, all_headers, body))
        except aiohttp.ClientError:
            raise
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError from error
        except (HttpProcessingError, OSError) as error:
            raise aiohttp.ClientConnectionError from error

    def _new_pattern(self, url: str, tls: Tls) -> Request | None:
        address = URL(url)
        has_credentials = address.user is not None or address.password is not None
        if address.scheme not in ("http", "https") or has_credentials or self._proxy_for(url):
            return None
        return Request("POST", address, headers=self._session.headers, ssl=tls, loop=self._loop)

    async def _send(self, headers: CIMultiDict[str], body: bytes, request: Request) -> Response:
        assert self._session.connector
        connection = await self._session.connector.connect(request, [], TIMEOUT)
        try:
            protocol = connection.protocol
            assert protocol is not None
            protocol.set_response_params(read_until_eof=True)
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(f"POST {request.url.raw_path_qs} HTTP/1.1", headers)
            await writer.write(body, drain=False)  # A provider may answer before it has read all of it.
            head, content = await protocol.read()
            while head.code in _INTERIM:
                head, content = await protocol.read()
        except BaseException:
            connection.close()
            raise
        return _Response(head, content, connection)


class _Response:
    def __init__(
        self, head: RawResponseMessage, content: aiohttp.StreamReader, connection: Connection
    ) -> None:
        self.status = head.code
        self.reason: str | None = head.reason
        self.headers = head.headers
        self.content = content
        self.release = connection.release  # The pool closes a connection whose body has not ended.
        content.on_eof(connection.release)


class BytesAsFile(BytesIO):
    def getbuffer(self) -> memoryview:
        """aiohttp asks for this only to learn the size, and a writable view would be a copy of it all."""
        return memoryview(self.getvalue())


def payload(data: bytes) -> bytes | BytesIO:
    """A request's body. aiohttp writes bytes all at once, so a large one is given as a file."""
    return data if len(data) < _LARGE_BODY else BytesAsFile(data)

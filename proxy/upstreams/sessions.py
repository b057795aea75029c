"""The HTTP sessions that call providers. They are aiohttp's, since httpx's pool slows with each open stream.

A provider may close an idle connection just as we send a request on it. That request is sent again, once,
on a new connection. A call costs money, so this needs every sign that the provider never began on it: the
connection had been used before, not one byte came back, and it failed at once.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection

from ..config.environment import via_header
from .incoming import Incoming

T = TypeVar("T")

CROSSING_SECONDS = 1.0  # A close that crossed our request on the wire reaches us within a round trip.
TIMEOUT = aiohttp.ClientTimeout(sock_connect=10)

_CLOSED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)


def new_session(idle_seconds: float, headers: dict[str, str] | None = None) -> aiohttp.ClientSession:
    """A session with no limit on its connections, which it keeps for `idle_seconds`."""
    return aiohttp.ClientSession(
        connector=_Connector(idle_seconds),
        request_class=Request,
        middlewares=[resend_if_closed_while_idle],
        cookie_jar=aiohttp.DummyCookieJar(),  # Tenants must not share cookies.
        timeout=TIMEOUT,
        headers={"via": via_header(), **(headers or {})},
    )


class Request(aiohttp.ClientRequest):
    """A request that notes the state of the connection that it goes out on."""

    needs_new_connection = False
    _reused: Incoming | None = None
    _reads_before = 0
    _sent_at = 0.0

    def copy(self) -> "Request":
        request = Request.__new__(Request)
        request.__dict__.update(self.__dict__)
        return request

    def note_reuse(self, protocol: Incoming) -> None:
        self._reused = protocol
        self._reads_before = protocol.reads
        self._sent_at = monotonic()

    def crossed_a_close(self) -> bool:
        """After a failure: whether the provider had closed the connection before the request got there."""
        if self._reused is None:
            return False
        got_nothing = self._reused.reads == self._reads_before
        failed_at_once = monotonic() - self._sent_at < CROSSING_SECONDS
        return got_nothing and failed_at_once


class _Connector(aiohttp.TCPConnector):
    """A pool that tells a request when its connection is a used one."""

    def __init__(self, idle_seconds: float) -> None:
        super().__init__(limit=0, keepalive_timeout=idle_seconds)
        factory: Callable[..., ResponseHandler] = Incoming
        self._factory = partial(factory, loop=asyncio.get_running_loop())

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        assert isinstance(req, Request)
        while True:
            connection = await super().connect(req, *args, **kwargs)
            protocol = connection.protocol
            if not isinstance(protocol, Incoming) or protocol.reads == 0:
                return connection
            if not req.needs_new_connection:
                req.note_reuse(protocol)
                protocol.has_paused = False  # Each response has a parser of its own.
                return connection
            connection.close()  # Idle connections tend to be closed together.


async def resend_if_closed_while_idle(
    request: aiohttp.ClientRequest, send: Callable[[Request], Awaitable[T]]
) -> T:
    assert isinstance(request, Request)
    try:
        return await send(request)
    except _CLOSED:
        if not request.crossed_a_close():
            raise
    await request.close()  # Waits until the first attempt has stopped reading the body.
    request.needs_new_connection = True
    return await send(request)

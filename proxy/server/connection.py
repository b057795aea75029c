"""uvicorn's HTTP connection, with the limits that it lacks.

They need no key, since they apply before a request reaches the app or after it has left.

- Size. httptools gathers a header whole before it reports it, so we count the bytes that are read
  without the request getting anywhere. That bounds trailers and chunk extensions too.
- Time to send. While no request is being served, a timer runs that arriving bytes do not renew.
- Time to read. While a reply waits in our buffer, a timer checks that the client is taking it.
  Cutting the connection tells the app that the client has left, which frees all that it held.
"""

import asyncio
import weakref
from http import HTTPStatus
from typing import cast

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from middleware.errors import ApiError
from middleware.wire import error_response

from .line import SocketLine

MAX_HEADER_BYTES = 64 << 10  # The URL and all the headers together.
MAX_HEADERS = 200
MAX_PIPELINED = 100  # Requests that wait on one connection for the reply to an earlier one.
HEADER_SECONDS = 20.0
READ_SECONDS = 60.0
READ_BYTES = 256 << 10  # What a client that is behind must take in each READ_SECONDS.

_LINGER_SECONDS = 5.0
_SMALL_BODY = 64 << 10


class LimitedConnection(HttpToolsProtocol):
    """One client's connection."""

    _pending_bytes = 0  # Read since the headers, a piece of the body or the request last ended.
    _is_in_request = False  # A request has begun to arrive, and has not all come.
    _refusal: ApiError | None = None
    _has_caught_up = False  # The client has emptied our buffer since it was last checked on.
    _send_timer: asyncio.TimerHandle | None = None
    _read_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._line = SocketLine(transport, self.flow)
        self._send_timer = self.loop.call_later(HEADER_SECONDS, self._give_up_waiting)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_send_timer()
        if self._read_timer:
            self._read_timer.cancel()
        super().connection_lost(exc)
        self._line.note_loss()

    # What the client sends.

    def data_received(self, data: bytes) -> None:
        if self._refusal:
            return
        self._pending_bytes += len(data)
        super().data_received(data)
        if self._refusal:
            return
        if self._pending_bytes > MAX_HEADER_BYTES:
            self._refuse(_headers_too_large())
        elif not self._is_serving() and not self._send_timer:
            seconds = HEADER_SECONDS if self._is_in_request else self.timeout_keep_alive
            self._send_timer = self.loop.call_later(seconds, self._give_up_waiting)

    def on_message_begin(self) -> None:
        self._is_in_request = True
        self._stop_send_timer()
        super().on_message_begin()
        cast(Scope, self.scope)["line"] = self._line

    def on_headers_complete(self) -> None:
        self._refusal = self._excess()
        if self._refusal:
            raise self._refusal  # This stops the parser, and uvicorn calls `send_400_response`.
        self._pending_bytes = 0
        self._stop_send_timer()
        super().on_headers_complete()
        self.cycle.transport = cast(asyncio.Transport, _HeadHolder(self.cycle))

    def on_body(self, body: bytes) -> None:
        self._pending_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._pending_bytes = 0
        self._is_in_request = False
        self._stop_send_timer()
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(self._refusal or ApiError(400, "The request is not valid HTTP.", "invalid_http"))

    def _excess(self) -> ApiError | None:
        """The limit that the headers just read are over, if any."""
        if len(self.headers) > MAX_HEADERS:
            return ApiError(431, f"The request has more than {MAX_HEADERS} headers.", "headers_too_large")
        if len(self.pipeline) >= MAX_PIPELINED:
            return ApiError(429, f"More than {MAX_PIPELINED} requests are waiting on this connection.")
        if self._pending_bytes > MAX_HEADER_BYTES:  # Some of these may be the body's.
            size = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
            if size > MAX_HEADER_BYTES:
                return _headers_too_large()
        return None

    def _is_serving(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _stop_send_timer(self) -> None:
        if self._send_timer:
            self._send_timer.cancel()
            self._send_timer = None

    def _give_up_waiting(self) -> None:
        is_answered = self.cycle is not None and self.cycle.scope is self.scope
        if self._is_in_request and not is_answered:
            message = f"The request's headers took more than {HEADER_SECONDS:g} s to arrive."
            self._refuse(ApiError(408, message, "request_timeout"))
        else:
            self._close()

    def _refuse(self, error: ApiError) -> None:
        """Answers with an error, and ends the connection."""
        self._refusal = error
        self._stop_send_timer()
        if self._is_serving() or self.transport.is_closing():  # There is no place for another response.
            self.transport.abort()
            return
        self.transport.write(_as_http(error))
        # Closing on unread bytes resets the connection, and a client that is still sending would not
        # see why. So for a moment we read on, and discard.
        self.transport.write_eof()
        self._send_timer = self.loop.call_later(_LINGER_SECONDS, self.transport.abort)

    # What the client reads.

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._has_caught_up = True

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.transport.is_closing():
            self._watch_reading()

    def timeout_keep_alive_handler(self) -> None:
        self._close()

    def _close(self) -> None:
        """A transport closes only once its buffer is empty, which a client could put off for ever."""
        self.transport.close()
        self._watch_reading()

    def _watch_reading(self) -> None:
        if self._read_timer:
            return
        if unread := self.transport.get_write_buffer_size():
            self._has_caught_up = False
            self._read_timer = self.loop.call_later(READ_SECONDS, self._check_reading, unread)

    def _check_reading(self, unread_before: int) -> None:
        self._read_timer = None
        unread = self.transport.get_write_buffer_size()
        is_reading = self._has_caught_up or unread_before - unread >= READ_BYTES
        if is_reading:
            self._watch_reading()
        elif unread:
            self.transport.abort()


class _HeadHolder:
    """Stands in for a response's transport at its start, so that a small body goes out with its head.

    uvicorn writes them apart. That is one more system call and packet, and wakes the client twice.
    """

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle = weakref.proxy(cycle)  # It refers to us, and a loop would keep the request in memory.
        self._transport = cycle.transport
        self._head = b""

    def write(self, data: bytes) -> None:
        cycle = self._cycle
        if not cycle.response_started:  # "100 Continue"
            self._transport.write(data)
        elif not self._head and _has_small_body(cycle):
            self._head = data
        else:
            cycle.transport = self._transport
            self._transport.write(self._head + data)

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        if not self.is_closing():
            self._transport.write(self._head)
        self._transport.close()


def _has_small_body(cycle: RequestResponseCycle) -> bool:
    return 0 < cycle.expected_content_length <= _SMALL_BODY and cycle.scope["method"] != "HEAD"


def _headers_too_large() -> ApiError:
    message = f"The request's URL and headers are over the limit of {MAX_HEADER_BYTES:,} bytes."
    return ApiError(431, message, "headers_too_large")


def _as_http(error: ApiError) -> bytes:
    response = error_response(error)
    lines = [f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}".encode(), b"connection: close"]
    lines += [b"%b: %b" % header for header in response.raw_headers]
    return b"\r\n".join([*lines, b"", bytes(response.body)])

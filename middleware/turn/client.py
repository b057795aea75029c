"""The client's end of a request: what it has been sent so far, and whether it is still there."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from starlette.types import Receive, Send

from ..errors import ApiError
from ..support import Deadline
from ..wire import Headers, Inbound, sse


class Line(Protocol):
    """Direct access to a client's connection. It saves CPU, and only a server of our own can give it."""

    def write_now(self, events: bytes) -> bool:
        """Send more of a stream that has begun, unless that would have to wait."""

    def watch(self, on_lost: Callable[[], None]) -> Callable[[], None]:
        """Call `on_lost` when the connection ends. Returns a way to stop watching."""


class Client:
    def __init__(self, api: Inbound, receive: Receive, send: Send, line: Line | None = None) -> None:
        self.line = line
        self.headers: Headers = []  # Ours, which go out beside those of the reply or the error.
        self.is_streaming = False  # It has been sent a status, and events can follow.
        self.is_done = False  # It has been sent its last byte.
        self.has_left = False  # Before that.
        self._api = api
        self._receive = receive
        self._send = send

    def watch(self, departure: Deadline) -> Callable[[], object]:
        """Expire `departure` as soon as the client leaves. Returns a way to stop watching."""
        if self.line:
            return self.line.watch(partial(self._note_departure, departure))
        return asyncio.create_task(self._wait_for_departure(departure)).cancel

    async def send_whole(self, status: int, headers: Headers, body: bytes) -> None:
        await self._start(status, [*_without_length(headers), (b"content-length", b"%d" % len(body))])
        await self.end(body)

    async def start_stream(self, status: int, headers: Headers) -> None:
        if not self.is_streaming:
            self.is_streaming = True
            await self._start(status, _without_length(headers))

    async def keep_alive(self, comments: bytes) -> None:
        await self.start_stream(200, sse.HEADERS)
        await self.write(comments)

    def write(self, events: bytes) -> Awaitable[None]:
        return self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def end(self, last: bytes) -> None:
        self.is_done = True
        await self._send({"type": "http.response.body", "body": last})

    async def fail(self, error: ApiError, last_events: Callable[[ApiError], bytes] | None = None) -> None:
        """Tell the client, in whichever way is still open. `last_events` writes the end of a stream."""
        if self.is_streaming:
            await self.end(last_events(error) if last_events else self._api.error_event(error))
        else:
            response = self._api.error_response(error)
            await self.send_whole(response.status_code, response.raw_headers, bytes(response.body))

    async def _wait_for_departure(self, departure: Deadline) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._note_departure(departure)

    def _note_departure(self, departure: Deadline) -> None:
        if not self.is_done:
            self.has_left = True
            departure.expire()

    def _start(self, status: int, headers: Headers) -> Awaitable[None]:
        return self._send(
            {"type": "http.response.start", "status": status, "headers": headers + self.headers}
        )


def _without_length(headers: Headers) -> Headers:
    return [header for header in headers if header[0].lower() != b"content-length"]

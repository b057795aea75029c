"""What our own server can do for a request more cheaply than ASGI can."""

import asyncio
from collections.abc import Callable

from uvicorn.protocols.http.flow_control import FlowControl


class SocketLine:
    """The `Line` of one connection, whose requests are answered one at a time."""

    def __init__(self, transport: asyncio.Transport, flow: FlowControl) -> None:
        self._transport = transport
        self._flow = flow
        self._is_lost = False
        self._on_lost: Callable[[], None] | None = None

    def write_now(self, events: bytes) -> bool:
        if self._flow.write_paused or self._transport.is_closing():
            return False
        self._transport.write(b"%x\r\n%b\r\n" % (len(events), events))  # A body with no length is chunked.
        return True

    def watch(self, on_lost: Callable[[], None]) -> Callable[[], None]:
        if self._is_lost:
            on_lost()
        else:
            self._on_lost = on_lost
            self._flow.resume_reading()  # A large body pauses it, and only reading shows a close.

        def stop() -> None:
            if self._on_lost is on_lost:  # The next request may have begun.
                self._on_lost = None

        return stop

    def note_loss(self) -> None:
        self._is_lost = True
        if self._on_lost:
            self._on_lost()

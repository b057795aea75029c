"""What comes from a provider: its connection, and a streamed body that seldom wakes its reader.

A stream is a hundred or a thousand small pieces. To buffer each, wake a task and resume its coroutines
costs as much as the two system calls that move it. So a reader may leave a `take` behind while it waits.
After each read from the socket, what has come is offered to that, and the reader wakes only if it declines.
Whatever comes while no reader waits is aiohttp's to buffer, within its usual limit.
"""

import asyncio
from typing import cast

from aiohttp import ClientPayloadError, StreamReader
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, RawResponseMessage

from middleware.wire import Read, Take


class Incoming(ResponseHandler):
    """One connection to a provider."""

    reads = 0  # The times that bytes have come on it.
    has_paused = False  # If so, the parser may stop at any later time, and go on only after a `readany`.

    def data_received(self, data: bytes) -> None:
        self.reads += 1
        ResponseHandler.data_received(self, data)
        body = self._payload
        if isinstance(body, _Body):
            body.offer()

    def feed_data(self, response: tuple[RawResponseMessage, StreamReader], size: int = 0) -> None:
        """A response has begun. If the request's body may lie unread, no other request may follow it.

        That one would wait behind the body, or be taken for its rest and get an error that quotes it.
        """
        head, _ = response
        if head.code >= 300 or self.writing_paused:
            self.force_close()
        ResponseHandler.feed_data(self, response, size)

    def set_exception(self, error: BaseException, *cause: BaseException) -> None:
        """If a body's framing breaks, aiohttp only closes the connection, and the reader waits on."""
        super().set_exception(error, *cause)
        body = self._payload
        if isinstance(error, HttpProcessingError) and body and not body.is_eof():
            body.set_exception(ClientPayloadError("The body is not valid HTTP."))

    def close(self) -> None:
        """A transport closes only once its buffer is empty, which a provider could put off for ever."""
        if self.transport and self.is_connected() and self.transport.get_write_buffer_size():
            self.abort()
        else:
            super().close()

    def pause_reading(self) -> None:
        self.has_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """aiohttp calls this after every read, and runs its parser again, even if nothing was ever paused."""
        if self.has_paused:
            super().resume_reading(resume_parser)


def reader_of(content: StreamReader) -> Read:
    """aiohttp's parser has made `content` and goes on feeding it, so we change its class."""
    # If it is compressed, one read may unpack to any size, and only aiohttp's own buffer bounds that.
    if content.is_eof() or content.total_compressed_bytes is not None:
        return lambda take=None: content.readany()
    content.__class__ = _Body
    return cast(_Body, content).read_on


class _Waiter(asyncio.Future[None]):
    """A reader that waits, and what has come for it. aiohttp wakes it at the body's end, or with an error."""

    def __init__(self, take: Take) -> None:
        super().__init__()
        self.take = take
        self.pieces: list[bytes] = []


class _Body(StreamReader):
    """aiohttp's reader, with `read_on` as its `Read`."""

    __slots__ = ()
    _protocol: Incoming

    async def read_on(self, take: Take | None = None) -> bytes:
        must_wait = not (self._buffer or self.is_eof() or self.exception())
        if not take or not must_wait or self._protocol.has_paused:
            return await self.readany()
        self._waiter = waiter = _Waiter(take)
        try:
            await waiter
        finally:
            self._waiter = None
        return b"".join(waiter.pieces) or await self.readany()

    def offer(self) -> None:
        """Offer what has come to the `take` of a reader that waits."""
        waiter = self._waiter
        if not isinstance(waiter, _Waiter) or not waiter.pieces or waiter.done():
            return None
        try:
            if waiter.take(b"".join(waiter.pieces)):
                return waiter.pieces.clear()
            waiter.set_result(None)
        except Exception as error:  # It belongs to the reader.
            waiter.set_exception(error)
        self._waiter = None

    def feed_data(self, data: bytes, size: int = 0) -> bool:
        if not isinstance(self._waiter, _Waiter):
            return super().feed_data(data)
        if data:
            self._waiter.pieces.append(data)
        return False

    def set_exception(self, error: BaseException, *cause: BaseException) -> None:
        self.offer()  # What came before the failure.
        super().set_exception(error, *cause)

    # aiohttp would note where each HTTP chunk lies, which nobody asks. A builtin does nothing the quickest.
    begin_http_chunk_receiving = end_http_chunk_receiving = int  # type: ignore[assignment]

"""A provider's reply on its way to the client."""

import re
from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import Struct

from ..errors import ApiError
from . import sse
from .decoding import MAX_REPLY, Decoder, Usage, reply_too_large
from .formats import Outbound

Headers = list[tuple[bytes, bytes]]

KeepAlive = Callable[[bytes], Awaitable[None]]
"""Passes a stream's comments to the client, before it is known who will answer."""

Take = Callable[[bytes], bool]
"""Deals with the next bytes of a stream without waiting, or declines with False."""

_may_be_error = re.compile(rb'error"\s*(?::\s*[{"]|[,}])').search


class Read(Protocol):
    def __call__(self, take: Take | None = None, /) -> Awaitable[bytes]:
        """The next bytes of a stream, and b"" at its end.

        While it waits, a source may offer what arrives to `take`. It then gives the first that is declined.
        """


class Reply(Struct):
    """A whole JSON body, or the start of a stream and a way to `read` on until b""."""

    model: str  # Who answered.
    format: Outbound
    headers: Headers
    body: bytes
    read: Read | None = None
    status: int = 200
    request_id: str | None = None  # The provider's.
    original: Decoder | None = None  # For a translated reply: has it as the provider wrote it.
    error_events: Callable[[ApiError], bytes] | None = None  # Ends a translated stream with a failure.
    unsent_usage: Callable[[], Usage] | None = (
        None  # What the provider reported, if the stream leaves it out.
    )


async def begun(reply: Reply, keep_alive: KeepAlive) -> Reply:
    """The reply, once it is known to be one. Raises the error that a provider sent under a 200.

    Events that only announce a reply are held back, so that a failure after them can still be retried.
    """
    if reply.read is None:
        if _may_be_error(reply.body):
            reply.format.decoder().read(reply.body)
        return reply

    decoder = reply.format.decoder()
    framer = sse.Framer()
    held = bytearray()
    data = reply.body
    while True:
        block = framer.feed(data)
        has_events = False
        for _, event in sse.events(block):
            has_events = True
            decoder.feed(event)
            if decoder.begun:
                reply.body = bytes(held) + block + framer.flush()
                return reply
        if has_events:
            held += block
        elif block:
            await keep_alive(block)
        if len(held) > MAX_REPLY:
            raise reply_too_large()
        if not (data := await reply.read()):
            break
    if not (last := sse.completed(framer.flush())):
        raise ApiError(502, "The provider's stream ended before its reply began.", "stream_broken")
    reply.body = bytes(held) + last
    return reply

"""A reply on its way from the provider's API to the client's, where the two differ."""

from collections.abc import Awaitable, Callable

from ..errors import ApiError
from ..support import HEAVY_BYTES, offload
from . import sse
from .formats import Translator
from .reply import KeepAlive, Reply


async def translated(reply: Reply, translator: Translator, on_life: KeepAlive) -> Reply:
    """`on_life` is called for what arrives and translates to nothing, with any comments in it."""
    if reply.read is None:
        reply.body = await offload(len(reply.body) > HEAVY_BYTES, lambda: translator.whole(reply.body))
    else:
        reply.read = _Stream(reply.body, reply.read, translator, on_life).read
        reply.body = await reply.read()
        reply.error_events = translator.error_events
        reply.unsent_usage = translator.unsent_usage
    reply.format = translator.format
    reply.original = translator.original or reply.original
    return reply


class _Stream:
    """A translated stream, which has the same `read` as any other."""

    def __init__(
        self, start: bytes, read: Callable[[], Awaitable[bytes]], translator: Translator, on_life: KeepAlive
    ) -> None:
        self._start = start
        self._read = read
        self._translator = translator
        self._on_life = on_life
        self._framer = sse.Framer()
        self._has_ended = False
        self._failure: ApiError | None = None  # Raised once the events before it have been read.

    async def read(self) -> bytes:
        while not (self._has_ended or self._failure):
            data = self._start or await self._read()
            self._start = b""
            if data:
                block = self._framer.feed(data)
                if self._translator.leaves(block):
                    return block
            else:
                self._has_ended = True
                rest = self._framer.flush()
                block = rest if rest.startswith(b"{") else sse.completed(rest)
            if events := self._translate(block):
                return events
            await self._on_life(block if sse.is_comments(block) else b"")
        if self._failure:
            raise self._failure
        return b""

    def _translate(self, block: bytes) -> bytes:
        events = []
        try:
            for data in sse.payloads(block) + _outside_events(block):
                events.append(self._translator.feed(data))
            if self._has_ended:
                events.append(self._translator.flush())
        except ApiError as error:
            self._failure = error
        return b"".join(events)


def _outside_events(block: bytes) -> list[bytes]:
    """Any JSON that a block ends with, in no event. Some providers report a failure that way."""
    start = 0 if block.startswith(b"{") else block.find(b"\n{")
    return [] if start < 0 else [block[start:].strip()]

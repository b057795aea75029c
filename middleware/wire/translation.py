"""A reply on its way from the provider's API to the client's, where the two differ."""

import re
from functools import partial

from ..support import HEAVY_BYTES, offload
from . import sse
from .decoding import blame_provider
from .formats import Translator
from .reply import KeepAlive, Read, Reply, Take

_paragraphs = re.compile(rb".+?(?:\n\r?\n|\r\r|\Z)", re.DOTALL).findall
_bare_json = re.compile(rb"^\{.*", re.DOTALL | re.MULTILINE).findall


async def translated(reply: Reply, translator: Translator, on_life: KeepAlive) -> Reply:
    """`on_life` is called for what arrives and translates to nothing, with any comments in it."""
    if reply.read is None:
        try:
            reply.body = await offload(len(reply.body) > HEAVY_BYTES, lambda: translator.whole(reply.body))
        except Exception as error:
            blame_provider(error)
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

    def __init__(self, start: bytes, read: Read, translator: Translator, on_life: KeepAlive) -> None:
        self._start = start
        self._read = read
        self._translator = translator
        self._on_life = on_life
        self._framer = sse.Framer()
        self._has_ended = False
        self._failure: Exception | None = None  # Raised once the events before it have been read.
        self._declined: tuple[bytes, bytes] | None = None  # What `_offer` made of the bytes that it declined.

    async def read(self, take: Take | None = None) -> bytes:
        offer = partial(self._offer, take) if take else None
        while not (self._has_ended or self._failure):
            data = self._start or await self._read(offer)
            block, events = self._declined or self._convert(data)
            self._start, self._declined = b"", None
            if events:
                return events
            await self._on_life(block if sse.is_comments(block) else b"")
        if self._failure:
            blame_provider(self._failure)
        return b""

    def _offer(self, take: Take, data: bytes) -> bool:
        block, events = self._convert(data)
        if events and not self._failure and take(events):
            return True
        self._declined = block, events
        return False

    def _convert(self, data: bytes) -> tuple[bytes, bytes]:
        """The provider's events that these bytes complete, and their translation."""
        if data:
            block = self._framer.feed(data)
        else:
            self._has_ended = True
            rest = self._framer.flush()
            block = rest if rest.lstrip().startswith(b"{") else sse.completed(rest)
        return block, self._translate(block)

    def _translate(self, block: bytes) -> bytes:
        events = []
        try:
            if not self._has_ended and (event := self._translator.shortcut(block)):
                return event
            for data in _data_in(block):
                events.append(self._translator.feed(data))
            if self._has_ended:
                events.append(self._translator.flush())
        except Exception as error:
            self._failure = error
        return b"".join(events)


def _data_in(block: bytes) -> list[bytes]:
    """That of each event, and any JSON that is in no event. Some providers report a failure that way."""
    if not (block.startswith(b"{") or b"\n{" in block):
        return sse.payloads(block)
    return [data for each in _paragraphs(block) for data in sse.payloads(each) + _bare_json(each)]

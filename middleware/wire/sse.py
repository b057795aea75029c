"""Server-sent events, split on bytes: JSON may hold U+2028, and a read may end inside a character."""

import re
from collections.abc import Iterator

from ..support import Json, dumps, loads
from .decoding import MAX_REPLY, reply_too_large

DONE = b"data: [DONE]\n\n"
HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_LINE_STARTS = (b"data:", b"event:", b"id:", b"retry:", b":")

_named_data = re.compile(rb"\ndata: (.*)\n\n").findall


class Framer:
    """Turns reads of any size into blocks of whole events."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def is_block(self, data: bytes) -> bool:
        """Whether the next read is whole events as it is, and so need not be fed."""
        return not self._rest and data.endswith(_BLANK_LINES)

    def feed(self, data: bytes) -> bytes:
        if self.is_block(data):
            return data
        rest = self._rest
        searched = max(0, len(rest) - 2)
        rest += data
        if len(rest) > MAX_REPLY:
            raise reply_too_large()
        end = 0
        for blank_line in _BLANK_LINES:
            if (start := rest.rfind(blank_line, searched)) >= 0:
                end = max(end, start + len(blank_line))
        block = bytes(memoryview(rest)[:end])
        del rest[:end]
        return block

    def flush(self) -> bytes:
        """What came after the last blank line."""
        rest = bytes(self._rest)
        self._rest.clear()
        return rest


def may_begin(start: bytes) -> bool:
    """Whether the first bytes of a body, however few, could be those of a stream."""
    start = start.lstrip(b"\xef\xbb\xbf\r\n")
    return bool(start) and any(line.startswith(start[: len(line)]) for line in _LINE_STARTS)


def events(block: bytes) -> Iterator[tuple[int, bytes]]:
    """The data of each event in a block, with the offset at which the event ends."""
    data: list[bytes] = []
    offset = 0
    for line in block.splitlines(keepends=True):
        offset += len(line)
        if line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
            data.append(line.partition(b":")[2].strip())
        elif data and line[0] in b"\r\n":
            yield offset, b"\n".join(data)
            data.clear()


def payloads(block: bytes) -> list[bytes]:
    """Like `events`, without the offsets. Quick for the usual block, whose events have one line of data."""
    if block.startswith(b"data: {"):
        found, lines_each = block[6:].removesuffix(b"\n\n").split(b"\n\ndata: "), 2
    elif block.startswith(b"event: "):
        found, lines_each = _named_data(block), 3
    else:
        found, lines_each = [], 0
    if found and block.count(b"\n") == lines_each * len(found) and b"\r" not in block:
        return found
    return [data for _, data in events(block)]


def is_comments(block: bytes) -> bool:
    """Whether a block has only comments, which providers send to keep a connection alive."""
    if not block.startswith(b":"):
        return False
    return all(line.startswith(b":") for line in block.splitlines() if line)


def completed(rest: bytes) -> bytes:
    """A stream's last event, if all that it lacks is its blank line. Otherwise nothing."""
    block = rest + b"\n\n"
    try:
        is_whole = any(data == b"[DONE]" or loads(data) for _, data in events(block))
    except (ValueError, RecursionError):
        return b""
    return block if is_whole else b""


def event(data: Json, name: str | None = None) -> bytes:
    name_line = b"event: %b\n" % name.encode() if name else b""
    return b"%bdata: %b\n\n" % (name_line, dumps(data))

"""Server-sent events, split on bytes: JSON may hold U+2028, and a read may end inside a character."""

from collections.abc import Iterator

from ..errors import ApiError
from ..support.json import Json, dumps

DONE = b"data: [DONE]\n\n"
MAX_EVENT = 64 << 20

_BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")


class Framer:
    """Turns reads of any size into blocks of whole events."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> bytes:
        rest = self._rest
        if not rest and data.endswith(_BLANK_LINES):
            return data
        searched = max(0, len(rest) - 2)
        rest += data
        if len(rest) > MAX_EVENT:
            raise ApiError(502, f"The provider sent an event of more than {MAX_EVENT >> 20} MiB.")
        end = max(
            (at + len(blank) for blank in _BLANK_LINES if (at := rest.rfind(blank, searched)) >= 0), default=0
        )
        block = bytes(rest[:end])
        del rest[:end]
        return block

    def flush(self) -> bytes:
        """What came after the last blank line."""
        rest, self._rest = bytes(self._rest), bytearray()
        return rest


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
    """Like `events`, without the offsets. Quick for the usual block, which has one line for each event."""
    found = block.removeprefix(b"data: ").removesuffix(b"\n\n").split(b"\n\ndata: ")
    if block.startswith(b"data: {") and block.count(b"\n") == 2 * len(found) and b"\r" not in block:
        return found
    return [data for _, data in events(block)]


def event(data: Json, name: str | None = None) -> bytes:
    return (b"event: %b\n" % name.encode() if name else b"") + b"data: %b\n\n" % dumps(data)

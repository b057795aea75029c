"""One conversation as a file of JSON lines.

An append is a line for each record, then a line with the key and the new head, which commits them.
Whatever follows the last commit is a torn write: it is never read, and the next append replaces it.
"""

import errno
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from .base import Head, Key

_RECORD = b'{"seq":%d,"record":%b}\n'
_SEQ = b'{"seq":'
_COMMIT = b'\n{"head":'


class Commit(msgspec.Struct):
    head: Head
    key: Key


def recover(path: Path) -> tuple[Commit, int] | None:
    """The last whole commit, and where it ends."""
    if not path.stat().st_size:
        return None
    with _mapped(path) as data:
        start = data.rfind(_COMMIT)
        while start >= 0:
            end, previous = data.find(b"\n", start + 1), data.rfind(_COMMIT, 0, start)
            # After a power cut, blocks that never reached the disk read as zeros, which JSON cannot hold.
            if end >= 0 and data.find(b"\0", previous + 1, end) < 0:
                return msgspec.json.decode(data[start:end], type=Commit), end + 1
            start = previous
    return None


def append(path: Path, end: int, commit: Commit, records: Sequence[bytes]) -> int:
    """Write durably after the commit that ends at `end`. Returns the new end."""
    lines = [_RECORD % line for line in enumerate(records, commit.head.length - len(records) + 1)]
    data = b"".join([*lines, msgspec.json.encode(commit), b"\n"])
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | (0 if end else os.O_CREAT), 0o600)
    with open(descriptor, "wb") as file:
        if file.seek(0, os.SEEK_END) > end:
            file.truncate(end)
        file.write(data)
        file.flush()
        os.fsync(descriptor)
    if not end:
        sync_directory(path.parent)
    return end + len(data)


def read(path: Path, end: int, first: int, last: int) -> list[bytes]:
    """Committed records `first` to `last`, which must exist."""
    records = []
    with _mapped(path, end) as data:
        data.seek(_locate(data, first))
        for seq in range(first, last + 1):
            if not (line := data.readline()).startswith(_SEQ):
                line = data.readline()
            if not line.startswith(b"%b%d," % (_SEQ, seq)):
                raise OSError(errno.EBADMSG, "a record is missing")
            records.append(line[line.index(b":", len(_SEQ)) + 1 : -2])
    return records


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _locate(data: mmap.mmap, seq: int) -> int:
    """Where a record's line starts, by bisection."""
    low, high = 0, len(data)
    while high - low > 1:
        middle = (low + high) // 2
        start = data.find(b"\n" + _SEQ, middle - 1, high + len(_SEQ)) + 1
        if start and int(data[start + len(_SEQ) : data.find(b",", start)]) <= seq:
            low = start
        else:
            high = middle
    return low


@contextmanager
def _mapped(path: Path, size: int = 0) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as data:
        yield data

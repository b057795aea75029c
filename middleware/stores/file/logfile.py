"""One conversation as a file of JSON lines.

A write is a line for each record, then a commit line with the key, the new head and a checksum of the
write. A file is sound up to the end of the last write that is whole and has only whole writes before it.
What follows may be a write that a crash tore, or acknowledged turns behind a damaged byte. The two can
look alike, so nothing here removes it.
"""

import errno
import json
import mmap
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..base import Head, Key

_RECORD_START = b'{"seq":'
_RECORD_PREFIX = _RECORD_START + b'%d,"record":'
_RECORD_SUFFIX = b"}\n"
_COMMIT_START = b'{"head":'


class Damaged(OSError):
    """A file is not as it was written."""

    def __init__(self) -> None:
        super().__init__(errno.EBADMSG, "a conversation's file is damaged")


class _Commit(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    head: Head
    key: Key
    crc: int | None = None  # Format 1 has none.


class Write(NamedTuple):
    """A whole write, and the offset at which it ends."""

    key: Key
    head: Head
    end: int


def final_write(path: Path) -> Write | None:
    """The write that ends the file, if it is whole. Earlier ones are not read."""
    with suppress(Damaged), _mapped(path) as data:
        last_commit = data.rfind(b"\n" + _COMMIT_START)
        previous_commit = data.rfind(b"\n" + _COMMIT_START, 0, max(last_commit, 0))
        length = 0
        if previous_commit >= 0:
            data.seek(previous_commit + 1)
            length = _decode_commit(data.readline()).head.length
        write = _read_write(data, length)
        if write.end == len(data):
            return write
    return None


def sound_writes(path: Path) -> Iterator[Write]:
    """Every write from the start of the file, up to the first that is not whole."""
    with suppress(Damaged), _mapped(path) as data:
        length = 0
        while data.tell() < len(data):
            write = _read_write(data, length)
            length = write.head.length
            yield write


def append(path: Path, end: int, key: Key, head: Head, records: Sequence[bytes]) -> int:
    """Write durably to a file that must end at `end`. Returns the new end."""
    data = _encode_write(key, head, records)
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        if os.lseek(descriptor, 0, os.SEEK_END) != end:
            raise Damaged
        try:
            write_durably(descriptor, data)
        except OSError:
            _undo_append(path, end)
            raise
    finally:
        os.close(descriptor)
    if end == 0:
        sync_directory(path.parent)
    return end + len(data)


def revised(
    path: Path, end: int, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
) -> Iterator[bytes]:
    """What a file that must end at `end` holds after a rewrite, one write at a time.

    The writes stay apart, so that later damage costs no more than it would have.
    """
    with _mapped(path) as data:
        if len(data) != end:
            raise Damaged
        length = 0
        while (start := data.tell()) < end:
            write = _read_write(data, length)
            numbers = range(length + 1, write.head.length + 1)
            length = write.head.length
            takes_head = write.end == end and not records
            if not takes_head and replacements.keys().isdisjoint(numbers):
                yield data[start : write.end]
                continue
            data.seek(start)
            old = {seq: _decode_record(data.readline(), seq) for seq in numbers}
            data.seek(write.end)
            new = [replacements.get(seq, record) for seq, record in old.items()]
            yield _encode_write(write.key, head if takes_head else write.head, new)
    if records:
        yield _encode_write(write.key, head, records)


def read(path: Path, first: int, last: int) -> list[bytes]:
    """Committed records `first` to `last`, which must exist."""
    records = []
    with _mapped(path) as data:
        data.seek(_locate(data, first))
        for seq in range(first, last + 1):
            line = data.readline()
            if line.startswith(_COMMIT_START):
                line = data.readline()
            records.append(_decode_record(line, seq))
    return records


def write_durably(descriptor: int, data: bytes) -> None:
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[os.write(descriptor, remaining) :]
    os.fsync(descriptor)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _undo_append(path: Path, end: int) -> None:
    """Take back a write that failed, so that it holds no space and is not mistaken for damage."""
    if end == 0:
        path.unlink()
    else:
        os.truncate(path, end)


def _encode_write(key: Key, head: Head, records: Sequence[bytes]) -> bytes:
    numbered = enumerate(records, head.length - len(records) + 1)
    lines = b"".join([_RECORD_PREFIX % seq + record + _RECORD_SUFFIX for seq, record in numbered])
    commit = _Commit(head, key, _checksum(zlib.crc32(lines), key, head))
    return lines + msgspec.json.encode(commit) + b"\n"


def _read_write(data: mmap.mmap, length: int) -> Write:
    """Read and check the write at the current position, which follows `length` records."""
    start = data.tell()
    count = crc = 0
    while (line := data.readline()).startswith(_RECORD_START):
        count += 1
        crc = zlib.crc32(line, crc)
    commit = _decode_commit(line)
    end = data.tell()
    if commit.head.length != length + count:
        raise Damaged
    if commit.crc is None:
        data.seek(start)
        for seq in range(length + 1, commit.head.length + 1):
            _decode_record(data.readline(), seq)
        data.seek(end)
    elif commit.crc != _checksum(crc, commit.key, commit.head):
        raise Damaged
    return Write(commit.key, commit.head, end)


def _checksum(crc_of_records: int, key: Key, head: Head) -> int:
    return zlib.crc32(msgspec.json.encode((key, head)), crc_of_records)


def _decode_commit(line: bytes) -> _Commit:
    if not line.endswith(b"}\n"):
        raise Damaged
    try:
        return msgspec.json.decode(line, type=_Commit)
    except (msgspec.DecodeError, ValueError):
        raise Damaged from None


def _decode_record(line: bytes, seq: int) -> bytes:
    prefix = _RECORD_PREFIX % seq
    record = line[len(prefix) : -len(_RECORD_SUFFIX)]
    is_framed = line.startswith(prefix) and line.endswith(_RECORD_SUFFIX)
    if not is_framed or not _is_json(record):
        raise Damaged
    return record


def _is_json(record: bytes) -> bool:
    try:
        msgspec.json.decode(record)
    except (msgspec.DecodeError, ValueError):
        try:
            json.loads(record.decode())  # Slower, but it accepts half of a surrogate pair, as records may.
        except ValueError:
            return False
    return True


def _locate(data: mmap.mmap, seq: int) -> int:
    """Where a record's line starts, by bisection."""
    low, high = 0, len(data)
    while high - low > 1:
        middle = (low + high) // 2
        newline = data.find(b"\n" + _RECORD_START, middle - 1, high + len(_RECORD_START))
        if newline >= 0 and _seq_at(data, newline + 1) <= seq:
            low = newline + 1
        else:
            high = middle
    return low


def _seq_at(data: mmap.mmap, line_start: int) -> int:
    digits = data[line_start + len(_RECORD_START) : data.find(b",", line_start)]
    if not digits.isdigit():
        raise Damaged
    return int(digits)


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    if size_of(path) == 0:
        raise Damaged
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def size_of(path: Path) -> int:
    """The file's size, or 0 if it is missing."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0

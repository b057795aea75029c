"""Records as the rows that a store holds, and what each takes in memory. Large ones are done in a thread."""

import gc
import sys
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import convert, to_builtins
from msgspec.structs import replace

from ..messages import ITEMS
from ..support import HEAVY_BYTES, count_values, dumps, loads, offload
from .records import Entry, Record, decode

MANY_RECORDS = 500  # Work on more than these belongs in a thread.

_BYTES_A_VALUE = 56
_SMALL_ROW = 4096  # Bytes. Below this, an estimate that counts the commas in text too will do.


async def rows_of(entries: Sequence[Entry], is_heavy: bool) -> list[bytes]:
    """New entries as rows to store. This also gives each its size."""

    def measure() -> None:
        for entry, row in zip(entries, rows, strict=True):
            entry.size = _size_in_memory(row, entry.record)

    if is_heavy or len(entries) > MANY_RECORDS:
        rows = await offload(True, lambda: [_row_in_pieces(entry.record) for entry in entries])
    else:
        rows = [dumps(entry.record) for entry in entries]
    await offload(is_heavy or sum(map(len, rows)) > HEAVY_BYTES, measure)
    return rows


async def rows_by_number(records: Mapping[int, Record]) -> dict[int, bytes]:
    """Rows to store in the place of others, which may be of any size."""
    return await offload(True, lambda: {seq: _row_in_pieces(record) for seq, record in records.items()})


async def entries_of(rows: Sequence[bytes], first: int) -> list[Entry]:
    """Stored rows, decoded and numbered from `first`."""

    def decode_all() -> list[Entry]:
        entries = []
        for seq, row in enumerate(rows, first):
            record = convert(loads(row), Record) if len(row) > HEAVY_BYTES else decode(row)
            entries.append(Entry(seq, record, _size_in_memory(row, record)))
        return entries

    return await offload(sum(map(len, rows)) > HEAVY_BYTES, decode_all)


def _row_in_pieces(record: Record) -> bytes:
    """By way of a dict, because `dumps` takes no struct apart."""
    fields = to_builtins(replace(record, messages=[]))
    if record.messages:
        fields["messages"] = record.messages
    return dumps(fields)


def _size_in_memory(row: bytes, record: Record) -> int:
    """About the bytes that a row takes once it is decoded, and has been encoded for a prompt."""
    decoded = encoded = len(row)
    if not row.isascii():  # Python then keeps a string's UTF-8, and up to four bytes for each character too.
        decoded += 4 * len(row) if len(row) > HEAVY_BYTES else sys.getsizeof(row.decode(errors="replace"))
    for message in record.messages:
        if ITEMS in message and isinstance(message.get("content"), str):
            encoded -= len(message["content"])  # The row has this text twice, and a prompt only once.
    return decoded + encoded + _BYTES_A_VALUE * _values_in(row, record)


def _values_in(row: bytes, record: Record) -> int:
    """About how many values a row holds."""
    if len(row) <= _SMALL_ROW:  # Removing a rare byte is several times quicker than counting it.
        return len(row) - len(row.replace(b",", b"").replace(b"[", b""))
    if len(row) > HEAVY_BYTES:  # This way lets other threads run.
        return count_values(row)
    values = 0
    level = [msgspec.to_builtins(record)]
    while level := gc.get_referents(*level):  # A long text is then one step.
        values += len(level)
    return values

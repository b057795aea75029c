"""Moves the records of a format-1 file into slots.

The old table's pages may hold stray copies of any record, even of one deleted long ago. They are all
zeroed as the table empties. Each batch is a transaction that reuses the pages which the last one freed, so
the move needs little free space, goes on after a crash, and can be shared between processes.
"""

import asyncio

import aiosqlite

from .connection import empty_wal, query
from .slots import PART_SIZE

_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 10_000
_LARGEST_OLD_PART = 256 << 10  # Format 1 cut a long record into larger parts, and counted them from 0.

_HAS_OLD_TABLE = "SELECT 1 FROM sqlite_master WHERE name = 'backscroll_old_records'"
_BATCH_END = f"""
    SELECT max(rowid) FROM (
        SELECT rowid, sum(size) OVER (ORDER BY rowid) AS total
        FROM (
            SELECT rowid, length(body) AS size FROM backscroll_old_records ORDER BY rowid LIMIT {_BATCH_ROWS}
        )
    ) WHERE total <= {_BATCH_BYTES}"""
_OLD_PARTS = """
    SELECT log, seq, part, body FROM backscroll_old_records
    WHERE rowid <= ? AND log IN (SELECT log FROM backscroll_conversations)"""


async def move_old_records(connection: aiosqlite.Connection) -> None:
    if not await query(connection, _HAS_OLD_TABLE):
        return
    while await _move_batch(connection):
        await asyncio.sleep(0.005)  # Lets another process have the lock before it gives up.
    await empty_wal(connection)


async def _move_batch(connection: aiosqlite.Connection) -> bool:
    """Move the first rows, or drop the table if it is empty. False once it is gone."""
    await query(connection, "BEGIN IMMEDIATE")
    has_old_table = bool(await query(connection, _HAS_OLD_TABLE))
    if has_old_table:
        [(last_row,)] = await query(connection, _BATCH_END)
        if last_row is None:
            await query(connection, "DROP TABLE backscroll_old_records")
        else:
            await _move_rows(connection, last_row)
    await connection.commit()
    return has_old_table


async def _move_rows(connection: aiosqlite.Connection, last_row: int) -> None:
    old_parts = await query(connection, _OLD_PARTS, [last_row])
    await query(connection, "DELETE FROM backscroll_old_records WHERE rowid <= ?", [last_row])
    new_parts = (
        (log, seq, part * _LARGEST_OLD_PART + offset, body[offset : offset + PART_SIZE])
        for log, seq, part, body in old_parts
        for offset in range(0, len(body), PART_SIZE)
    )
    await connection.executemany("INSERT INTO new_parts VALUES (?, ?, ?, ?)", new_parts)

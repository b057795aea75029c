"""Moves the records of a format-1 file into slots.

The old table's pages may hold stray copies of any record, even of one deleted long ago. They are all
zeroed as the table empties. Each batch is a transaction that reuses the pages which the last one freed, so
the move needs little free space, goes on after a crash, and can be shared between processes.
"""

import asyncio

import aiosqlite

from .connection import empty_wal, query
from .slots import PART_SIZE

_HAS_OLD_TABLE = "SELECT 1 FROM sqlite_master WHERE name = 'backscroll_old_records'"
_BATCH = "rowid IN (SELECT rowid FROM backscroll_old_records ORDER BY rowid LIMIT 1000)"
# Format 1 counted a record's parts. Now each is numbered by its offset.
_COPY_BATCH = f"""
    INSERT INTO new_parts SELECT log, seq, part * {PART_SIZE}, body FROM backscroll_old_records
    WHERE {_BATCH} AND log IN (SELECT log FROM backscroll_conversations)"""
_DELETE_BATCH = f"DELETE FROM backscroll_old_records WHERE {_BATCH} RETURNING 1"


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
        await query(connection, _COPY_BATCH)
        if not await query(connection, _DELETE_BATCH):
            await query(connection, "DROP TABLE backscroll_old_records")
    await connection.commit()
    return has_old_table

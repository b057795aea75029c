"""The SQLite store.

Once it is open, every write is a single statement that commits by itself. So no lock is held while Python
runs, and a cancelled call leaves no transaction open.
"""

import asyncio
import sqlite3
from collections.abc import Sequence
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from pathlib import Path

import aiosqlite

from ....support.work import offload
from ...base import Head, Key
from .. import statements
from ..batch import Batcher
from ..schema import ADD_OWNERS, Schema
from ..statements import Params, Row
from ..store import Part, SQLStore, head_from
from . import appends, slots, staging
from .connection import connect, create_file, empty_wal, query, result_code, run_script, try_to_empty_wal
from .reserve import Reserve
from .upgrade import move_old_records

_WORDS = {
    "serial": "INTEGER",
    "key": "BLOB",
    "blob": "BLOB",
    "table": "",
    "by_owner": "",
    "unless_present": "ON CONFLICT DO NOTHING",
    "on_same_fingerprint": "ON CONFLICT (fingerprint) DO UPDATE SET",
}
_DATABASE_BYTES = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_EXPIRE_BATCH = """
    DELETE FROM backscroll_conversations
    WHERE log IN (SELECT log FROM backscroll_conversations WHERE updated < :cutoff LIMIT :limit)"""

_RESERVE_STEP = 256 << 10  # How much may be appended before the reserve is looked at again.
_APPEND_OVERHEAD = 256  # Bytes of index and head, roughly.
_EXPIRED_AT_ONCE = 500
_SLOTS_AT_ONCE = 4096


class SQLiteStore(SQLStore):
    errors = (OSError, sqlite3.Error)
    schema = Schema(
        _WORDS,
        "SELECT 1 FROM sqlite_master WHERE name = 'backscroll_migrations'",
        own_steps={2: slots.MIGRATION, 3: ADD_OWNERS},
    )
    part_size = slots.PART_SIZE

    _writer: aiosqlite.Connection
    _reader: aiosqlite.Connection  # Has its own thread, so that reads don't wait for a sync.
    _loop_reader: sqlite3.Connection  # Used on the event loop.

    def __init__(self, path: Path, ttl: float | None) -> None:
        super().__init__(ttl)
        self._path = path.absolute()
        self._connections = AsyncExitStack()
        self._appends = Batcher(self._commit, 64)
        self._scrubs = Batcher(self._scrub_once, 1000)
        self._refused_tickets: set[int] = set()
        self._reserve = Reserve(self._path)
        self._bytes_covered = 0  # What may still be appended on the strength of the reserve.
        self._scrub_is_owed = False
        self._unwanted_stages: list[range] = []  # The next scrub discards them.

    async def open(self) -> None:
        await asyncio.to_thread(create_file, self._path)
        try:
            await self._open()
        except sqlite3.Error as error:
            if not self._is_out_of_space(error):
                raise
            await asyncio.to_thread(self._reserve.release)
            await self._open()
        await asyncio.to_thread(self._reserve.refill)
        with suppress(
            *self.errors
        ):  # A crash may have interrupted a large append, or either step of an erasure.
            if await query(self._reader, staging.HAS_ANY):
                self._unwanted_stages.append(staging.ALL)
            if self._unwanted_stages or await query(self._reader, slots.HAS_SLOTS_TO_ERASE):
                await self._scrub()
            else:
                await try_to_empty_wal(self._writer)

    async def _open(self) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(asyncio.to_thread, self._reserve.shrink_if_unused)
            self._writer = await connect(self._path, stack)
            await self._migrate()
            await self._writer.create_function("refuse", 1, self._refused_tickets.add)
            await run_script(self._writer, slots.PLACING + appends.setup(_WORDS) + staging.setup(_WORDS))
            await move_old_records(self._writer)
            self._reader = await connect(self._path, stack)
            self._loop_reader = stack.enter_context(closing(sqlite3.connect(self._path, timeout=0)))
            self._connections = stack.pop_all()

    async def _migrate(self) -> None:
        run = partial(query, self._writer)
        try:
            await run("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            is_read_only = result_code(error) == sqlite3.SQLITE_READONLY
            if is_read_only and await self.schema.is_current(run):
                return
            raise
        await self.schema.migrate(run)
        await self._writer.commit()

    async def close(self) -> None:
        await self._appends.drain()
        await self._scrubs.drain()
        await self._connections.aclose()
        self._bytes_covered = 0

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        if after:  # Most turns only ask whether anything has changed.
            for row in await self._look_up(statements.HEAD, self._params(key)):
                head = head_from(row)
                if head.length <= after:
                    return head, []
        return await super().tail(key, after, limit)

    async def sweep(self) -> bool:
        if self._scrub_is_owed:
            await self._scrub()
        return await super().sweep()

    async def _remove_some_expired(self) -> bool:
        # In one statement, so that a page which many of them share is written once.
        removed = await self._change(
            _EXPIRE_BATCH, {"cutoff": self.expiry_cutoff(), "limit": _EXPIRED_AT_ONCE}
        )
        if removed:
            await self._scrub()
        return removed == _EXPIRED_AT_ONCE

    def _is_out_of_space(self, error: Exception) -> bool:
        # A quota, a limit on a file's size, or no room for the -shm file comes as a plain I/O error.
        return result_code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)

    async def _fetch(self, sql: str, params: Params) -> Sequence[Row]:
        return await query(self._reader, sql, params)

    def _params(self, key: Key, **params: int) -> Params:
        # Python's sqlite3 searches in vain for an adapter for each `bytes`, but binds a bytearray at once.
        params["cutoff"] = self.expiry_cutoff()
        return {"tenant": bytearray(key.tenant, "utf-8"), "id": bytearray(key.id, "utf-8"), **params}

    async def _look_up(self, sql: str, params: Params) -> Sequence[Row]:
        # A thread would cost far more than the query, and a reader never waits for a lock in WAL mode.
        try:
            return self._loop_reader.execute(sql, params).fetchall()
        except sqlite3.OperationalError:
            return await self._fetch(sql, params)

    async def _change(self, sql: str, params: Params) -> int:
        # Only deletes come this way, so they may draw on the reserve.
        sql = f"{sql} RETURNING 1"
        try:
            return len(await query(self._writer, sql, params))
        except sqlite3.Error as error:
            if not self._is_out_of_space(error):
                raise
        await self._make_room()
        return len(await query(self._writer, sql, params))

    async def _append(self, params: Params, parts: list[Part]) -> bool:
        if len(parts) > staging.MOST_PARTS:
            return await self._append_in_pieces(params, parts)
        append = appends.encode(params, parts)
        size = appends.size(append)
        self._bytes_covered -= size + _APPEND_OVERHEAD
        if self._bytes_covered < 0:
            await self._cover(size)
        return await self._appends.submit(append)

    async def _append_in_pieces(self, params: Params, parts: list[Part]) -> bool:
        await self._cover(sum([len(body) for _, _, body in parts]))
        while True:
            stage = staging.new_stage()
            try:
                is_appended = await staging.append(self._writer, stage, params, parts)
            except BaseException:  # Cancellation too, so the erasing is not waited for.
                self._discard(stage).add_done_callback(asyncio.Future.exception)
                raise
            if not is_appended:
                await self._discard(stage)
            if is_appended is not None:
                return is_appended

    def _discard(self, stage: int) -> asyncio.Future[None]:
        """Start to erase a stage. If that fails, the next sweep or delete does it."""
        self._unwanted_stages.append(range(stage, stage + 1))
        return self._scrubs.submit(None)

    async def _rewrite(self, params: Params, parts: list[Part]) -> bool:
        rewrite = await offload(len(parts) > staging.MOST_PARTS, lambda: appends.encode(params, parts))
        await self._cover(appends.size(rewrite))
        was_owed, self._scrub_is_owed = self._scrub_is_owed, True  # In case this call is cancelled.
        try:
            await query(self._writer, *appends.statement("rewrites", [rewrite]))
        except sqlite3.IntegrityError:
            if was_owed:  # This may be the repeat of a rewrite that stopped short of it.
                await self._scrub()
            return False
        await self._scrub()
        return True

    async def _commit(self, batch: list[appends.Append]) -> list[bool]:
        self._refused_tickets.clear()
        await query(self._writer, *appends.statement("appends", batch))
        return [ticket not in self._refused_tickets for ticket in range(len(batch))]

    async def probe(self, size: int) -> None:
        # A transaction that is rolled back never reaches the disk, so this writes a row of its own.
        await self._cover(size)
        await query(self._writer, "REPLACE INTO backscroll_probe VALUES (1, randomblob(?))", [size])

    async def _cover(self, size: int) -> None:
        """Make sure that deleting would still work after a write of this size, and the next few."""
        covered = self._bytes_covered
        self._bytes_covered = _RESERVE_STEP  # At once, so that concurrent appends don't all come here.
        try:
            [(database_bytes,)] = await query(self._writer, _DATABASE_BYTES)
            await asyncio.to_thread(self._reserve.cover, database_bytes + size * 5 // 4 + _RESERVE_STEP)
        except BaseException:
            self._bytes_covered = min(covered, 0)
            raise

    async def _make_room(self) -> None:
        self._bytes_covered = 0
        await asyncio.to_thread(self._reserve.release)
        await empty_wal(self._writer)

    async def _scrub(self) -> None:
        await self._scrubs.submit(None)

    async def _scrub_once(self, requests: list[None]) -> list[None]:
        """Zero the slots of deleted and replaced records, and empty the WAL, which has their old images."""
        self._scrub_is_owed = True
        while self._unwanted_stages:
            stages = self._unwanted_stages[0]
            await self._change(staging.DISCARD, {"first": stages[0], "last": stages[-1]})
            del self._unwanted_stages[0]
        await self._erase_slots()
        try:
            await empty_wal(self._writer)
        except sqlite3.Error as error:
            if not self._is_out_of_space(error):
                raise
            await self._make_room()
        self._scrub_is_owed = False
        await asyncio.to_thread(self._reserve.refill)
        return requests

    async def _erase_slots(self) -> None:
        limit = _SLOTS_AT_ONCE
        while await query(self._writer, slots.HAS_SLOTS_TO_ERASE):
            try:
                await self._change(slots.ERASE_SLOTS, {"limit": limit})
            except sqlite3.Error as error:
                if limit == 1 or not self._is_out_of_space(error):
                    raise
                limit //= 4  # Every page that a statement changes must fit in the WAL.

"""`sqlite://`: one file in WAL mode, which several processes may share.

Every write is a single statement that commits by itself, so no lock is held while Python runs, and a
cancelled call leaves no transaction open. Appends go through a temporary view whose triggers do the
conditional work: a whole group of them is one statement, one thread hop and one sync.
"""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, closing, suppress
from itertools import accumulate
from operator import itemgetter
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import aiosqlite
import msgspec

from ...errors import ConfigError
from ..backend import TIMEOUT
from ..base import Head, Key
from . import statements
from .batch import Batcher
from .statements import Params, Row
from .store import Part, SQLStore

T = TypeVar("T")

_SETTINGS = """
    PRAGMA page_size = 8192;
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = 16777216;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = ON;
    PRAGMA foreign_keys = ON;
    PRAGMA temp_store = MEMORY;"""
_SIZE = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
_LARGE = 4 * 2**20
_VACUUM_UP_TO = 16 * 2**20

_FIELDS = statements.parameters(statements.ADVANCE)
_COLUMNS = ["ticket", *_FIELDS, "cuts", "bodies"]
_VIEW = f"CREATE TEMP VIEW appends AS SELECT {', '.join(f'NULL AS {column}' for column in _COLUMNS)}"
_ROW = f"({', '.join('?' * len(_COLUMNS))})"
_TRIGGER = f"""
    CREATE TEMP TRIGGER {{name}} INSTEAD OF INSERT ON appends WHEN {{condition}} BEGIN
        {{move_head}};
        INSERT INTO backscroll_records
            SELECT log, json_extract(value, '$[0]'), json_extract(value, '$[1]'),
                substr(:bodies, json_extract(value, '$[2]'), json_extract(value, '$[3]'))
            FROM (SELECT log FROM backscroll_conversations WHERE {statements.KEY}), json_each(:cuts)
            WHERE changes();
        SELECT refuse(:ticket) WHERE NOT changes();
    END"""
_fields = itemgetter(*_FIELDS)


class SQLiteStore(SQLStore):
    errors = (OSError, sqlite3.Error)
    words: ClassVar = {
        "serial": "INTEGER",
        "key": "BLOB",
        "blob": "BLOB",
        "table": "",
        "unless_present": "ON CONFLICT DO NOTHING",
    }
    part_size = 1600  # A row that doesn't fit starts a new page, so this bounds a page's slack to a fifth.

    _reader: aiosqlite.Connection  # Has its own thread, so that reads don't wait for a sync.
    _writer: aiosqlite.Connection
    _glance: sqlite3.Connection

    def __init__(self, path: Path, ttl: float | None) -> None:
        super().__init__(ttl)
        self._path = path.absolute()
        self._connections = AsyncExitStack()
        self._appends = Batcher(self._commit, 64)
        self._scrubs = Batcher(self._scrub_once, 1000)
        self._refused: set[int] = set()
        self._deleted = False

    async def open(self) -> None:
        await asyncio.to_thread(self._create)
        async with AsyncExitStack() as stack:
            self._writer = writer = await self._connect(stack)
            await _patiently(lambda: writer.execute_fetchall("BEGIN IMMEDIATE"))
            await self._migrate(lambda sql: _query(writer, sql))
            await writer.commit()
            await writer.create_function("refuse", 1, self._refused.add)
            await _query(writer, _VIEW)
            for name, condition, move_head in (
                ("creating", ":expected = 0", statements.CREATE.format_map(self.words)),
                ("advancing", ":expected != 0", statements.ADVANCE),
            ):
                trigger = _TRIGGER.format(name=name, condition=condition, move_head=move_head)
                await _query(writer, statements.rewrite(trigger, "new.{}".format))
            self._reader = await self._connect(stack)
            self._glance = stack.enter_context(closing(sqlite3.connect(self._path, timeout=0)))
            self._connections = stack.pop_all()

    async def close(self) -> None:
        await self._appends.drain()
        await self._scrubs.drain()
        await self._connections.aclose()

    def _create(self) -> None:
        """SQLite gives its -wal and -shm files the permissions of this one."""
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):  # Opening and closing a live database would drop our locks on it.
            self._path.touch(0o600, exist_ok=False)

    async def _connect(self, stack: AsyncExitStack) -> aiosqlite.Connection:
        connecting = aiosqlite.connect(self._path, isolation_level=None, timeout=0.01)
        connection = await stack.enter_async_context(connecting)
        try:
            await _patiently(lambda: connection.executescript(_SETTINGS))
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN):
                raise ConfigError(f"store.url: {self._path} is not a SQLite database we can use.") from error
            raise
        return connection

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        """Most turns only ask whether anything has changed, and a thread would cost far more than that does.

        A reader never waits for a lock in WAL mode, and an active conversation's head is in the page cache.
        """
        if after:
            with suppress(sqlite3.OperationalError):
                rows = self._glance.execute(statements.HEAD, self._params(key)).fetchall()
                if rows and (head := Head(*rows[0])).length <= after:
                    return head, []
        return await super().tail(key, after, limit)

    async def _fetch(self, sql: str, params: Params) -> Sequence[Row]:
        return await _query(self._reader, sql, params)

    async def _change(self, sql: str, params: Params) -> int:
        changed = len(await _query(self._writer, f"{sql} RETURNING 1", params))
        self._deleted |= changed > 0
        return changed

    async def _append(self, params: Params, parts: list[Part]) -> bool:
        bodies = [body for _, _, body in parts]
        starts = accumulate(map(len, bodies), initial=1)
        cuts = [(seq, part, next(starts), len(body)) for seq, part, body in parts]
        row = (*_fields(params), msgspec.json.encode(cuts).decode(), b"".join(bodies))
        if len(row[-1]) < _LARGE:
            return await self._appends.submit(row)
        # Copying so much from the WAL takes longer than writing it, and need not hold up other writers.
        try:
            await _query(self._writer, "PRAGMA wal_autocheckpoint = 0")
            appended = await self._appends.submit(row)
            await _query(self._reader, "PRAGMA wal_checkpoint(PASSIVE)")
            return appended
        finally:
            await _query(self._writer, "PRAGMA wal_autocheckpoint = 1000")

    async def _commit(self, rows: list[tuple[Any, ...]]) -> list[bool]:
        self._refused.clear()
        values = [value for ticket, row in enumerate(rows) for value in (ticket, *row)]
        await _query(self._writer, f"INSERT INTO appends VALUES {','.join([_ROW] * len(rows))}", values)
        return [ticket not in self._refused for ticket in range(len(rows))]

    async def _scrub(self) -> None:
        await self._scrubs.submit(None)

    async def _scrub_once(self, requests: list[None]) -> list[None]:
        """`secure_delete` zeroes rows and free pages, but the WAL has their old images until it is emptied.

        It also misses the copy that a row can leave in a page's unused space when SQLite rebalances.
        Only rewriting the file removes those, which holds up every writer, so only a small file gets it.
        """
        deleted, self._deleted = self._deleted, False
        if deleted and (await _query(self._writer, _SIZE))[0][0] <= _VACUUM_UP_TO:
            await _query(self._writer, "VACUUM")
        async with asyncio.timeout(TIMEOUT):
            while (await _query(self._writer, "PRAGMA wal_checkpoint(TRUNCATE)"))[0][0]:
                await asyncio.sleep(0.02)
        return requests


async def _query(connection: aiosqlite.Connection, sql: str, params: Any = ()) -> list[Row]:
    return list(await _patiently(lambda: connection.execute_fetchall(sql, params)))


async def _patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """Wait out another process's lock. SQLite's own wait can't be cancelled, and can starve."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            return await attempt()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            if time.monotonic() > deadline:
                raise TimeoutError from error
        await asyncio.sleep(0.001)

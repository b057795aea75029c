"""Connections to the file, and queries that wait out another process's lock."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite

from ....errors import ConfigError
from ...backend import TIMEOUT
from ..statements import Row

T = TypeVar("T")

PAGE_SIZE = 8192

_SETTINGS = f"""
    PRAGMA page_size = {PAGE_SIZE};
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = 16777216;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = ON;
    PRAGMA recursive_triggers = ON;
    PRAGMA temp_store = MEMORY;"""


def create_file(path: Path) -> None:
    """Create the file, private, if it is missing. SQLite gives its -wal and -shm the same permissions."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):  # Opening and closing a live database would drop our locks on it.
        path.touch(0o600, exist_ok=False)


async def connect(path: Path, stack: AsyncExitStack) -> aiosqlite.Connection:
    """A connection with a thread of its own, which `stack` closes."""
    connection = await stack.enter_async_context(aiosqlite.connect(path, isolation_level=None, timeout=0.01))
    try:
        await run_script(connection, _SETTINGS)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN):
            raise ConfigError(f"store.url: {path} is not a SQLite database we can use.") from error
        raise
    return connection


async def query(connection: aiosqlite.Connection, sql: str, params: Any = ()) -> list[Row]:
    return list(await _retry_while_locked(lambda: connection.execute_fetchall(sql, params)))


async def run_script(connection: aiosqlite.Connection, script: str) -> None:
    await _retry_while_locked(lambda: connection.executescript(script))


async def empty_wal(connection: aiosqlite.Connection) -> None:
    """Copy the write-ahead log into the database, and cut it to nothing."""
    async with asyncio.timeout(TIMEOUT):
        while not await try_to_empty_wal(connection):
            await asyncio.sleep(0.02)


async def try_to_empty_wal(connection: aiosqlite.Connection) -> bool:
    """False if another connection is using it."""
    [(is_blocked, _, _)] = await query(connection, "PRAGMA wal_checkpoint(TRUNCATE)")
    return not is_blocked


def result_code(error: Exception) -> int:
    """SQLite's primary code for the error, or 0 if it is not one of SQLite's."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


async def _retry_while_locked(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat `attempt` until the lock is free. SQLite's own wait can't be cancelled, and can starve."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            return await attempt()
        except sqlite3.OperationalError as error:
            if result_code(error) != sqlite3.SQLITE_BUSY:
                raise
            if time.monotonic() > deadline:
                raise TimeoutError from error
        await asyncio.sleep(0.001)

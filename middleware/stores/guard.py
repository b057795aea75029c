"""The boundary around a back end: deadlines, safe errors, connecting on demand, and upkeep."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import Any, TypeVar, TypeVarTuple

from ..errors import ConfigError, StoreError
from ..support.deadline import Deadline
from .backend import TIMEOUT, Backend
from .base import Head, Key
from .deletions import Mark

T = TypeVar("T")
Args = TypeVarTuple("Args")

logger = logging.getLogger("backscroll.store")

# A large call has longer to finish: the slowest rates that still count as working.
_BYTES_A_SECOND = 2_000_000
_RECORDS_A_SECOND = 2_000
_USERS_A_SECOND = 100
_SWEEP_INTERVAL = 300.0

_WRITE_TRUSTED_FOR = 5.0  # Seconds for which one good write vouches for the next.
_ROUTINE_PROBE_BYTES = 1 << 10
# After a failure, a probe is as large as the write that failed, or it could fit where no turn does.
_LEAST_PROBE_BYTES_AFTER_FAILURE = 64 << 10
_MOST_PROBE_BYTES = 1 << 20


class GuardedStore:
    """The `Store` that callers see, around any back end."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._errors: tuple[type[Exception], ...] = (ConfigError, *backend.errors)
        self._ready = False
        self._closed = False
        self._calls_under_way = 0
        self._writable_until = 0.0
        self._probe_bytes = _ROUTINE_PROBE_BYTES
        self._probing: asyncio.Task[None] | None = None
        self._opening: asyncio.Task[None] | None = None
        self._sweeping: asyncio.Task[None] | None = None

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        return await self._call(TIMEOUT, self._backend.tail, key, after, limit)

    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]:
        return await self._call(TIMEOUT, self._backend.read, key, generation, max(first, 1), last)

    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool:
        return await self._write(records, self._backend.append, key, head, records)

    async def rewrite(
        self, key: Key, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
    ) -> bool:
        stored = head.length - len(records)
        if not all(1 <= seq <= stored for seq in replacements):
            raise ValueError("only a record that is already stored can be replaced")
        if stored < 1:
            return False
        written = [*records, *replacements.values()]
        return await self._write(written, self._backend.rewrite, key, head, records, replacements)

    async def conversations(
        self, tenant: str, limit: int, after: tuple[str, Head] | None = None, user: str = ""
    ) -> list[tuple[str, Head]]:
        return await self._call(TIMEOUT, self._backend.conversations, tenant, limit, after, user)

    async def users(self, tenant: str, limit: int, after: str = "") -> list[str]:
        return await self._call(TIMEOUT + limit / _USERS_A_SECOND, self._backend.users, tenant, limit, after)

    async def tenants(self) -> list[str]:
        return await self._call(TIMEOUT, self._backend.tenants)

    async def delete(self, key: Key) -> bool:
        return await self._call(TIMEOUT, self._backend.delete, key, Mark.new())

    async def last_deletion(self, key: Key) -> int:
        return await self._call(TIMEOUT, self._backend.last_deletion, key)

    async def ensure_writable(self) -> None:
        if time.monotonic() < self._writable_until:
            return
        if not self._probing or self._probing.done():
            self._probing = _start_shared(self._probe())
        await _join(self._probing)

    async def open(self) -> None:
        self._closed = False
        try:
            await self._connect()
        except self._backend.errors as error:
            raise StoreError(_describe(error)) from None

    async def close(self) -> None:
        self._closed = True
        tasks = [task for task in (self._opening, self._probing, self._sweeping) if task]
        while self._calls_under_way:  # Each has a deadline.
            await asyncio.sleep(0.005)
        if self._sweeping:
            self._sweeping.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._ready = False
        self._writable_until = 0.0
        self._opening = self._probing = self._sweeping = None
        await self._backend.close()

    async def _call(self, timeout: float, method: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        if self._closed:
            raise StoreError("it is closed")
        self._calls_under_way += 1
        try:
            with Deadline(timeout) as deadline:
                if not self._ready:
                    await self._connect()
                result = await method(*args)
            deadline.raise_lost_cancellation()
            return result
        except self._errors as error:
            # A driver's own message may quote the URL or a record, so it is not even kept as the cause.
            raise StoreError(_describe(error)) from None
        finally:
            self._calls_under_way -= 1

    async def _write(
        self, records: Sequence[bytes], method: Callable[[*Args], Awaitable[bool]], *args: *Args
    ) -> bool:
        """Make a call that writes `records`, and learn from it whether the store is writable."""
        size = sum(map(len, records))
        timeout = TIMEOUT + size / _BYTES_A_SECOND + len(records) / _RECORDS_A_SECOND
        try:
            written = await self._call(timeout, method, *args)
        except StoreError:
            self._note_failed_write(size)
            raise
        if written:
            self._note_good_write()
        return written

    async def _connect(self) -> None:
        """Open the back end. Callers share one attempt, and the next caller repeats one that failed."""
        if self._ready:
            return
        if not self._sweeping:
            self._sweeping = asyncio.create_task(self._sweep_regularly())
        if not self._opening or self._opening.done():
            self._opening = _start_shared(self._open())
        await _join(self._opening)

    async def _open(self) -> None:
        async with asyncio.timeout(self._backend.open_timeout):
            await self._backend.open()
        self._ready = True

    async def _probe(self) -> None:
        await self._call(TIMEOUT, self._backend.probe, self._probe_bytes)
        self._note_good_write()

    def _note_good_write(self) -> None:
        self._writable_until = time.monotonic() + _WRITE_TRUSTED_FOR
        self._probe_bytes = _ROUTINE_PROBE_BYTES

    def _note_failed_write(self, size: int) -> None:
        self._writable_until = 0.0
        self._probe_bytes = min(size + _LEAST_PROBE_BYTES_AFTER_FAILURE, _MOST_PROBE_BYTES)

    async def _sweep_regularly(self) -> None:
        interval = _SWEEP_INTERVAL
        pause = interval
        if ttl := self._backend.ttl:
            interval = min(ttl, interval)
            pause = min(ttl, 1)  # Soon, since a process may not live for a whole interval.
        while not self._closed:
            await asyncio.sleep(pause)
            try:
                while await self._call(10 * TIMEOUT, self._backend.sweep):
                    await asyncio.sleep(0.01)
            except StoreError as error:
                if not self._closed:
                    logger.warning("Expired data was not removed. %s", error)
            pause = interval


def _start_shared(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Start a task that several callers may wait for, and all may abandon."""

    def retrieve_error(task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            task.exception()

    task = asyncio.create_task(work)
    task.add_done_callback(retrieve_error)
    return task


async def _join(task: asyncio.Task[None]) -> None:
    """Wait for a shared task, which goes on if this caller is cancelled."""
    await asyncio.wait([task])
    task.result()


def _describe(error: Exception) -> str:
    """Name a failure by its type and code alone."""
    if isinstance(error, ConfigError):
        return str(error)
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    is_system_error = type(error).__module__ == "builtins"
    if is_system_error and isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    words = [type(error).__name__]
    if sqlite_code := getattr(error, "sqlite_errorname", None):
        words.append(sqlite_code)
    words += [str(code) for code in error.args if isinstance(code, int)]
    return " ".join(words)

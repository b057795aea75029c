"""The boundary around a back end: deadlines, safe errors, connecting on demand, and expiry."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar, TypeVarTuple

from ..errors import ConfigError, StoreError
from ..support.deadline import Deadline
from .backend import TIMEOUT, Backend
from .base import Head, Key

T = TypeVar("T")
Args = TypeVarTuple("Args")

logger = logging.getLogger("backscroll.store")

# A large write has longer to finish: the slowest rates that still count as working.
_BYTES_A_SECOND = 2_000_000
_RECORDS_A_SECOND = 2_000
_SWEEP_INTERVAL = 300.0


class GuardedStore:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._errors: tuple[type[Exception], ...] = (ConfigError, *backend.errors)
        self._ready = self._closed = False
        self._calls = 0
        self._opening: asyncio.Task[None] | None = None
        self._sweeping: asyncio.Task[None] | None = None

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        return await self._call(TIMEOUT, self._backend.tail, key, after, limit)

    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]:
        return await self._call(TIMEOUT, self._backend.read, key, generation, max(first, 1), last)

    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool:
        timeout = TIMEOUT + sum(map(len, records)) / _BYTES_A_SECOND + len(records) / _RECORDS_A_SECOND
        return await self._call(timeout, self._backend.append, key, head, records)

    async def conversations(
        self, tenant: str, limit: int, after: tuple[str, Head] | None = None
    ) -> list[tuple[str, Head]]:
        return await self._call(TIMEOUT, self._backend.conversations, tenant, limit, after)

    async def tenants(self) -> list[str]:
        return await self._call(TIMEOUT, self._backend.tenants)

    async def delete(self, key: Key) -> bool:
        return await self._call(TIMEOUT, self._backend.delete, key)

    async def open(self) -> None:
        self._closed = False
        try:
            await self._connect()
        except self._backend.errors as error:
            raise StoreError(_describe(error)) from None

    async def close(self) -> None:
        self._closed = True
        tasks = [task for task in (self._opening, self._sweeping) if task]
        while self._calls:  # Each has a deadline.
            await asyncio.sleep(0.005)
        if self._sweeping:
            self._sweeping.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._ready, self._opening, self._sweeping = False, None, None
        await self._backend.close()

    async def _call(self, timeout: float, method: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        if self._closed:
            raise StoreError("it is closed")
        self._calls += 1
        try:
            with Deadline(timeout):
                if not self._ready:
                    await self._connect()
                return await method(*args)
        except self._errors as error:
            # A driver's own message may quote the URL or a record, so it is not even kept as the cause.
            raise StoreError(_describe(error)) from None
        finally:
            self._calls -= 1

    async def _connect(self) -> None:
        """Callers share one attempt, which outlives any of them that is cancelled."""
        if self._backend.ttl and not self._sweeping:
            self._sweeping = asyncio.create_task(self._sweep(min(self._backend.ttl, _SWEEP_INTERVAL)))
        if not self._opening or (self._opening.done() and not self._ready):
            self._opening = asyncio.create_task(self._open())
            self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        opening = self._opening
        await asyncio.wait([opening])
        opening.result()

    async def _open(self) -> None:
        async with asyncio.timeout(self._backend.open_timeout):
            await self._backend.open()
        self._ready = True

    async def _sweep(self, interval: float) -> None:
        await asyncio.sleep(min(interval, 1))  # Soon, since a process may not live for a whole interval.
        while not self._closed:
            try:
                if await self._call(10 * TIMEOUT, self._backend.sweep):
                    await asyncio.sleep(0.01)
                    continue
            except StoreError as error:
                logger.warning("Expired conversations were not removed. %s", error)
            await asyncio.sleep(interval)


def _describe(error: Exception) -> str:
    """Name a failure by its type and code alone."""
    if isinstance(error, ConfigError):
        return str(error)
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if type(error).__module__ == "builtins" and isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    codes = (getattr(error, "sqlite_errorname", None), *(arg for arg in error.args if isinstance(arg, int)))
    return " ".join([type(error).__name__, *(str(code) for code in codes if code)])

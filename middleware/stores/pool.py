"""Connections to a server, made on demand and reused with no reset or liveness query.

A server that restarts breaks every idle connection at once. So a failure discards them all, and the
call is repeated once on a new one. Every write is conditional, so repeating it cannot apply it twice.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

C = TypeVar("C")
T = TypeVar("T")

SIZE = 10
_MAX_IDLE = 60.0  # Firewalls and load balancers drop idle connections without telling either end.
_SUSPECT_AFTER = 1.0  # A call abandoned after this long may have been waiting on a server that has vanished.


class Pool(Generic[C]):
    """Up to `SIZE` connections to one server."""

    def __init__(
        self,
        connect: Callable[[], Awaitable[C]],
        abort: Callable[[C], Awaitable[None]],
        broken: tuple[type[Exception], ...],
    ) -> None:
        """`abort` closes without waiting for the server. `broken` is what a lost connection raises."""
        self._connect, self._abort, self._broken = connect, abort, broken
        self._idle: list[tuple[C, float]] = []
        self._slots = asyncio.Semaphore(SIZE)

    async def run(self, work: Callable[[C], Awaitable[T]]) -> T:
        async with self._slots:
            while self._idle and time.monotonic() - self._idle[0][1] > _MAX_IDLE:
                await self._abort(self._idle.pop(0)[0])
            if self._idle:
                try:
                    return await self._use(self._idle.pop()[0], work)
                except self._broken:
                    pass
            return await self._use(await self._connect(), work)

    async def clear(self) -> None:
        while self._idle:
            await self._abort(self._idle.pop()[0])

    async def _use(self, connection: C, work: Callable[[C], Awaitable[T]]) -> T:
        start = time.monotonic()
        try:
            result = await work(connection)
        except BaseException as error:  # Cancellation too: a reply or a transaction may be outstanding.
            await self._abort(connection)
            was_hung = time.monotonic() - start > _SUSPECT_AFTER
            if was_hung or isinstance(error, self._broken):
                await self.clear()
            raise
        self._idle.append((connection, time.monotonic()))
        return result

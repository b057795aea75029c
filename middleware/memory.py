"""Everything that outlives a request."""

import asyncio
from contextlib import suppress

from .history.logs import CACHE_BYTES, Logs
from .messages.tokens import encoding
from .recall import Recaller
from .stores import Key, Store
from .summarizer import Summarizer
from .support.work import Tasks
from .turn.gates import Gates

QUEUE_SECONDS = 60.0


class Memory:
    """`ttl` must be the one that the store was given."""

    def __init__(self, store: Store, ttl: float | None = None, cache_bytes: int = CACHE_BYTES) -> None:
        self.store = store
        self.logs = Logs(store, ttl, cache_bytes)
        self.gates = Gates()
        self.queue_seconds = QUEUE_SECONDS
        self.recaller = Recaller(cache_bytes * 3 // 2)
        self.summarizer = Summarizer(self.logs)
        self.commits = Tasks()

    async def open(self) -> None:
        await asyncio.to_thread(encoding)
        await self.store.open()

    async def close(self) -> None:
        # A server may end its lifespan before the streams that it cancelled have stored their text.
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                while self.gates:
                    await asyncio.sleep(0.01)
        await self.commits.drain()
        await self.summarizer.close()
        await self.store.close()

    async def delete(self, key: Key) -> bool:
        existed = await self.store.delete(key)
        self.summarizer.cancel(key)
        self.logs.forget(key)
        self.recaller.forget(key)
        return self.gates.void(key) or existed

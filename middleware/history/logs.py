"""Loads and writes logs. Snapshots are cached, and checked against the store at every use."""

import asyncio
import random
import secrets
import time
from collections.abc import Awaitable, Callable

from cachetools import LRUCache, TTLCache

from ..errors import StoreError
from ..stores import Head, Key, Store
from ..support.json import dumps
from ..support.work import offload
from .draft import Draft
from .log import PAGE, Deleted, Log, entries_of
from .records import decode

CACHE_BYTES = 64 << 20
IDLE_SECONDS = 3600  # How long text that another process deleted may stay in this one's memory.
MIN_TURNS = 32  # Kept loaded, and compared with a request that resends.
_CONFLICTS = 200
_RETRY_SECONDS = 2.0


class Logs:
    def __init__(self, store: Store, ttl: float | None = None, cache_bytes: int = CACHE_BYTES) -> None:
        self.store = store
        self.ttl = ttl
        self._cache: TTLCache[Key, Log] = TTLCache(cache_bytes, IDLE_SECONDS, getsizeof=_weight)
        # Writes that we reported as failed, and that may have landed all the same.
        self.unconfirmed: LRUCache[Key, str] = LRUCache(4096)

    async def load(self, key: Key) -> Log:
        """One round trip, unless the cached snapshot is too far behind to be brought up to date."""
        known = self._cache.get(key)
        if known and known.head:
            head, rows = await self.store.tail(key, known.length, PAGE)
            if head == known.head:
                return known
            same = head and head.generation == known.head.generation
            if head and same and rows and head.length == known.length + len(rows):
                return self._keep(known.plus(entries_of(rows, known.length + 1), head))
            self.forget(key)
            if head is None:
                return Log(self.store, key)
        head, rows = await self.store.tail(key, 0, PAGE)
        log = Log(self.store, key)
        return self._keep(log.plus(entries_of(rows, head.length - len(rows) + 1), head)) if head else log

    async def write(self, log: Log, build: Callable[[Log], Awaitable[Draft | None]], keep: int = 0) -> Log:
        """Append what `build` drafts, exactly once. If the end has moved, it is asked again.

        `keep` is how many turns the next request is likely to want. Raises `Deleted` or `StoreError`.
        """
        deadline = time.monotonic() + _RETRY_SECONDS
        unsure: dict[str, int] = {}  # Where each of our attempts would be, had it landed.
        for attempt in range(_CONFLICTS):
            try:
                if attempt:
                    log = await self._reload(log)
                    if await self._landed(log, unsure):
                        self.unconfirmed.pop(log.key, None)
                        return log
                if not (draft := await build(log)) or not draft.entries:
                    return log
                unsure[draft.id] = log.length + 1
                if written := await self._append(log, draft):
                    if len(written.turns) > 2 * keep + 2 * MIN_TURNS:
                        written.turns = written.turns[-keep - MIN_TURNS :]
                    return self._keep(written)
                await asyncio.sleep(random.random() * min(attempt, 20) / 1000)
            except StoreError:
                if unsure:
                    self.unconfirmed[log.key] = next(reversed(unsure))
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(min(0.02 * 3**attempt, 0.5))
        raise StoreError("too many writers on this conversation")

    async def touch(self, log: Log) -> Log:
        """Renew a conversation that could otherwise expire while the provider answers."""
        if not self.has_expired(log, within=min((self.ttl or 0) / 2, 3600)):
            return log

        async def mark(log: Log) -> Draft:
            return Draft(log).note()

        return await self.write(log, mark, len(log.turns))

    def has_expired(self, log: Log, within: float = 0) -> bool:
        return bool(self.ttl and log.head and log.head.updated / 1e6 + self.ttl <= time.time() + within)

    def forget(self, key: Key) -> None:
        self._cache.pop(key, None)

    async def _append(self, log: Log, draft: Draft) -> Log | None:
        entries = draft.entries
        heavy = len(entries) > 500 or entries[-1].record.tokens > 50_000
        rows = await offload(heavy, lambda: [dumps(entry.record) for entry in entries])
        for entry, row in zip(entries, rows, strict=True):
            entry.size = len(row)
        now = time.time_ns() // 1000
        generation, created = (
            (log.head.generation, log.head.created) if log.head else (secrets.randbits(52), now)
        )
        head = Head(generation, entries[-1].seq, entries[-1].record.turn, created, now)
        return log.plus(entries, head) if await self.store.append(log.key, head, rows) else None

    async def _reload(self, log: Log) -> Log:
        fresh = await self.load(log.key)
        if log.head and not (fresh.head and fresh.head.generation == log.head.generation):
            raise Deleted
        return fresh

    async def _landed(self, log: Log, unsure: dict[str, int]) -> bool:
        """An attempt can land only where it was aimed, so once that place is taken its fate is known."""
        for write, seq in list(unsure.items()):
            if log.head and seq <= log.length:
                rows = await self.store.read(log.key, log.head.generation, seq, seq)
                if rows and decode(rows[0]).id == write:
                    return True
                del unsure[write]
        return False

    def _keep(self, log: Log) -> Log:
        try:
            self._cache[log.key] = log
        except ValueError:  # Larger than the whole cache.
            self.forget(log.key)
        return log


def _weight(log: Log) -> int:
    """About what a snapshot holds: each turn decoded, and again as it is sent."""
    return 2000 + 2000 * len(log.turns) + 2 * sum([turn.size for turn in log.turns])

"""The logic of a store that one process owns, and whose heads therefore live in its memory."""

import threading
from abc import abstractmethod
from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from .backend import SWEEP, Backend
from .base import Head, Key

T = TypeVar("T")


class LocalStore(Backend):
    """A subclass keeps the records, and says where the work on them runs."""

    def __init__(self, ttl: float | None) -> None:
        super().__init__(ttl)
        self._heads: dict[Key, Head] = {}
        self._recent: dict[str, list[tuple[int, str]]] = {}  # Each tenant's (updated, id), ascending.
        self._lock = threading.Lock()  # Keeps the two in step. Never held over I/O.

    @abstractmethod
    async def _run(self, key: Key, work: Callable[[], T]) -> T:
        """Do `work`, whole or not at all, while nothing else works on `key`."""

    @abstractmethod
    def _load(self, key: Key, first: int, last: int) -> list[bytes]: ...

    @abstractmethod
    def _save(self, key: Key, head: Head, records: Sequence[bytes]) -> None: ...

    @abstractmethod
    def _erase(self, key: Key) -> None: ...

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        def work() -> tuple[Head | None, list[bytes]]:
            head = self._head(key)
            if head is None or (first := max(after, head.length - limit) + 1) > head.length:
                return head, []
            return head, self._load(key, first, head.length)

        head = self._head(key)
        return (head, []) if head is None or head.length <= after else await self._run(key, work)

    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]:
        def work() -> list[bytes]:
            head = self._head(key)
            if head is None or head.generation != generation or first > min(last, head.length):
                return []
            return self._load(key, first, min(last, head.length))

        return await self._run(key, work)

    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool:
        def work() -> bool:
            self._expire(key)
            old, expected = self._heads.get(key), head.length - len(records)
            found = (old.generation, old.length) if old else (head.generation, 0)
            if found != (head.generation, expected):
                return False
            self._save(key, head, records)
            self._index(key, head)
            return True

        return await self._run(key, work)

    async def conversations(
        self, tenant: str, limit: int, after: tuple[str, Head] | None = None
    ) -> list[tuple[str, Head]]:
        with self._lock:
            recent = self._recent.get(tenant, [])
            end = bisect_left(recent, (after[1].updated, after[0])) if after else len(recent)
            start = max(end - limit, bisect_left(recent, (self.horizon(), "")))
            return [(id, self._heads[Key(tenant, id)]) for _, id in reversed(recent[start:end])]

    async def tenants(self) -> list[str]:
        horizon = self.horizon()
        with self._lock:
            return [tenant for tenant, recent in self._recent.items() if recent[-1][0] >= horizon]

    async def delete(self, key: Key) -> bool:
        def work() -> bool:
            existed = self._head(key) is not None
            self._remove(key)
            return existed

        return await self._run(key, work)

    async def sweep(self) -> bool:
        horizon = (self.horizon(), "")
        with self._lock:
            expired = (
                Key(tenant, id)
                for tenant, recent in self._recent.items()
                for _, id in islice(recent, bisect_left(recent, horizon))
            )
            keys = list(islice(expired, SWEEP))
        for key in keys:
            await self._run(key, partial(self._expire, key))
        return len(keys) == SWEEP

    def _head(self, key: Key) -> Head | None:
        head = self._heads.get(key)
        return head if head and head.updated >= self.horizon() else None

    def _expire(self, key: Key) -> None:
        if key in self._heads and not self._head(key):
            self._remove(key)

    def _remove(self, key: Key) -> None:
        self._erase(key)
        self._index(key, None)

    def _index(self, key: Key, head: Head | None) -> None:
        with self._lock:
            recent = self._recent.setdefault(key.tenant, [])
            if old := self._heads.get(key):
                del recent[bisect_left(recent, (old.updated, key.id))]
            if head:
                self._heads[key] = head
                insort(recent, (head.updated, key.id))
            else:
                self._heads.pop(key, None)
            if not recent:
                del self._recent[key.tenant]

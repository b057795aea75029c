"""The logic of a store that one process owns, and whose heads therefore live in its memory."""

import threading
from abc import abstractmethod
from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from .backend import SWEEP_SIZE, Backend
from .base import Head, Key
from .deletions import Mark, fingerprint, mark_cutoff

T = TypeVar("T")


class LocalStore(Backend):
    """A back end with its index in memory. A subclass keeps the records, and says where work on them runs."""

    def __init__(self, ttl: float | None) -> None:
        super().__init__(ttl)
        self._heads: dict[Key, Head] = {}
        self._recent: dict[str, list[tuple[int, str]]] = {}  # Each tenant's (updated, id), ascending.
        self._lock = threading.Lock()  # Keeps the two in step. Never held over I/O.
        self._marks: dict[bytes, Mark] = {}  # By the key's fingerprint.

    @abstractmethod
    async def _run(self, key: Key, work: Callable[[], T]) -> T:
        """Do `work`, whole or not at all, while nothing else works on `key`."""

    @abstractmethod
    def _load(self, key: Key, first: int, last: int) -> list[bytes]: ...

    @abstractmethod
    def _save(self, key: Key, head: Head, records: Sequence[bytes]) -> None: ...

    @abstractmethod
    def _erase(self, key: Key) -> None: ...

    def _verify(self, key: Key) -> None:
        """Make the index agree with what is really kept, before the conversation is used."""

    def _is_verified(self, key: Key) -> bool:
        return True

    def _delete(self, key: Key, mark: Mark) -> None:
        with self._lock:
            self._marks[fingerprint(key)] = mark
        self._remove(key)

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        def work() -> tuple[Head | None, list[bytes]]:
            self._verify(key)
            head = self._live_head(key)
            if head is None:
                return None, []
            first = max(after, head.length - limit) + 1
            if first > head.length:
                return head, []
            return head, self._load(key, first, head.length)

        if self._is_verified(key):
            head = self._live_head(key)
            if head is None or head.length <= after:
                return head, []
        return await self._run(key, work)

    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]:
        def work() -> list[bytes]:
            self._verify(key)
            head = self._live_head(key)
            if head is None or head.generation != generation:
                return []
            last_stored = min(last, head.length)
            if first > last_stored:
                return []
            return self._load(key, first, last_stored)

        return await self._run(key, work)

    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool:
        def work() -> bool:
            self._verify(key)
            self._remove_if_expired(key)
            if not _continues(self._heads.get(key), head, len(records)):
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
            end = len(recent)
            if after:
                after_id, after_head = after
                end = bisect_left(recent, (after_head.updated, after_id))
            first_live = bisect_left(recent, (self.expiry_cutoff(), ""))
            page = recent[max(end - limit, first_live) : end]
            return [(id, self._heads[Key(tenant, id)]) for _, id in reversed(page)]

    async def tenants(self) -> list[str]:
        first_live = (self.expiry_cutoff(), "")
        with self._lock:
            return [tenant for tenant, recent in self._recent.items() if recent[-1] >= first_live]

    async def delete(self, key: Key, mark: Mark) -> bool:
        def work() -> bool:
            existed = self._live_head(key) is not None
            self._delete(key, mark)
            return existed

        return await self._run(key, work)

    async def last_deletion(self, key: Key) -> int:
        mark = self._marks.get(fingerprint(key))
        if mark is None or mark.made < mark_cutoff():
            return 0
        return mark.token

    async def sweep(self) -> bool:
        first_live = (self.expiry_cutoff(), "")
        oldest_mark = mark_cutoff()
        with self._lock:
            self._marks = {name: mark for name, mark in self._marks.items() if mark.made >= oldest_mark}
            expired = (
                Key(tenant, id)
                for tenant, recent in self._recent.items()
                for _, id in islice(recent, bisect_left(recent, first_live))
            )
            keys = list(islice(expired, SWEEP_SIZE))
        for key in keys:
            await self._run(key, partial(self._remove_if_expired, key))
        return len(keys) == SWEEP_SIZE

    def _live_head(self, key: Key) -> Head | None:
        head = self._heads.get(key)
        if head is None or head.updated < self.expiry_cutoff():
            return None
        return head

    def _remove_if_expired(self, key: Key) -> None:
        if key in self._heads and not self._live_head(key):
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


def _continues(old: Head | None, new: Head, added: int) -> bool:
    """Whether `new` is `old` with that many more records."""
    if old is None:
        return new.length == added
    return new.generation == old.generation and new.length == old.length + added

"""The logic of a store that one process owns, and whose heads therefore live in its memory."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from .backend import SWEEP_SIZE, Backend
from .base import Head, Key
from .deletions import Mark, fingerprint, mark_cutoff
from .listing import Listing

T = TypeVar("T")


class LocalStore(Backend):
    """A back end with its index in memory. A subclass keeps the records, and says where work on them runs."""

    def __init__(self, ttl: float | None) -> None:
        super().__init__(ttl)
        self._heads: dict[Key, Head] = {}
        self._listing = Listing()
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
    def _replace(
        self, key: Key, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
    ) -> None: ...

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
        return await self._advance(key, head, len(records), lambda: self._save(key, head, records))

    async def rewrite(
        self, key: Key, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
    ) -> bool:
        write = partial(self._replace, key, head, records, replacements)
        return await self._advance(key, head, len(records), write)

    async def conversations(
        self, tenant: str, limit: int, after: tuple[str, Head] | None, user: str
    ) -> list[tuple[str, Head]]:
        below = None
        if after:
            after_id, after_head = after
            below = (after_head.updated, after_id)
        with self._lock:
            ids = self._listing.newest(tenant, user, limit, below, self.expiry_cutoff())
            return [(id, self._heads[Key(tenant, id)]) for id in ids]

    async def users(self, tenant: str, limit: int, after: str) -> list[str]:
        with self._lock:
            return self._listing.users(tenant, limit, after, self.expiry_cutoff())

    async def tenants(self) -> list[str]:
        with self._lock:
            return self._listing.tenants(self.expiry_cutoff())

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
        oldest_mark = mark_cutoff()
        with self._lock:
            self._marks = {name: mark for name, mark in self._marks.items() if mark.made >= oldest_mark}
            keys = list(islice(self._listing.expired(self.expiry_cutoff()), SWEEP_SIZE))
        for key in keys:
            await self._run(key, partial(self._remove_if_expired, key))
        return len(keys) == SWEEP_SIZE

    async def _advance(self, key: Key, head: Head, added: int, write: Callable[[], None]) -> bool:
        """Call `write` and make `head` the head, if it follows the present one by `added` records."""

        def work() -> bool:
            self._verify(key)
            self._remove_if_expired(key)
            if not _continues(self._heads.get(key), head, added):
                return False
            write()
            self._index(key, head)
            return True

        return await self._run(key, work)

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
            self._listing.move(key, self._heads.get(key), head)
            if head:
                self._heads[key] = head
            else:
                self._heads.pop(key, None)


def _continues(old: Head | None, new: Head, added: int) -> bool:
    """Whether `new` is `old` with that many more records."""
    if old is None:
        return new.length == added
    if old.user not in ("", new.user):
        return False
    return new.generation == old.generation and new.length == old.length + added

"""Where a conversation's vectors are kept: in a second log of the same store.

So a turn never reads past them, and no store needs to know of them. That log's tenant is the empty name,
which no caller can have. It takes its conversation's `updated`, so it never expires later.

A vector is filed under the hash of its text. An edit or a rewind can leave one unused, but never wrong.
All of them can be made again, so an export has none.
"""

import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, TTLCache
from msgspec import Struct
from msgspec.structs import replace

from ...history.cache import new_cache
from ...history.keys import NO_TENANT
from ...history.log import Log
from ...history.records import decode
from ...stores import Head, Key, Store
from ...support import dumps, loader
from ..scoring import Numbers
from .model import Signature
from .vectors import Vectors

_PAGE = 64  # Records that are read at once.
_MOST_TIMED = 20_000  # Conversations.
_BATCH_BYTES = 256 << 10  # Small batches are joined in memory, up to this size.


class Batch(Struct, frozen=True):
    """A record: some vectors of one model."""

    model: Signature
    packed_gists: bytes  # The hashes of their texts.
    packed_vectors: bytes

    @classmethod
    def of(cls, model: Signature, gists: Numbers, vectors: Vectors) -> "Batch":
        return cls(model, gists.astype("<i8").tobytes(), vectors.tobytes())

    @property
    def gists(self) -> Numbers:
        return np.frombuffer(self.packed_gists, "<i8")

    @property
    def vectors(self) -> Vectors:
        return np.frombuffer(self.packed_vectors, np.int8).reshape(-1, len(self.model.probe))

    def only(self, gists: Numbers) -> "Batch":
        is_kept = np.isin(self.gists, gists)
        return Batch.of(self.model, self.gists[is_kept], self.vectors[is_kept])


class Stored(NamedTuple):
    """A snapshot of one conversation's vectors."""

    head: Head | None = None
    batches: Sequence[Batch] = ()

    @property
    def size(self) -> int:
        """Roughly its bytes in memory."""
        return 500 + sum(len(each.packed_vectors) + len(each.packed_gists) + 500 for each in self.batches)

    def of_model(self, model: Signature | None) -> list[Batch]:
        """With none given, the model is the one that wrote last."""
        return [batch for batch in self.batches if batch.model.matches(model or self.batches[-1].model)]

    def plus(self, head: Head, added: list[Batch]) -> "Stored":
        batches = list(self.batches)
        for batch in added:
            last = batches[-1] if batches else None
            if last and len(last.packed_vectors) < _BATCH_BYTES and last.model.matches(batch.model):
                gists = last.packed_gists + batch.packed_gists
                batches[-1] = Batch(last.model, gists, last.packed_vectors + batch.packed_vectors)
            else:
                batches.append(batch)
        return Stored(head, batches)


class Shelf:
    """Loads and writes vectors. Snapshots are cached, and `load` checks them against the store."""

    def __init__(self, store: Store, cache_bytes: int) -> None:
        self._store = store
        self.cache: TTLCache[Key, Stored] = new_cache(cache_bytes)
        self._loaded_at: LRUCache[Key, float] = LRUCache(_MOST_TIMED)

    async def load_if_due(self, key: Key, updated: int) -> Stored:
        """The cached snapshot of a conversation that was last written to at `updated`, or at times a new one.

        Vectors come soon after a write, so the store is asked at intervals that double from then on.
        """
        stored, loaded_at = self.cache.get(key), self._loaded_at.get(key, 0)
        now = time.time()
        if stored is None or now - loaded_at > loaded_at - updated / 1e6:
            stored = await self.load(key)
            self._loaded_at[key] = now
            if not stored.head:
                with suppress(ValueError):  # Larger than the whole cache.
                    self.cache[key] = stored
        return stored

    async def load(self, key: Key) -> Stored:
        own_key, stored = _own_key(key), self.cache.get(key, Stored())
        head, _ = await self._store.tail(own_key, 0, 0)
        if not (head and stored.head and stored.head.generation == head.generation):
            stored = Stored()
            self.cache.pop(key, None)
        while head and (length := stored.head.length if stored.head else 0) < head.length:
            last = min(head.length, length + _PAGE)
            rows = await self._store.read(own_key, head.generation, length + 1, last)
            if not rows:  # It was erased meanwhile.
                return Stored()
            stored = stored.plus(replace(head, length=last), list(map(_decode, rows)))
            with suppress(ValueError):  # Larger than the whole cache.
                self.cache[key] = stored  # After each page, so that a load that is cut short is not wasted.
        return stored

    async def add(self, log: Log, stored: Stored, batches: list[Batch]) -> bool:
        """Append to a snapshot. False if another writer came first, or `log` may have text that is gone."""
        assert log.head
        head = stored.head or Head(secrets.randbits(52), 0, 0, log.head.updated, 0)
        head = replace(head, length=head.length + len(batches), updated=log.head.updated)
        try:
            is_added = await self._store.append(_own_key(log.key), head, list(map(dumps, batches)))
        finally:
            # An erasure takes the text and then its vectors. So either it sees these, or we see it.
            is_gone = await self._has_lost_text(log)
            if is_gone:
                await self.erase(log.key)
        return is_added and not is_gone

    async def keep_only(self, log: Log, batches: Sequence[Batch], gists: Numbers) -> None:
        """Replace all that is stored by the vectors that these batches have for these texts."""
        kept = [batch.only(gists) for batch in batches]
        await self.erase(log.key)
        if kept := [batch for batch in kept if batch.packed_gists]:
            await self.add(log, Stored(), kept)

    async def erase(self, key: Key) -> None:
        self.cache.pop(key, None)
        head, _ = await self._store.tail(_own_key(key), 0, 0)
        if head:  # Looking costs far less than deleting.
            await self._store.delete(_own_key(key))

    async def _has_lost_text(self, log: Log) -> bool:
        """Whether the conversation, or a message in it, has been erased since this snapshot."""
        assert log.head
        current, newer = await self._store.tail(log.key, log.length, 1)
        if not current or current.generation != log.head.generation:
            return True
        return any(decode(row).state.erased != log.state.erased for row in newer)


def gists_in(batches: Sequence[Batch]) -> Numbers:
    return np.frombuffer(b"".join(batch.packed_gists for batch in batches), "<i8")


def _own_key(key: Key) -> Key:
    return Key(NO_TENANT, blake2b(dumps(key), digest_size=20).hexdigest())


_decode = loader(Batch)

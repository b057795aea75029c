"""Loads and writes logs. Snapshots are cached, and checked against the store at every use."""

import asyncio
import random
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from cachetools import LRUCache

from ..errors import StoreError
from ..stores import Head, Key, Store
from ..support import offload
from .access import Actor, Author
from .cache import CACHE_BYTES, new_cache
from .draft import Draft
from .keys import note_key
from .log import PAGE, ConversationCache, Deleted, Log
from .records import decode
from .rows import MANY_RECORDS, entries_of, rows_by_number, rows_of

MIN_TURNS = 32  # Kept loaded, and compared with a request that resends.
_CONFLICTS = 200
_RETRY_SECONDS = 2.0

Build = Callable[[Log], Awaitable[Draft | None]]
"""Drafts a write for the log as it is now, or declines to."""

Unsure = dict[str, int]
"""The ids of one write's attempts whose fate is not known, and the `seq` that each has if it has landed."""


class Logs:
    def __init__(self, store: Store, ttl: float | None = None, cache_bytes: int = CACHE_BYTES) -> None:
        self.store = store
        self.ttl = ttl
        self.cache = new_cache(cache_bytes)  # Snapshots by their key. Recall keeps its indexes here too.
        # The id of a conversation's latest write, if it may have landed though its client was not told so.
        self.unconfirmed: LRUCache[Key, str] = LRUCache(4096)
        self._rewritten: dict[Key, asyncio.Event] = {}  # For each log whose appends are held back.

    async def load(self, key: Key) -> Log:
        """One round trip, unless the cached snapshot is too far behind to be brought up to date."""
        known = self._cached(key)
        if known and known.head:
            head, rows = await self.store.tail(key, known.length, PAGE)
            if head == known.head:
                return known
            is_same_log = head is not None and head.generation == known.head.generation
            if head and is_same_log and rows and head.length == known.length + len(rows):
                newer = known.plus(await entries_of(rows, known.length + 1), head)
                if newer.state.erased == known.state.erased:
                    return self._keep(newer)
            self.forget(key)
        log = await self._read(key, PAGE, ConversationCache(self.reweigh))
        if log.head:
            return self._keep(log)
        log.last_deletion = await self.store.last_deletion(key)
        return log

    async def reload(self, log: Log) -> Log:
        """The same conversation, as it is now. Raises `Deleted`."""
        fresh = await self.load(log.key)
        if await self.was_deleted(log, fresh):
            raise Deleted
        return fresh

    async def was_deleted(self, earlier: Log, later: Log) -> bool:
        """Whether a conversation was deleted, or expired, between two of its snapshots."""
        if earlier.head is None:
            return await self._deleted_since(earlier)
        return later.head is None or later.head.generation != earlier.head.generation

    async def peek(self, key: Key, records: int = PAGE) -> Log:
        """A snapshot that stays out of the cache, for those who read many conversations once."""
        return await self._read(key, records, ConversationCache())

    async def admit(self, log: Log, actor: Actor) -> Author | None:
        """What `write` needs to know of a user. Raises ApiError if the conversation is not open to them."""
        if not actor.user:
            return None
        actor.check(log.key, log.head)
        if log.head and log.head.user:
            return Author(actor, None)
        return Author(actor, await self.store.last_deletion(note_key(actor.tenant, actor.user)))

    async def write(self, log: Log, build: Build, keep: int = 0, by: Author | None = None) -> Log:
        """Append what `build` drafts, exactly once. If the end has moved, it is asked again.

        `keep` is how many turns the next request is likely to want. Raises `Deleted` or `StoreError`,
        and ApiError if another user has taken the conversation first.
        """
        deadline = time.monotonic() + _RETRY_SECONDS
        unsure: Unsure = {}
        for attempt in range(_CONFLICTS):
            try:
                if attempt:
                    log = await self.reload(log)
                    if await self._landed(log, unsure):
                        return log
                if written := await self._try_write(log, build, keep, by, unsure):
                    return written
                pause = random.random() * min(attempt, 20) / 1000  # Another writer came first.
            except StoreError:
                if unsure:
                    self.unconfirmed[log.key] = next(reversed(unsure))
                if time.monotonic() > deadline:
                    raise
                pause = min(0.02 * 3**attempt, 0.5)
            await asyncio.sleep(pause)
        raise StoreError("too many writers on this conversation")

    @contextmanager
    def holding_appends(self, key: Key) -> Iterator[None]:
        """Make this process's appends wait for one rewrite, which is slower and would lose every race."""
        rewritten = self._rewritten[key] = asyncio.Event()
        try:
            yield
        finally:
            del self._rewritten[key]
            rewritten.set()

    async def append_rows(
        self, key: Key, head: Head | None, rows: Sequence[bytes], created: int, updated: int, user: str
    ) -> Head | None:
        """Add encoded records after `head`. Returns the new head, or None if the log no longer ends there."""
        following = _following(head, len(rows), decode(rows[-1]).turn, created, updated, user)
        return following if await self.store.append(key, following, rows) else None

    async def renew(self, log: Log) -> Log:
        """Renew a conversation that could otherwise expire while the provider answers."""
        if not self.ttl or not self.has_expired(log, within=min(self.ttl / 2, 3600)):
            return log

        async def mark(log: Log) -> Draft:
            return Draft(log).note()

        return await self.write(log, mark, len(log.turns))

    def has_expired(self, log: Log, within: float = 0) -> bool:
        if not (self.ttl and log.head):
            return False
        return log.head.updated / 1e6 + self.ttl <= time.time() + within

    def forget(self, key: Key) -> None:
        self.cache.pop(key, None)

    def reweigh(self, key: Key) -> None:
        """Keep the cache within its bound after a snapshot has grown."""
        if log := self._cached(key):
            self._keep(log)

    async def _read(self, key: Key, records: int, cache: ConversationCache) -> Log:
        head, rows = await self.store.tail(key, 0, records)
        log = Log(self.store, key, cache=cache)
        return log.plus(await entries_of(rows, head.length - len(rows) + 1), head) if head else log

    async def _try_write(
        self, log: Log, build: Build, keep: int, by: Author | None, unsure: Unsure
    ) -> Log | None:
        """One attempt of `write`, which it adds to `unsure`. None if the end has moved."""
        if by:
            by.actor.check(log.key, log.head)
        draft = await build(log)
        if not draft or not draft.entries:
            return log
        unsure[draft.id] = log.length + 1
        head = await self._append(log, draft, by)
        if head is None:
            return None
        if len(draft.entries) > MANY_RECORDS:
            written = await offload(True, lambda: log.plus(draft.entries, head))
        else:
            written = log.plus(draft.entries, head)
        if draft.replacements:  # The snapshot has what was replaced.
            self.forget(log.key)
            return await self.reload(written)
        if len(written.turns) > keep + 2 * MIN_TURNS:
            written.keep_only(keep + MIN_TURNS)
        return self._keep(written)

    async def _append(self, log: Log, draft: Draft, by: Author | None) -> Head | None:
        """Store a draft. Returns the new head, or None if the end has moved."""
        entries = draft.entries
        rows = await rows_of(entries, draft.is_heavy)
        # A delete cannot end a conversation that does not exist yet, nor find one that has no owner yet.
        is_unprotected = not log.head or (by is not None and not log.head.user)
        if is_unprotected and await self._deleted_since(log, by):
            raise Deleted
        now = log.head.updated if log.head and not draft.is_activity else time.time_ns() // 1000
        head = _following(log.head, len(rows), entries[-1].record.turn, now, now, by.actor.user if by else "")
        if draft.replacements:
            replacements = await rows_by_number(draft.replacements)
            has_landed = await self.store.rewrite(log.key, head, rows, replacements)
        else:
            if self._rewritten and log.key in self._rewritten:
                await self._rewritten[log.key].wait()
            has_landed = await self.store.append(log.key, head, rows)
        if not has_landed:
            return None
        if is_unprotected and await self._deleted_since(log, by):
            await self.store.delete(log.key)
            raise Deleted
        return head

    async def _deleted_since(self, log: Log, by: Author | None = None) -> bool:
        """Whether the conversation has been deleted since it was found absent, or its author erased."""
        if not log.head and await self.store.last_deletion(log.key) not in (0, log.last_deletion):
            return True
        if by is None or by.last_erasure is None:
            return False
        erasure = await self.store.last_deletion(note_key(by.actor.tenant, by.actor.user))
        return erasure not in (0, by.last_erasure)

    async def _landed(self, log: Log, unsure: Unsure) -> bool:
        """An attempt can land only where it was aimed, so once that place is taken its fate is known."""
        for write, seq in list(unsure.items()):
            if log.head and seq <= log.length:
                rows = await self.store.read(log.key, log.head.generation, seq, seq)
                if rows and decode(rows[0]).id == write:
                    self.unconfirmed.pop(log.key, None)
                    return True
                del unsure[write]
        return False

    def _cached(self, key: Key) -> Log | None:
        try:
            return self.cache[key]  # type: ignore[no-any-return]  # A quarter of the work of `get`.
        except KeyError:
            return None

    def _keep(self, log: Log) -> Log:
        try:
            self.cache[log.key] = log
        except ValueError:  # Larger than the whole cache.
            self.forget(log.key)
        return log


def _following(head: Head | None, added: int, turns: int, created: int, updated: int, user: str) -> Head:
    if head:
        return Head(head.generation, head.length + added, turns, head.created, updated, head.user or user)
    # Always a new generation: a process may have cached a deleted conversation under an old one.
    return Head(secrets.randbits(52), added, turns, created, updated, user)

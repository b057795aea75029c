"""An index for each active conversation, kept in step with its log."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from ..history.cache import Cache
from ..history.log import Log
from ..history.records import Turn
from ..stores import Head, Key
from ..support import HEAVY_TEXT, offload
from .corpus import Part
from .index import MAX_TOKENS, Index

_BYTES_AN_INDEX = 2000  # However empty.


class Indexed:
    """A conversation's index, and the log that it was made from. One whose `update` failed is of no use."""

    def __init__(self, key: Key, max_tokens: int = MAX_TOKENS) -> None:
        self.index = Index(max_tokens)
        self.part = Part(self.index, key)
        self.size = _BYTES_AN_INDEX
        self._head: Head | None = None
        self._erased = 0
        self._is_revised = False  # It has been given turns that may never be stored.

    def is_at(self, head: Head | None) -> bool:
        return head == self._head and not self._is_revised

    async def update(self, log: Log, revised: Sequence[Turn] = (), in_thread: bool = False) -> None:
        """`revised` turns, which a request has yet to store, replace their like."""
        if not self.is_at(log.head):
            await self._catch_up(log.copy(), in_thread)
        await self._add([replace(turn, seq=0) for turn in revised], in_thread)
        self._is_revised = bool(revised)
        self.size = _BYTES_AN_INDEX + self.index.size

    async def _catch_up(self, log: Log, in_thread: bool) -> None:
        head, known, state = log.head, self._head, log.state
        if not (head and known and head.generation == known.generation and state.erased == self._erased):
            self.index, known = Index(self.index.max_tokens), None
        start = await _first_outdated(log, self.index, known.length if known else 0)
        await self._add(log.turns[start:], in_thread)
        self.index.drop_from(log.last.turn + 1)
        self._head, self._erased = head, state.erased
        self.part = Part(self.index, log.key)
        if head:
            edition = max(state.amended, state.erased)
            self.part = Part(self.index, log.key, head.generation, head.updated, edition)

    async def _add(self, turns: list[Turn], in_thread: bool) -> None:
        is_heavy = in_thread or len(turns) > 20 or sum(turn.tokens for turn in turns) > HEAVY_TEXT // 4
        if turns:
            await offload(is_heavy, lambda: self.index.update(turns))


class Indexes:
    """The cached indexes. Any request may change one, so use it before the next `await`."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache  # Others use it too, so each key of ours starts with `Indexed`.

    async def get(self, log: Log, revised: Sequence[Turn] = ()) -> Index:
        """The conversation's index. `revised` turns, which a request has yet to store, replace their like."""
        indexed: Indexed = self._cache.get((Indexed, log.key)) or Indexed(log.key)
        if revised or not indexed.is_at(log.head):
            # It leaves the cache while it changes, so no other request sees it half done.
            self.forget(log.key)
            await indexed.update(log, revised)
            with suppress(ValueError):  # Larger than the whole cache.
                self._cache[Indexed, log.key] = indexed
        return indexed.index

    def forget(self, key: Key) -> None:
        self._cache.pop((Indexed, key), None)


async def _first_outdated(log: Log, index: Index, length: int) -> int:
    """The position in `log.turns` from which an index needs them again. They are loaded that far.

    `length` is what the log had when the index was last brought up to date.
    """
    reworded = log.length + 1
    if length and log.state.amended > length:
        await log.reach(lambda oldest: oldest.entries[0].seq > length)
        targets = (target for target, noted in log.amendments.items() if noted.seq > length)
        reworded = min(targets, default=reworded)
    await log.reach_back(1)
    while True:
        for position in range(len(log.turns), 0, -1):
            turn = log.turns[position - 1]
            if turn.seq < reworded and index.holds(turn):
                return position
        has_enough = bool(log.turns) and log.last.total - log.turns[0].before >= index.max_tokens
        if has_enough or not await log.extend():
            return 0

"""An index for each active conversation, kept in step with its log."""

from collections.abc import Sequence
from contextlib import suppress

from cachetools import TTLCache
from msgspec import Struct
from msgspec.structs import replace

from ..history.log import Log
from ..history.logs import IDLE_SECONDS
from ..history.records import Turn
from ..stores import Key
from ..support import HEAVY_TEXT, offload
from .index import MAX_TOKENS, Index


class _Indexed(Struct):
    index: Index
    generation: tuple[int, int]  # With the latest erasure.
    length: int  # Of the log, when the index was last brought up to date.
    is_revised: bool = False  # It has since been given turns that may never be stored.


class Indexes:
    """The cache of indexes. Any request may change one, so use it before the next `await`."""

    def __init__(self, cache_bytes: int) -> None:
        self._indexes: TTLCache[Key, _Indexed] = TTLCache(
            cache_bytes, IDLE_SECONDS, getsizeof=lambda indexed: indexed.index.size
        )

    async def get(self, log: Log, revised: Sequence[Turn] = ()) -> Index:
        """The conversation's index. `revised` turns, which a request has yet to store, replace their like."""
        index = await self._stored_index(log)
        if revised:
            indexed = self._indexes.pop(log.key, None)
            await _update(index, [replace(turn, seq=0) for turn in revised])
            if indexed:
                self._keep(log.key, replace(indexed, is_revised=True))
        return index

    def forget(self, key: Key) -> None:
        self._indexes.pop(key, None)

    async def _stored_index(self, log: Log) -> Index:
        generation = (log.head.generation if log.head else 0, log.state.erased)
        indexed = self._indexes.get(log.key)
        if not indexed or indexed.generation != generation:
            indexed = _Indexed(Index(), generation, 0)
        if indexed.length == log.length and not indexed.is_revised:
            return indexed.index
        # The index leaves the cache while it changes, so no other request sees it half done.
        self.forget(log.key)
        log = log.copy()
        start = await _first_outdated(log, indexed)
        await _update(indexed.index, log.turns[start:])
        self._keep(log.key, _Indexed(indexed.index, generation, log.length))
        return indexed.index

    def _keep(self, key: Key, indexed: _Indexed) -> None:
        with suppress(ValueError):  # Larger than the whole cache.
            self._indexes[key] = indexed


async def _update(index: Index, turns: list[Turn]) -> None:
    is_heavy = len(turns) > 20 or sum(turn.tokens for turn in turns) > HEAVY_TEXT // 4
    await offload(is_heavy, lambda: index.update(turns))


async def _first_outdated(log: Log, indexed: _Indexed) -> int:
    """The position in `log.turns` from which the index needs them again. They are loaded that far."""
    reworded = log.length + 1
    if indexed.length and log.state.amended > indexed.length:
        await log.reach(lambda oldest: oldest.entries[0].seq > indexed.length)
        targets = (target for target, noted in log.amendments.items() if noted.seq > indexed.length)
        reworded = min(targets, default=reworded)
    await log.reach_back(1)
    while True:
        for position in range(len(log.turns), 0, -1):
            turn = log.turns[position - 1]
            if turn.seq < reworded and indexed.index.holds(turn):
                return position
        has_enough = bool(log.turns) and log.last.total - log.turns[0].before >= MAX_TOKENS
        if has_enough or not await log.extend():
            return 0

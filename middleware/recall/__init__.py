"""Recall: an index for each active conversation, kept in step with its log."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from cachetools import TTLCache

from ..history.log import Log
from ..history.logs import IDLE_SECONDS
from ..stores import Key
from ..support.work import HEAVY_TEXT, offload
from .index import MAX_TOKENS, Index


class Recaller:
    """Each log given here ends with the open turn, which is not indexed."""

    def __init__(self, cache_bytes: int) -> None:
        self._indexes: TTLCache[Key, tuple[int, Index]] = TTLCache(
            cache_bytes, IDLE_SECONDS, getsizeof=lambda held: held[1].size
        )

    async def search(
        self, log: Log, question: str, below: int, budget: int, exclude: Collection[int]
    ) -> list[int]:
        return (await self._index(log)).search(question, below, budget, exclude)

    async def quote(self, log: Log, numbers: Sequence[int], question: str, budget: int) -> tuple[str, int]:
        return (await self._index(log)).quote(numbers, question, budget)

    def forget(self, key: Key) -> None:
        self._indexes.pop(key, None)

    async def _index(self, log: Log) -> Index:
        generation = log.head.generation if log.head else 0
        await log.reach_back(2)
        held = self._indexes.get(log.key)
        if held and held[0] == generation and held[1].holds(log.turns[-2]):
            return held[1]
        # The index leaves the cache while it changes, so no other request sees it half done.
        self.forget(log.key)
        index = held[1] if held and held[0] == generation else Index()
        await log.reach(
            lambda oldest: (
                log.last.total - oldest.before < MAX_TOKENS and not any(map(index.holds, reversed(log.turns)))
            )
        )
        history = log.turns[:-1]
        start = next((i for i in range(len(history), 0, -1) if index.holds(history[i - 1])), 0)
        missing = history[start:]
        heavy = len(missing) > 20 or sum(turn.size for turn in missing) > HEAVY_TEXT
        await offload(heavy, lambda: index.update(missing))
        with suppress(ValueError):  # Larger than the whole cache.
            self._indexes[log.key] = generation, index
        return index

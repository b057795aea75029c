"""Recall: finds the old messages that bear on a question, and quotes them."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..history.log import Log
from ..history.records import Quote, Turn
from ..stores import Key
from .indexes import Indexes
from .question import EARLIER_QUESTIONS, read_question, thread_of
from .quotation import quotation
from .search import Search
from .utterances import DAY

__all__ = ["EARLIER_QUESTIONS", "Query", "Recaller"]


class Query(NamedTuple):
    """What to search for, and where."""

    asked: list[str]  # The user's last few questions, ending with the open one.
    budget: int  # Tokens.
    below: int  # Only earlier turns are searched.
    exclude: Collection[int] = ()


class Recaller:
    """In each call, `revised` turns, which a request has yet to store, replace their like in the log."""

    def __init__(self, cache_bytes: int) -> None:
        self._indexes = Indexes(cache_bytes)

    async def search(self, log: Log, revised: Sequence[Turn], query: Query) -> list[Quote]:
        """What to quote, in the order in which it was said."""
        thread = thread_of(query.asked)
        index = await self._indexes.get(log, revised)
        if index.place_of(query.below) == 0:
            return []
        question = read_question(thread, index, today=int(time.time()) // DAY)
        search = Search(index, question, query.below, query.exclude)
        candidates = search.candidates()
        return search.pack(candidates, candidates.scores(), query.budget)

    async def quote(self, log: Log, revised: Sequence[Turn], quotes: list[Quote]) -> tuple[str, int]:
        """The message that carries them, and its tokens."""
        return quotation(await self._indexes.get(log, revised), quotes)

    async def whole_turns(self, log: Log, revised: Sequence[Turn], numbers: list[int]) -> list[Quote]:
        index = await self._indexes.get(log, revised)
        return [
            Quote(said.turn, said.position, 0, len(said.text))
            for number in numbers
            for said in index.utterances[index.place_of(number) : index.place_of(number + 1)]
        ]

    def forget(self, key: Key) -> None:
        self._indexes.forget(key)

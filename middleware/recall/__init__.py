"""Recall: finds the old messages that bear on a question, and quotes them.

- index.py      a conversation's messages, and where their terms occur.
- indexes.py    keeps each index in step with its log
- question.py   what a question is after
- search.py     the steps of one search. Start here.
- quotation.py  the message that carries what was found
- meaning/      what an embedding model adds
"""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..history.log import Log
from ..history.logs import Logs
from ..history.records import Quote, Turn
from ..stores import Key
from .indexes import Indexes
from .meaning import Embedder, Meanings
from .question import EARLIER_QUESTIONS, read_question
from .quotation import quotation
from .search import Search
from .utterances import DAY

__all__ = ["EARLIER_QUESTIONS", "Embedder", "Found", "Query", "Recaller"]


class Query(NamedTuple):
    """What to search for, and where."""

    asked: list[str]  # The user's last few questions, ending with the open one.
    budget: int  # Tokens.
    below: int  # Only earlier turns are searched.
    exclude: Collection[int]
    embedder: Embedder | None


class Found(NamedTuple):
    quotes: list[Quote]  # In the order in which they were said.
    embedded: float = 0  # The part of the searched messages that was compared by meaning too.


class Recaller:
    """In each call, `revised` turns, which a request has yet to store, replace their like in the log."""

    def __init__(self, logs: Logs, cache_bytes: int) -> None:
        self._indexes = Indexes(cache_bytes * 3 // 2)
        self.meanings = Meanings(logs, self._indexes, cache_bytes)

    async def search(self, log: Log, revised: Sequence[Turn], query: Query) -> Found:
        index = await self._indexes.get(log, revised)
        if index.place_of(query.below) == 0:
            return Found([])
        question = read_question(query.asked, index, today=int(time.time()) // DAY)
        closeness, embedded = None, 0.0
        if query.embedder and question.sought:  # "Thanks!" has a meaning too, but needs nothing recalled.
            likeness = await self.meanings.compare(log.key, question.gist, query.embedder)
            index = await self._indexes.get(log, revised)  # Another request may have changed it meanwhile.
            if likeness:
                closeness, embedded = likeness.closeness(index.columns.gist[: index.place_of(query.below)])
        search = Search(index, question, query.below, query.exclude)
        candidates = search.candidates(closeness)
        return Found(search.pack(candidates, candidates.scores(), query.budget), embedded)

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

    def forget_user(self, tenant: str, user: str) -> None:
        """Drop what this process holds of a user's conversations as a whole."""

    async def forget_erased(self, log: Log) -> None:
        """Erase what was made from a conversation's erased messages."""
        self._indexes.forget(log.key)
        await self.meanings.prune(log)

    async def erase(self, key: Key) -> None:
        """Erase a conversation's index and vectors."""
        try:
            await self.meanings.erase(key)
        finally:
            self._indexes.forget(key)

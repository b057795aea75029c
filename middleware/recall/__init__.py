"""Recall: finds the old messages that bear on a question, and quotes them.

- index.py      a conversation's messages, and where their terms occur.
- indexes.py    keeps each index in step with its log
- users.py      keeps those of each user's conversations together
- corpus.py     the indexes of one search, as one row of messages
- question.py   what a question is after
- search.py     the steps of one search. Start here.
- quotation.py  the message that carries what was found
- past.py       what was quoted for a past reply
- meaning/      what an embedding model adds
"""

import sys
import time
from collections.abc import Collection, Container, Sequence
from typing import NamedTuple

from ..history.log import Log
from ..history.logs import Logs
from ..history.records import Quote, Turn
from ..stores import Key
from ..support import Observer
from .corpus import Corpus
from .indexes import Indexes
from .meaning import Embedder, Meanings
from .question import EARLIER_QUESTIONS, read_question
from .quotation import quotation
from .search import Search
from .users import UserIndexes
from .utterances import DAY

__all__ = ["EARLIER_QUESTIONS", "Embedder", "Found", "Origin", "Query", "Recaller", "Scope"]


class Scope(NamedTuple):
    """Where to look."""

    log: Log
    revised: Sequence[Turn]  # Turns that a request has yet to store. They replace their like in the log.
    user: str  # If there is one, their other conversations too.


class Query(NamedTuple):
    """What to search for."""

    asked: list[str]  # The user's last few questions, ending with the open one.
    budget: int  # Tokens.
    below: int  # Of the open conversation, only earlier turns are searched,
    exclude: Collection[int]  # and not these.
    present: Container[str]  # Texts that are not to be quoted from other conversations.
    embedder: Embedder | None


class Origin(NamedTuple):
    """A turn that is quoted from."""

    conversation: str
    turn: int


class Found(NamedTuple):
    quotes: Sequence[Quote] = ()  # In the order in which they were said.
    origins: Sequence[Origin] = ()
    text: str = ""  # The message that carries them.
    tokens: int = 0
    embedded: float = 0  # The part of the searched messages that was compared by meaning too.


class Recaller:
    def __init__(self, logs: Logs, cache_bytes: int, observer: Observer) -> None:
        self._indexes = Indexes(logs.cache)
        self._users = UserIndexes(logs, cache_bytes // 2)
        self.meanings = Meanings(logs, self._indexes, cache_bytes, observer)
        self._observer = observer

    async def search(self, scope: Scope, query: Query) -> Found:
        with self._observer.step("recall"):
            return await self._search(scope, query)

    async def _search(self, scope: Scope, query: Query) -> Found:
        corpus = await self._corpus(scope, query.below)
        question = read_question(query.asked, corpus, today=int(time.time()) // DAY)
        closeness, embedded = None, 0.0
        # "Thanks!" has a meaning too, but needs nothing recalled.
        if corpus.length and query.embedder and question.sought:
            others = corpus.parts[:-1]
            likeness = await self.meanings.compare(scope.log.key, others, question.gist, query.embedder)
            corpus = await self._corpus(scope, query.below)  # Another request may have changed it meanwhile.
            if likeness:
                closeness, embedded = likeness.closeness(corpus.columns.gist, corpus.length)
        if not corpus.length:
            return Found()
        search = Search(corpus, question, query.exclude, query.present)
        candidates = search.candidates(closeness)
        quotes = search.pack(candidates, candidates.scores(), query.budget)
        return _found(scope, corpus, quotes)._replace(embedded=embedded)

    async def quote(self, scope: Scope, quotes: Sequence[Quote]) -> Found | None:
        """What an earlier search found. None if any that is from another conversation has since changed."""
        corpus = await self._corpus(scope)
        if None in corpus.places_of([quote for quote in quotes if quote.source]):
            return None
        return _found(scope, corpus, quotes)

    async def whole_turns(self, scope: Scope, numbers: list[int]) -> Found:
        index = await self._indexes.get(scope.log, scope.revised)
        quotes = [
            Quote(said.turn, said.position, 0, len(said.text))
            for number in numbers
            for said in index.utterances[index.place_of(number) : index.place_of(number + 1)]
        ]
        return _found(scope, Corpus(index), quotes)

    async def forget_erased(self, log: Log) -> None:
        """Erase what was made from a conversation's erased messages."""
        self._indexes.forget(log.key)
        self._users.forget(log.key)
        await self.meanings.prune(log)

    async def erase(self, key: Key) -> None:
        """Erase a conversation's index and vectors."""
        try:
            await self.meanings.erase(key)
        finally:
            self._indexes.forget(key)
            self._users.forget(key)

    def forget_user(self, tenant: str, user: str) -> None:
        """Drop a user's index."""
        self._users.forget_user(tenant, user)

    async def _corpus(self, scope: Scope, below: int = sys.maxsize) -> Corpus:
        """Use it before the next `await`."""
        if not scope.user:
            return Corpus(await self._indexes.get(scope.log, scope.revised), below)
        own, others = await self._users.get(scope.user, scope.log, scope.revised)
        return Corpus(own, below, others)


def _found(scope: Scope, corpus: Corpus, quotes: Sequence[Quote]) -> Found:
    if not quotes:
        return Found()
    ids = {part.generation: part.key.id for part in corpus.parts} | {0: scope.log.key.id}
    turns = dict.fromkeys([(ids[quote.source], quote.turn) for quote in quotes])
    return Found(quotes, list(map(Origin._make, turns)), *quotation(corpus, quotes))

"""Looks for words in one conversation, and shows a little of it."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from ..messages import ERASED, Message, said_in, spoken_text
from ..support import HEAVY_BYTES, SLICE, Json, offload
from .log import Log
from .lookup import message_id
from .records import Entry, Turn

_PREVIEW = 160  # Characters.
_LEAD = 40  # Of those, before a match.


class Words:
    """A search. Each word must be in the id or the transcript, in any case, alone or in a longer one."""

    def __init__(self, query: str) -> None:
        self._words = set(query.casefold().split())

    def __bool__(self) -> bool:
        return bool(self._words)

    async def find_in(self, log: Log) -> Json | None:
        """None if a word is missing. The `match` is the latest message with the most words, if any."""
        search = _Search(self._words, log.key.id)
        if not search.missing:
            return search.best
        seen = 0
        while True:
            unread = log.turns[: len(log.turns) - seen]
            seen += len(unread)
            await offload(_are_heavy(unread), partial(search.read, unread))
            if search.is_over or not await log.extend():
                return None if search.missing else search.best


class _Search:
    """What has been found so far in one conversation."""

    def __init__(self, words: set[str], conversation_id: str) -> None:
        self._words = words
        self._overlap = max(map(len, words), default=0)  # So that each word is whole in one slice.
        self._most = 0
        self.missing = words.difference(self._slices_by_word(conversation_id))
        self.best: Json = {"match": None}

    @property
    def is_over(self) -> bool:
        """Whether one message has had every word."""
        return self._most == len(self._words)

    def read(self, turns: Sequence[Turn]) -> None:
        for entry, position, message in _latest_first(turns):
            text = said_in(message)
            found = self._slices_by_word(text)
            self.missing.difference_update(found)
            if len(found) > self._most:
                self._most = len(found)
                match = {"id": message_id(entry, position), "turn": entry.record.turn}
                word = max(found, key=len)
                self.best = {"match": match, "preview": self._around(text, word, found[word])}
                if self.is_over:
                    return

    def _slices_by_word(self, text: str) -> dict[str, int]:
        """For each word that a text has, the start of the first slice that holds it."""
        found: dict[str, int] = {}
        for start in range(0, len(text), SLICE):
            folded = text[start : start + SLICE + self._overlap].casefold()
            for word in self._words:
                if word in folded:
                    found.setdefault(word, start)
        return found

    def _around(self, text: str, word: str, start: int) -> str:
        pattern = re.compile(re.escape(word), re.IGNORECASE)  # The folded text's length may differ.
        found = pattern.search(text, start, start + SLICE + self._overlap)
        return _excerpt(text, max(0, found.start() - _LEAD) if found else 0)


async def preview_of(log: Log) -> str:
    """The start of the latest question, or else of the first words that followed it."""
    await log.reach_back(1)
    messages = log.turns[-1].messages if log.turns else ()
    texts = (spoken_text(message) for message in messages if ERASED not in message)
    return await offload(_are_heavy(log.turns[-1:]), lambda: _excerpt(next(filter(None, texts), ""), 0))


def _are_heavy(turns: Sequence[Turn]) -> bool:
    return sum([turn.size for turn in turns]) > HEAVY_BYTES


def _latest_first(turns: Sequence[Turn]) -> Iterator[tuple[Entry, int, Message]]:
    for turn in reversed(turns):
        for entry in reversed(turn.entries):
            for position, message in reversed(list(enumerate(entry.record.messages))):
                if ERASED not in message:
                    yield entry, position, message


def _excerpt(text: str, start: int) -> str:
    before = "…" if start else ""
    after = "…" if start + _PREVIEW < len(text) else ""
    return before + " ".join(text[start : start + _PREVIEW].split()) + after

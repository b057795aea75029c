"""Looks for words in one conversation, and shows a little of it."""

import re
from collections.abc import AsyncIterator
from functools import partial

from ..messages import ERASED, Message, said_in, spoken_text
from ..support import HEAVY_TEXT, Json, offload
from .log import Log
from .lookup import message_id
from .records import Entry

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
        missing = self._words - self._among(log.key.id)
        best: Json = {"match": None}
        if not missing:
            return best
        most = 0
        async for entry, position, message in _latest_first(log):
            text = said_in(message)
            found = await offload(len(text) > HEAVY_TEXT, partial(self._among, text))
            if len(found) > most:
                most = len(found)
                match = {"id": message_id(entry, position), "turn": entry.record.turn}
                best = {"match": match, "preview": _around(text, max(found, key=len))}
            missing -= found
            if most == len(self._words):
                break
        return None if missing else best

    def _among(self, text: str) -> set[str]:
        folded = text.casefold()
        return {word for word in self._words if word in folded}


async def preview_of(log: Log) -> str:
    """The start of the latest question, or else of the first words that followed it."""
    await log.reach_back(1)
    messages = log.turns[-1].messages if log.turns else ()
    texts = (spoken_text(message) for message in messages if ERASED not in message)
    return _excerpt(next(filter(None, texts), ""), 0)


async def _latest_first(log: Log) -> AsyncIterator[tuple[Entry, int, Message]]:
    seen = 0
    while True:
        for turn in reversed(log.turns[: len(log.turns) - seen]):
            for entry in reversed(turn.entries):
                for position, message in reversed(list(enumerate(entry.record.messages))):
                    if ERASED not in message:
                        yield entry, position, message
        seen = len(log.turns)
        if not await log.extend():
            return


def _around(text: str, word: str) -> str:
    found = re.search(
        re.escape(word), text, re.IGNORECASE
    )  # Not in the folded text, whose length may differ.
    return _excerpt(text, max(0, found.start() - _LEAD) if found else 0)


def _excerpt(text: str, start: int) -> str:
    before = "…" if start else ""
    after = "…" if start + _PREVIEW < len(text) else ""
    return before + " ".join(text[start : start + _PREVIEW].split()) + after

"""Lays out the records of one write."""

import os
import time
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from ..messages import Message
from ..messages.tokens import count_message
from .log import Log
from .records import Entry, Record, truncate


class Draft:
    """Records that follow the log's end or, with a `cut`, supersede everything from that entry on."""

    def __init__(self, log: Log, cut: Entry | None = None, first: int | None = None) -> None:
        self.entries: list[Entry] = []
        self.id = "" if first else os.urandom(5).hex()  # Numbered at will, it is never written.
        self.parent = cut.record.parent if cut else log.length
        self._log = log
        self._cut = cut
        self._first = first or log.length + 1
        self._now = int(time.time())
        self.turn, self._total = log.last.turn, log.last.total
        if cut:
            self.turn, self._total = (
                cut.record.turn - (not cut.record.continues),
                cut.record.total - cut.record.tokens,
            )
        self.state = log.state

    @classmethod
    async def begin(cls, log: Log, cut: Entry | None = None, first: int | None = None) -> "Draft":
        """A draft whose state no longer points at anything that the cut supersedes."""
        await log.reach_back(1)
        draft = cls(log, cut, first)
        if cut:
            summary, _ = await log.summary(draft.parent, draft.turn + 1)
            given, stale = draft.state.given, draft.state.stale
            draft.set(
                summary=summary,
                given=given if given and given[1] <= draft.parent else None,
                stale=stale and replace(stale, below=min(stale.below, draft.turn + 1)),
            )
        return draft

    @property
    def next(self) -> int:
        return self._first + len(self.entries)

    def set(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def note(self, name: str | None = None, note: Any = None) -> "Draft":
        """Add a record without messages. `name` is the field of `State` that will point to it."""
        if name:
            self.set(**{name: self.next})
        self._add().note = note
        return self

    def add(self, messages: Iterable[Message], counts: dict[int, int] | None = None) -> "Draft":
        """Add messages. `counts` keeps their token counts, by identity, from one draft to the next."""
        counts = {} if counts is None else counts
        role, dates = self._surroundings()
        record = None
        for message in messages:
            opens = role is None or (message["role"] == "user" and role != "user")
            if record is None or opens or role == "assistant":
                self.turn += opens
                record = self._add()
                record.continues, record.at = not opens, dates.get(id(message), self._now)
            if (tokens := counts.get(id(message))) is None:
                tokens = counts[id(message)] = count_message(message)
            self._total = record.total = self._total + tokens
            record.tokens += tokens
            record.messages.append(message)
            role = message["role"]
        return self

    def _surroundings(self) -> tuple[str | None, dict[int, int]]:
        """The role of the message before ours, and the dates of the messages that we may restate."""
        turns, dates = self._log.turns, {}
        if self._cut:
            superseded = (entry for turn in turns for entry in turn.entries if entry.seq > self.parent)
            dates = {id(message): e.record.at for e in superseded for message in e.record.messages}
            turns = truncate(turns, self.parent)
        return (turns[-1].messages[-1]["role"] if turns else None), dates

    def _add(self) -> Record:
        parent = self.entries[-1].seq if self.entries else self.parent
        record = Record(self.id, self._now, parent, self.turn, self._total, state=self.state)
        self.entries.append(Entry(self.next, record))
        return record

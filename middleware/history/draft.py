"""Lays out the records of one write."""

import os
import random
import time
from collections.abc import Callable, Iterable
from itertools import zip_longest
from typing import Any

from msgspec.structs import replace

from ..messages import Message, opens_turn, storable
from ..messages.tokens import count_message
from .log import Log
from .records import Amendment, Entry, Record, Spent, System, truncate

# Our own generator, since an app that embeds us may seed the global one. It spares a system call for each id.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


class Draft:
    """Records that follow the log's end or, with a `cut`, supersede everything from that entry on."""

    is_heavy = False  # It may hold so much that a thread should encode it.

    def __init__(self, log: Log, cut: Entry | None = None, is_activity: bool = True) -> None:
        self.entries: list[Entry] = []
        self.replacements: dict[int, Record] = {}
        self.is_activity = is_activity  # If not, the conversation keeps its place in lists, and its expiry.
        self.id = f"{_random.getrandbits(40):010x}"
        self.state = log.state
        self._log = log
        self._cut = cut
        self._now = int(time.time())
        if cut:
            self.parent = cut.record.parent
            self.turn = cut.record.turn if cut.record.continues else cut.record.turn - 1
            self._total = cut.record.total - cut.record.tokens
        else:
            self.parent = log.length
            self.turn = log.last.turn
            self._total = log.last.total

    @classmethod
    async def begin(cls, log: Log, cut: Entry | None = None) -> "Draft":
        """A draft that messages can be added to, and that keeps all that should outlive the cut."""
        await log.reach_back(1)
        if cut:
            await log.reach(lambda oldest: oldest.entries[0].seq >= cut.seq)
        draft = cls(log, cut)
        if cut:
            await draft._leave_behind()
        return draft

    def set(self, **changes: Any) -> None:
        """Change the `State`, from the next record on."""
        self.state = replace(self.state, **changes)

    def note(self, name: str | None = None, note: Any = None) -> "Draft":
        """Add a record without messages. `name` is the field of `State` that will point to it."""
        if name:
            self.set(**{name: self._next_seq()})
        self._add_record().note = note
        return self

    def replace(self, seq: int, record: Record) -> None:
        """Overwrite an earlier record, in the same write. Only a note of "erased" makes readers notice."""
        self.replacements[seq] = record

    def spend(self, spent: Spent) -> None:
        """Add to the conversation's usage, in the last record so far."""
        last = self.entries[-1].record
        self.state = last.state = replace(last.state, spent=last.state.spent + spent)

    def amend(self, amendment: Amendment) -> None:
        self.note("amended", amendment)
        self._count(max(0, amendment.growth))

    def preface(self, system: list[Message], metadata: dict[str, str] | None) -> None:
        """Add the notes of a write that comes with no request."""
        if metadata is not None:
            self.note("metadata", metadata)
        if system:
            self.note("system", System("", list(map(storable, system)), sum(map(count_message, system))))

    def add(
        self,
        messages: Iterable[Message],
        count: Callable[[Message], int] = count_message,
        times: Iterable[int] = (),
    ) -> "Draft":
        """Add messages, in as many records as they need. `times` dates those that were said elsewhere."""
        previous_role, dates = self._surroundings()
        record = None
        for message, said_at in zip_longest(messages, times):
            opens = opens_turn(message["role"], previous_role)
            if opens:
                self.turn += 1
            if record is None or previous_role == "assistant" or (said_at and said_at != record.at):
                record = self._add_record()
                record.continues = not opens
                record.at = said_at or dates.get(id(message), self._now)
            record.messages.append(storable(message))
            self._count(count(message))
            previous_role = message["role"]
        return self

    async def _leave_behind(self) -> None:
        """Stop pointing at what the cut supersedes, and repeat the amendments that it would take along."""
        state, next_turn = self.state, self.turn + 1
        summary, _ = await self._log.summary(self.parent, next_turn)
        self.set(summary=summary)
        if state.given and state.given[1] > self.parent:
            first = state.given[0]
            self.set(given=(first, self.parent) if first <= self.parent else None)
        if state.stale:
            self.set(stale=replace(state.stale, below=min(state.stale.below, next_turn)))
        if state.compacted > next_turn:
            self.set(compacted=0)
        for target, noted in self._log.amendments.items():
            if target <= self.parent < noted.seq:
                self.amend(noted.amendment)

    def _surroundings(self) -> tuple[str | None, dict[int, int]]:
        """The role of the message before ours, and by identity the dates of those that we may restate."""
        turns = self._log.turns
        dates: dict[int, int] = {}
        if self._cut:
            kept = truncate(turns, self.parent)
            for turn in turns[max(0, len(kept) - 1) :]:
                for entry in turn.entries:
                    dates |= dict.fromkeys(map(id, entry.record.messages), entry.record.at)
            turns = kept
        return turns[-1].messages[-1]["role"] if turns else None, dates

    def _count(self, tokens: int) -> None:
        self._total += tokens
        record = self.entries[-1].record
        record.tokens += tokens
        record.total = self._total

    def _next_seq(self) -> int:
        return self._log.length + 1 + len(self.entries)

    def _add_record(self) -> Record:
        parent = self.entries[-1].seq if self.entries else self.parent
        record = Record(self.id, self._now, parent, self.turn, self._total, state=self.state)
        self.entries.append(Entry(self._next_seq(), record))
        return record

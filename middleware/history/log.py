"""A snapshot of one conversation: its head, and as many of its newest turns as have been needed."""

from array import array
from collections.abc import AsyncGenerator, Callable, Sequence
from copy import copy
from math import inf
from typing import Any, TypeVar

import msgspec

from ..errors import ApiError
from ..stores import Head, Key, Store
from .records import Entry, Record, State, Summary, Turn, decode, group, truncate

T = TypeVar("T")

PAGE = 24
_MAX_PAGE = 512
_START = Record(id="", at=0, parent=0, turn=0, total=0)


class Deleted(ApiError):
    def __init__(self) -> None:
        super().__init__(409, "The conversation was deleted during this request.", "conversation_deleted")


class Scratch:
    """What the snapshots of one conversation share. All of it can be worked out again."""

    def __init__(self) -> None:
        self.notes: dict[Any, Any] = {}
        self.live = array("q")
        self.windows: dict[str, int] = {}  # Context windows that providers have told us of.


class Log:
    """`turns` is always whole, consecutive and ends with the newest turn. It only ever grows backwards."""

    def __init__(
        self, store: Store, key: Key, head: Head | None = None, scratch: Scratch | None = None
    ) -> None:
        self.store = store
        self.key = key
        self.head = head
        self.scratch = scratch or Scratch()
        self.length = head.length if head else 0
        self.last = _START
        self.turns: list[Turn] = []

    @property
    def state(self) -> State:
        return self.last.state

    @property
    def complete(self) -> bool:
        return (self.turns[0].number == 1) if self.turns else self.last.turn == 0

    def copy(self) -> "Log":
        """A snapshot that can load older turns without this one holding on to them."""
        return copy(self)

    def plus(self, entries: Sequence[Entry], head: Head | None = None) -> "Log":
        """The snapshot after more records."""
        log = Log(self.store, self.key, head or self.head, self.scratch)
        log.length, log.last = entries[-1].seq, entries[-1].record
        live: list[Entry] = []
        for entry in entries:
            while live and live[-1].seq > entry.record.parent:
                live.pop()
            live.append(entry)
        kept = truncate(self.turns, live[0].record.parent)
        if kept and any(entry.record.continues for entry in live):
            kept, live = kept[:-1], [*kept[-1].entries, *live]
        log.turns = kept + group(live)
        return log

    async def extend(self) -> bool:
        """Load older turns, about as many again. False if there are none."""
        if self.complete:
            return False
        known = self.turns
        wanted = known[0].entries[0].record.parent if known else self.length
        found: list[Entry] = []
        older: list[Turn] = []
        page = min(_MAX_PAGE, max(PAGE, len(known)))
        while wanted and not older:
            for entry in reversed(await self.read(max(1, wanted - page + 1), wanted)):
                if entry.seq == wanted:
                    found.append(entry)
                    wanted = entry.record.parent
            older = group(reversed(found))
            page = min(_MAX_PAGE, page * 2)
        self.turns = older + known
        return True

    async def reach(self, needs_older: Callable[[Turn], bool]) -> None:
        while (not self.turns or needs_older(self.turns[0])) and await self.extend():
            pass

    async def reach_back(self, count: int) -> None:
        while len(self.turns) < count and await self.extend():
            pass

    async def read(self, first: int, last: int) -> list[Entry]:
        rows = await self.store.read(self.key, self.head.generation, first, last) if self.head else []
        if len(rows) != last - first + 1:
            raise Deleted
        return entries_of(rows, first)

    async def scan(
        self, first: int = 1, last: int | None = None, reverse: bool = False
    ) -> AsyncGenerator[Entry, None]:
        """Records in a range, superseded ones too. Pages start small, for readers that stop early."""
        last, page = self.length if last is None else last, PAGE
        while first <= last:
            if reverse:
                entries = (await self.read(max(first, last - page + 1), last))[::-1]
                last -= page
            else:
                entries = await self.read(first, min(last, first + page - 1))
                first += page
            for entry in entries:
                yield entry
            page = min(_MAX_PAGE, page * 2)

    async def live(self) -> Sequence[int]:
        """The numbers of the records that are not superseded. The first call reads the whole log."""
        known = self.scratch.live
        live = array("q", known if known and known[-1] <= self.length else ())
        async for entry in self.scan(live[-1] + 1 if live else 1):
            while live and live[-1] > entry.record.parent:
                live.pop()
            live.append(entry.seq)
        self.scratch.live = live
        return live

    async def note(self, seq: int, shape: type[T]) -> T:
        if (note := self.scratch.notes.get(seq)) is None:
            (entry,) = await self.read(seq, seq)
            note = self._remember(seq, msgspec.convert(entry.record.note, shape))
        return note

    async def summary(self, parent: float = inf, below: float = inf) -> tuple[int, Summary | None]:
        """The latest summary that ends by record `parent` and before turn `below`, with its number."""
        seq = self.state.summary
        while seq:
            summary = await self.note(seq, Summary)
            if summary.through <= parent and summary.turn < below:
                return seq, summary
            seq = summary.previous
        return 0, None

    async def given(self) -> list[Turn]:
        if not (span := self.state.given):
            return []
        if (turns := self.scratch.notes.get(span)) is None:
            turns = self._remember(span, group(await self.read(*span)))
        return list(turns)

    def _remember(self, name: Any, note: T) -> T:
        notes = self.scratch.notes
        notes[name] = note
        if len(notes) > 6:
            del notes[next(iter(notes))]
        return note


def entries_of(rows: Sequence[bytes], first: int) -> list[Entry]:
    return [Entry(seq, decode(row), len(row)) for seq, row in enumerate(rows, first)]

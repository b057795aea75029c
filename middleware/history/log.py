"""A snapshot of one conversation: its head, and as many of its newest turns as have been needed.

A log is read from its end. An amendment comes after the record that it changes, so by the time a record
is loaded its amendment has been passed, and is waiting in `amendments`.
"""

from array import array
from bisect import bisect_left
from collections.abc import AsyncGenerator, Callable, Iterable, MutableSequence, Sequence
from math import inf
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from ..errors import ApiError
from ..stores import Head, Key, Store
from .records import Amendment, Entry, Record, Summary, Turn, group, truncate
from .rows import entries_of

T = TypeVar("T")

PAGE = 24
_MAX_PAGE = 512
_MAX_NOTES = 4
_BYTES_A_LOG = 2000
_BYTES_A_TURN = 700  # Beside its records: the turn itself, and what is derived from it.
_START = Record(id="", at=0, parent=0, turn=0, total=0)


class Deleted(ApiError):
    def __init__(self) -> None:
        super().__init__(409, "The conversation was deleted during this request.", "conversation_deleted")


class Noted(NamedTuple):
    """An amendment, with the number and the size of the record that holds it."""

    seq: int
    amendment: Amendment
    size: int


class ConversationCache:
    """What the snapshots of one conversation share. All of it can be worked out again."""

    def __init__(self, on_growth: Callable[[Key], None] = lambda _: None) -> None:
        self.on_growth = on_growth  # As `Logs.reweigh`.
        self.notes: dict[Any, tuple[Any, int]] = {}  # Each with its size.
        self.live = array("q")
        self.amendments: list[Noted] = []  # Those up to the end of `live`, superseded ones too.
        self.lessons: dict[Any, Any] = {}  # What each model's refusals have taught.
        self.rounds: list[Any] = []  # Of a tool loop, as `prompt/rounds.py` encoded them. Each has a `size`.

    @property
    def size(self) -> int:
        notes = sum([size for _, size in self.notes.values()])
        return notes + 8 * len(self.live) + sum([kept.size for kept in self.amendments + self.rounds])


class Log:
    """A snapshot. `turns` is whole, consecutive and ends with the newest turn, and only grows backwards."""

    def __init__(
        self, store: Store, key: Key, head: Head | None = None, cache: ConversationCache | None = None
    ) -> None:
        self.store = store
        self.key = key
        self.head = head
        self.cache = cache or ConversationCache()
        self.length = head.length if head else 0
        self.last = _START
        self.state = _START.state  # That of `last`.
        self.turns: list[Turn] = []
        self.turn_bytes = 0  # About what `turns` takes in memory, when it was last measured.
        self.amendments: dict[int, Noted] = {}  # By the record that each changes.
        self.last_deletion = 0  # With no head: the store's token when the conversation was found absent.

    @property
    def complete(self) -> bool:
        """Whether every turn is loaded."""
        if self.turns:
            return self.turns[0].number == 1
        return self.last.turn == 0

    @property
    def size(self) -> int:
        """About the bytes that it holds."""
        amendments = sum([noted.size for noted in self.amendments.values()])
        return _BYTES_A_LOG + self.turn_bytes + self.cache.size + amendments

    def copy(self) -> "Log":
        """A snapshot that can load older turns without this one holding on to them."""
        log = Log.__new__(Log)
        log.__dict__.update(self.__dict__)
        return log

    async def as_of(self, seq: int) -> "Log":
        """The snapshot in which this record was the last, whether or not it has been superseded since."""
        assert self.head
        log = Log(self.store, self.key, replace(self.head, length=seq))
        if seq:
            (entry,) = await self.read(seq, seq)
            log.last, log.state = entry.record, entry.record.state
        return log

    def plus(self, entries: Sequence[Entry], head: Head) -> "Log":
        """The snapshot after more records."""
        log = Log(self.store, self.key, head, self.cache)
        log.last = entries[-1].record
        log.state = log.last.state
        if log.last.note:
            log.last = replace(log.last, note=None)  # It may be large, and `note` reads it when needed.
        numbers: list[int] = []
        for entry in entries:
            _advance(numbers, entry)
        live = [entries[seq - entries[0].seq] for seq in numbers]
        parent = live[0].record.parent
        kept = truncate(self.turns, parent)
        if log.state.amended:
            log.amendments = {
                target: noted for target, noted in self.amendments.items() if noted.seq <= parent
            }
            news = {noted.amendment.record: noted for noted in _amendments_in(live)}
            log.amendments |= news
            live = log._amend(live)
            kept = [log._amend_turn(turn, news) for turn in kept] if news else kept
        if kept and any(entry.record.continues for entry in live):
            live = [*kept[-1].entries, *live]
            kept = kept[:-1]
        added = group(live)
        log.turns = kept + added
        is_appended = kept is self.turns
        log.turn_bytes = self.turn_bytes + _bytes_in(added) if is_appended else _bytes_in(log.turns)
        return log

    def measure(self) -> None:
        """Bring `turn_bytes` up to date."""
        self.turn_bytes = _bytes_in(self.turns)

    def keep_only(self, count: int) -> None:
        """Let go of all but the newest turns."""
        self.turns = self.turns[-count:]
        self.measure()
        start = self.turns[0].entries[0].seq
        self.amendments = {target: noted for target, noted in self.amendments.items() if noted.seq > start}

    async def extend(self) -> bool:
        """Load older turns, about as many again. False if there are none."""
        if self.complete:
            return False
        known = self.turns
        wanted = known[0].entries[0].record.parent if known else self.length
        found: list[Entry] = []  # Newest first.
        older: list[Turn] = []
        page = min(_MAX_PAGE, max(PAGE, len(known)))
        while wanted and not older:
            for entry in reversed(await self.read(max(1, wanted - page + 1), wanted)):
                if entry.seq == wanted:
                    found.append(entry)
                    wanted = entry.record.parent
            earlier = {noted.amendment.record: noted for noted in _amendments_in(reversed(found))}
            self.amendments = earlier | self.amendments
            older = group(self._amend(found[::-1]))
            page = min(_MAX_PAGE, page * 2)
        self.turns = older + known
        self.measure()
        self.cache.on_growth(self.key)
        return True

    async def reach(self, needs_older: Callable[[Turn], bool]) -> None:
        """Load older turns for as long as `needs_older` holds for the oldest."""
        while (not self.turns or needs_older(self.turns[0])) and await self.extend():
            pass

    async def reach_back(self, count: int) -> None:
        """Load at least this many turns, if there are so many."""
        while len(self.turns) < count and await self.extend():
            pass

    async def read(self, first: int, last: int) -> list[Entry]:
        """Records as they were written."""
        rows = await self.store.read(self.key, self.head.generation, first, last) if self.head else []
        if len(rows) != last - first + 1:
            raise Deleted
        return await entries_of(rows, first)

    async def scan(
        self, first: int = 1, last: int | None = None, reverse: bool = False
    ) -> AsyncGenerator[Entry, None]:
        """Records as they were written, superseded ones too. Pages start small, for those who stop early."""
        last = self.length if last is None else last
        page = PAGE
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

    async def transcript(
        self, first: int = 1, last: int | None = None, reverse: bool = False
    ) -> AsyncGenerator[tuple[Entry, bool], None]:
        """Like `scan`, with amendments applied, and with whether each record is live."""
        live = await self.live()

        def is_live(seq: int) -> bool:
            return seq <= self.length and live[bisect_left(live, seq)] == seq

        amendments = {n.amendment.record: n.amendment for n in self.cache.amendments if is_live(n.seq)}
        async for entry in self.scan(first, last, reverse):
            amendment = amendments.get(entry.seq)
            yield entry.amended(amendment) if amendment else entry, is_live(entry.seq)

    async def backwards(self) -> AsyncGenerator[tuple[Entry, bool], None]:
        """The whole `transcript`, newest first. By following parents, it reads only as far as it goes."""
        next_live = self.length
        amendments: dict[int, Amendment] = {}
        async for entry in self.scan(reverse=True):
            is_live = entry.seq == next_live
            if is_live:
                next_live = entry.record.parent
                for noted in _amendments_in([entry]):
                    amendments.setdefault(noted.amendment.record, noted.amendment)
            amendment = amendments.get(entry.seq)
            yield entry.amended(amendment) if amendment else entry, is_live

    async def entry(self, seq: int) -> Entry:
        """One record, as it is in the `transcript`."""
        if self.state.amended > seq:
            (entry,) = [entry async for entry, _ in self.transcript(seq, seq)]
        else:
            (entry,) = await self.read(seq, seq)
        return entry

    async def live(self) -> Sequence[int]:
        """The numbers of the records that are not superseded. The first call reads the whole log."""
        cache = self.cache
        is_usable = bool(cache.live) and cache.live[-1] <= self.length
        live = array("q", cache.live if is_usable else ())
        amendments = list(cache.amendments if is_usable else ())
        async for entry in self.scan(live[-1] + 1 if live else 1):
            _advance(live, entry)
            amendments += _amendments_in([entry])
        cache.live, cache.amendments = live, amendments
        cache.on_growth(self.key)
        return live

    async def note(self, seq: int, shape: type[T]) -> T:
        if seq in self.cache.notes:
            return self.cache.notes[seq][0]  # type: ignore[no-any-return]
        (entry,) = await self.read(seq, seq)
        return self._remember(seq, msgspec.convert(entry.record.note, shape), entry.size)

    async def summary(self, parent: float = inf, below: float = inf) -> tuple[int, Summary | None]:
        """The latest summary that ends by record `parent` and before turn `below`, with its number."""
        seq = self.state.summary
        while seq:
            summary = await self.note(seq, Summary)
            if summary.through <= parent and summary.turn < below:
                return seq, summary
            seq = summary.previous
        return 0, None

    async def example_turns(self) -> list[Turn]:
        """The turns that the client supplied before a question, and may repeat as its fixed examples."""
        if not (span := self.state.given):
            return []
        if span in self.cache.notes:
            return list(self.cache.notes[span][0])
        turns = group(await self.read(*span))
        return list(self._remember(span, turns, sum(turn.size for turn in turns)))

    def _remember(self, name: Any, note: T, size: int) -> T:
        notes = self.cache.notes
        notes[name] = note, size
        if len(notes) > _MAX_NOTES:
            del notes[next(iter(notes))]
        self.cache.on_growth(self.key)
        return note

    def _amend(self, entries: Sequence[Entry]) -> list[Entry]:
        found = self.amendments
        return [
            entry.amended(found[entry.seq].amendment) if entry.seq in found else entry for entry in entries
        ]

    def _amend_turn(self, turn: Turn, news: dict[int, Noted]) -> Turn:
        if any(turn.entries[0].seq <= target <= turn.seq for target in news):
            return group(self._amend(turn.entries))[0]
        return turn


def _bytes_in(turns: list[Turn]) -> int:
    return sum([_BYTES_A_TURN + turn.size + turn.derived_size + turn.plain_size for turn in turns])


def _advance(live: MutableSequence[int], entry: Entry) -> None:
    """Add the next record to the numbers of the live ones, and drop those that it supersedes."""
    while live and live[-1] > entry.record.parent:
        live.pop()
    live.append(entry.seq)


def _amendments_in(entries: Iterable[Entry]) -> list[Noted]:
    notes = (entry for entry in entries if entry.record.state.amended == entry.seq)
    return [Noted(entry.seq, _as_amendment(entry.record.note), entry.size) for entry in notes]


def _as_amendment(note: Any) -> Amendment:
    return note if isinstance(note, Amendment) else msgspec.convert(note, Amendment)

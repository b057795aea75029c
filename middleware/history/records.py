"""The stored format, version 1, and the turns that are read from it.

A conversation is a log of records. The live transcript is the chain that runs back from the last
record through `parent`; whatever that chain skips is superseded, for good. So a rewind, a
regenerate and an edit are all one more record, and nothing is ever rewritten.

A record holds either messages or a note. Its messages belong to one turn and stop at the first reply,
so the transcript can be cut after any reply. Every record carries the running totals and the `State`,
so a turn needs only the end of the log.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from msgspec import Struct, field

from ..messages import Message
from ..support.json import loader

FORMAT = 1

StaleKind = Literal["items", "links", "media"]


class Pin(Struct, omit_defaults=True):
    """What a turn's first request was given, so that the rest of its tool loop is given the same."""

    first: int  # The oldest turn of history.
    room: int | None = None  # Tokens that the context window left for history, if that was a constraint.
    summary: int = 0
    recalled: list[int] = []
    recall_tokens: int = 0
    examples: list[int] = []
    asides: list[tuple[int, Message]] = []  # System messages inside the open turn, by position.
    cleared: int = 0  # Tokens of the open turn's tool results that gave way to the context window.
    unsigned: int = 0  # Messages of the open turn whose signatures a moved prompt has voided.


class Stale(Struct, frozen=True):
    """What a model has refused in the turns below a given one."""

    model: str
    below: int
    kinds: frozenset[StaleKind]


class State(Struct, frozen=True, omit_defaults=True):
    """What holds for the conversation as a whole. Notes are named by their record's number, 0 for none."""

    system: int = 0
    summary: int = 0
    metadata: int = 0
    given: tuple[int, int] | None = None  # The records of turns that may be the client's fixed examples.
    claim: int = 0  # Until this time, one process is writing the summary or backing off.
    stale: Stale | None = None


class Record(Struct, omit_defaults=True):
    id: str  # Random, and shared by the records of one write: lets a writer recognise its own.
    at: int
    parent: int
    turn: int
    total: int  # Tokens in the live transcript up to and including this record.
    tokens: int = 0
    continues: bool = False  # Its turn began in an earlier record.
    state: State = State()
    key: str = ""  # A hash of the request's Idempotency-Key.
    pin: Pin | None = None
    note: Any = None
    messages: list[Message] = []


class System(Struct):
    """A note: the system prompt that the client sent last."""

    route: str  # Empty if it did not come with a request.
    messages: list[Message]
    tokens: int


class Summary(Struct):
    """A note: a summary of the turns up to `turn`, which ends at record `through`."""

    text: str
    tokens: int
    turn: int
    through: int
    total: int  # Tokens in the turns that it covers.
    previous: int


class Entry(Struct):
    """A record with its number and its stored size."""

    seq: int
    record: Record
    size: int = 0


class Turn(Struct):
    """A question and all that follows it. Turns never change, so what is derived from one is kept on it."""

    number: int
    messages: list[Message]
    tokens: int
    before: int  # Tokens in all earlier turns.
    entries: Sequence[Entry] = ()
    size: int = 0
    seq: int = 0  # Its last record. With `number`, this identifies a turn and its content.
    encoded: tuple[Any, bytes] = (None, b"")  # For which upstream it was last sent, and how.
    derived: dict[Any, Any] = field(default_factory=dict)

    @property
    def at(self) -> int:
        return self.entries[0].record.at

    def altered(self, messages: list[Message], tokens: int) -> "Turn":
        """A copy to send in this turn's place."""
        return Turn(self.number, messages, tokens, self.before, self.entries)


def group(entries: Iterable[Entry]) -> list[Turn]:
    """The turns in a run of live entries, leaving out one that began before the run."""
    runs: list[list[Entry]] = []
    for entry in entries:
        if entry.record.messages and not entry.record.continues:
            runs.append([entry])
        elif entry.record.messages and runs:
            runs[-1].append(entry)
    return [_turn(run) for run in runs]


def _turn(run: list[Entry]) -> Turn:
    first, last = run[0].record, run[-1]
    before = first.total - first.tokens
    messages, size = [], 0
    for entry in run:
        messages += entry.record.messages
        size += entry.size
    return Turn(first.turn, messages, last.record.total - before, before, run, size, last.seq)


def truncate(turns: list[Turn], last: int) -> list[Turn]:
    """The turns as they were when record `last` ended the transcript."""
    if not turns or turns[-1].seq <= last:
        return turns
    whole = bisect_right(turns, last, key=lambda turn: turn.seq)
    return turns[:whole] + group(entry for entry in turns[whole].entries if entry.seq <= last)


decode = loader(Record)

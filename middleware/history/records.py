"""The stored format, and the turns that are read from it.

A conversation is a log of records. The live transcript is the chain that runs back from the last
record through `parent`; whatever that chain skips is superseded, for good. So a rewind, a
regenerate and an edit are all one more record. Only an erasure rewrites any.

A record holds either messages or a note. Its messages belong to one turn and stop at the first reply,
so the transcript can be cut after any reply. Every record carries the running totals and the `State`,
so a turn needs only the end of the log.

Version 2 adds only optional fields, so a record of version 1 is one of version 2 as it stands.
"""

import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import add, attrgetter, sub
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from ..messages import Message
from ..support import loader
from ..wire import Usage

StaleKind = Literal["items", "links", "media"]
PolicyCode = Literal["w", "t", "s"]

POLICY_CODES: dict[str, PolicyCode] = {"window": "w", "token_budget": "t", "summary": "s"}


class Quote(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """A recalled part of a message's plain text."""

    turn: int
    position: int  # Of the message, within its turn.
    start: int  # In characters.
    end: int
    source: int = 0  # If it is from another of the user's conversations, that one's generation.
    version: int = 0  # And there, the latest record that wrote the message or may have changed it.


class Pin(Struct, omit_defaults=True):
    """What a turn's first request was given, so that the rest of its tool loop is given the same."""

    first: int  # The oldest turn of history.
    room: int | None = None  # Tokens that the context window left for history, if that was a constraint.
    summary: int = 0
    recalled: list[int] = []  # The conversation's own turns that are quoted from.
    quotes: list[Quote] = []  # Version 1 has none.
    recall_tokens: int = 0
    examples: list[int] = []
    asides: list[tuple[int, Message]] = []  # System messages inside the open turn, by position.
    cleared: int = 0  # Tokens of the open turn's tool results that gave way to the context window.
    unsigned: int = 0  # Messages of the open turn whose signatures a moved prompt has voided.
    first_sent: int = 0  # If not 0, turns before `first` stay from this one on, because the client sent them.
    all_sent: bool = False  # All that the client sent stays, and stays whole.
    erased: int = 0  # That of the `State`. A later erasure changes the prompt, and may void its summary.


class Additions(Struct, omit_defaults=True, frozen=True, gc=False):
    """The part of a `Receipt` that most replies have no need of."""

    has_note: bool = False  # The user's.
    summary: int = 0
    quotes: tuple[Quote, ...] = ()
    shortened_to: int = 0  # Tokens, if the newest turn of history did not fit.
    end: int | None = None  # If another writer came first: the record that ended the transcript instead.


class Receipt(Struct, array_like=True, frozen=True, gc=False):
    """What the model was given for a reply. It has no text, so an erasure need not look in it.

    Turns and quotes are those of the transcript that the reply's record ends. Every reply has one, so it is
    written in few bytes.
    """

    route: str
    policy: PolicyCode
    max_turns: int  # 0 for no limit.
    max_tokens: int
    room: int | None  # As in `Pin`.
    tokens: int  # In the summary, the history and the recalled text.
    turns: tuple[tuple[int, int], ...]  # The first and last of each run that was sent.
    additions: Additions

    @property
    def policy_name(self) -> str:
        return next(name for name, code in POLICY_CODES.items() if code == self.policy)


class Stale(Struct, frozen=True):
    """What a model has refused in the turns below a given one."""

    model: str
    below: int
    kinds: frozenset[StaleKind]


class Spent(Struct, array_like=True, frozen=True, gc=False):
    """The tokens that providers have reported, and how many replies came with no report."""

    input: int = 0
    cached: int = 0
    output: int = 0
    unreported: int = 0

    @classmethod
    def on_reply(cls, usage: Usage) -> "Spent":
        return cls(*usage) if any(usage) else cls(unreported=1)

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(*map(add, astuple(self), astuple(other)))

    def __sub__(self, other: "Spent") -> "Spent":
        return Spent(*map(sub, astuple(self), astuple(other)))


class State(Struct, frozen=True, omit_defaults=True):
    """What holds for the conversation as a whole. Notes are named by their record's number, 0 for none."""

    system: int = 0
    summary: int = 0
    metadata: int = 0
    given: tuple[int, int] | None = None  # The records of turns that may be the client's fixed examples.
    claim: int = 0  # Until this time, one process is writing the summary.
    stale: Stale | None = None
    amended: int = 0  # The latest amendment.
    compacted: int = 0  # The turn with which the client went on after it last compacted.
    passing: tuple[int, ...] = ()  # Fingerprints of the notes that the client has been seen to move.
    failure: int = 0  # Why the last attempt at a summary failed, if it did.
    erased: int = 0  # The latest erasure. Whatever was read before it may hold text that has since gone.
    renoted: int = 0  # Where the owner's note last changed. In the note's own log, that record holds it.
    spent: Spent = Spent()


class Record(Struct, omit_defaults=True, gc=False):
    id: str  # Random, and shared by the records of one write: lets a writer recognise its own.
    at: int
    parent: int
    turn: int
    total: int  # Tokens in the live transcript up to and including this record.
    tokens: int = 0
    continues: bool = False  # Its turn began in an earlier record.
    state: State = State()
    key: str = ""  # A hash of the request's Idempotency-Key.
    held: int = 0  # How many of the last turns its request held, if it resent any of them.
    late: bool = False  # The reply came just as the client's time-out ran out.
    pin: Pin | None = None
    receipt: Receipt | None = None
    note: Any = None
    messages: list[Message] = []


class System(Struct, omit_defaults=True):
    """A note: the system prompt that the client sent last."""

    route: str  # Empty if it did not come with a request.
    messages: list[Message]
    tokens: int
    ticks: int = 0  # How many times in a row only its numbers have changed.


class Summary(Struct):
    """A note: a summary of the turns up to `turn`, which ends at record `through`."""

    text: str
    tokens: int
    turn: int
    through: int
    total: int  # Tokens in the turns that it covers.
    previous: int


class Failure(Struct):
    """A note: an attempt at a summary has failed."""

    status: int
    code: str | None
    message: str
    attempts: int  # That have failed in a row.
    retry_at: int  # No other is made before this time.


class Amendment(Struct):
    """A note: the messages that an earlier record holds from now on. Its own record counts any growth."""

    record: int
    messages: list[Message]
    growth: int  # In tokens, over the record as it was written.


class Entry(Struct, gc=False):
    """A record with its number."""

    seq: int
    record: Record
    size: int = 0  # About the bytes that it takes in memory, decoded and again as it is sent.
    former: list[Message] | None = None  # If it has been amended, the messages that it was written with.
    growth: int = 0

    def amended(self, amendment: Amendment) -> "Entry":
        record = replace(self.record, messages=amendment.messages)
        return Entry(self.seq, record, self.size, self.former or self.record.messages, amendment.growth)


class Turn(Struct):
    """A question and all that follows it. Turns never change, so what is derived from one is kept on it."""

    number: int
    messages: list[Message]
    tokens: int
    before: int  # Tokens in all earlier turns.
    entries: Sequence[Entry] = ()
    size: int = 0
    seq: int = 0  # Its last record.
    awaits_results: bool = False  # It is stored, and ends with calls.
    is_shortened: bool = False  # It is a copy that was cut down to fit a prompt.
    derived_size: int = 0  # About the bytes of any copy of the client's that `derived` holds.
    as_sent: "Turn | None" = None  # In a prompt, for a turn that the request holds: only the client's part.
    plain: "PlainCopy | None" = None
    plain_size: int = 0  # About the bytes that `plain` adds.
    derived: dict[Any, Any] = field(default_factory=dict)

    @property
    def at(self) -> int:
        return self.entries[0].record.at if self.entries else int(time.time())

    def altered(self, messages: list[Message], tokens: int) -> "Turn":
        """A copy to send in this turn's place."""
        return Turn(self.number, messages, tokens, self.before, self.entries, as_sent=self.as_sent)


class PlainCopy(Struct):
    """The client's latest copy of a turn that had the same text, and no more."""

    sent: tuple[Message, Message]
    turn: Turn  # For a prompt.


number_of = attrgetter("number")
before_of = attrgetter("before")
_tokens_of = attrgetter("tokens")


def tokens_in(turns: Iterable[Turn]) -> int:
    return sum(map(_tokens_of, turns))


def group(entries: Iterable[Entry]) -> list[Turn]:
    """The turns in a run of live entries, leaving out one that began before the run."""
    runs: list[list[Entry]] = []
    for entry in entries:
        if not entry.record.messages:
            continue
        if not entry.record.continues:
            runs.append([entry])
        elif runs:
            runs[-1].append(entry)
    return [_turn(run) for run in runs]


def _turn(run: list[Entry]) -> Turn:
    first = run[0].record
    turn = Turn(first.turn, [], 0, first.total - first.tokens, run, seq=run[-1].seq)
    for entry in run:
        turn.messages += entry.record.messages
        turn.tokens += entry.record.tokens + entry.growth
        turn.size += entry.size
    turn.awaits_results = bool(turn.messages[-1].get("tool_calls"))
    return turn


def truncate(turns: list[Turn], last: int) -> list[Turn]:
    """The turns as they were when record `last` ended the transcript."""
    if not turns or turns[-1].seq <= last:
        return turns
    whole = bisect_right(turns, last, key=lambda turn: turn.seq)
    return turns[:whole] + group(entry for entry in turns[whole].entries if entry.seq <= last)


decode = loader(Record)

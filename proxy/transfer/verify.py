"""What the memory layer takes on trust from a store, checked for what comes from a file."""

from collections.abc import Callable, Iterable
from types import TracebackType

from msgspec import MsgspecError, Struct, convert, field

from middleware.errors import ApiError
from middleware.history import Amendment, Failure, Pin, Receipt, Record, Summary, System
from middleware.messages import (
    BLOCKS,
    ERASED,
    ITEMS,
    MODEL,
    NEVER_STORED,
    PREFILL,
    RESPONSE,
    REWORDED,
    SETTINGS,
    Message,
)
from middleware.wire import Block, ChatMessage, Item, check_depth

_ORIGIN = Record(id="", at=0, parent=0, turn=0, total=0)
_DAY = 86_400
LAST_SECOND = 2**33 - 1  # The latest time that a record may have.


class BadFile(Exception):
    """A file cannot be imported. The message names the place."""


class Place:
    """Turns what parsing raises into `BadFile`. A reader keeps `name` up to date as it goes."""

    def __init__(self, *within: str) -> None:
        self.within = ", ".join(filter(None, within))
        self.name = ""

    def __enter__(self) -> "Place":
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> None:
        if isinstance(error, ValueError | MsgspecError | ApiError | RecursionError):
            problem = "It is nested too deeply" if isinstance(error, RecursionError) else str(error)[:300]
            place = ", ".join(filter(None, (self.within, self.name)))
            raise BadFile(f"{place}: {problem.rstrip('.')}.") from error


class _Erased(Struct, gc=False):
    sizes: list[int]
    items: list[Item]


class _Ours(Struct, gc=False):
    model: str = field(name=MODEL, default="")
    response: str | None = field(name=RESPONSE, default=None)
    items: list[Item] = field(name=ITEMS, default=[])
    blocks: list[Block] = field(name=BLOCKS, default=[])
    settings: dict[str, object] = field(name=SETTINGS, default={})
    prefill: int = field(name=PREFILL, default=0)
    reworded: int = field(name=REWORDED, default=0)
    erased: _Erased | None = field(name=ERASED, default=None)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def check_messages(messages: Iterable[Message]) -> None:
    for message in messages:
        convert(message, ChatMessage)
        if erased := convert(message, _Ours).erased:
            require(all(item.id for item in erased.items), "An erased item has no id")
        require(NEVER_STORED.isdisjoint(message), "A message has a key that is never stored")
        check_depth(message)


class Chain:
    """Checks one conversation's records in order. `earlier` fetches one that has passed."""

    def __init__(self, updated: int, earlier: Callable[[int], Record]) -> None:
        self.last = _ORIGIN
        self._seq = 0
        self._updated = updated // 10**6
        self._earlier = earlier

    def add(self, record: Record) -> None:
        self._seq += 1
        require(record.id.isascii() and record.id.isalnum(), "`id` must be letters and digits")
        require(0 <= record.at <= LAST_SECOND, "`at` is not a time in seconds")
        check_messages(record.messages)
        self._check_totals(record, self._parent(record))
        self._check_state(record)
        if record.pin:
            self._check_pin(record.pin)
        if record.receipt:
            self._check_receipt(record.receipt)
        self.last = record

    def _parent(self, record: Record) -> Record:
        require(0 <= record.parent < self._seq, "`parent` must be below the record's own number")
        seq, live = self._seq - 1, self.last
        while seq > record.parent:  # What this passes is superseded, so no record is passed twice.
            seq = live.parent
            live = self._earlier(seq) if seq else _ORIGIN
        require(seq == record.parent, "`parent` is a superseded record")
        return live

    def _check_totals(self, record: Record, parent: Record) -> None:
        require(
            not record.continues or (record.messages and parent.turn), "`continues` has no turn to continue"
        )
        opens = bool(record.messages) and not record.continues
        require(record.turn == parent.turn + opens, "`turn` does not follow from its parent's")
        has_erased = any(ERASED in message for message in record.messages)
        may_have_tokens = bool(record.messages) or record.state.amended == self._seq
        require(0 <= record.tokens < (2**32 if may_have_tokens else 1), "`tokens` does not fit its messages")
        lost = record.total - parent.total - record.tokens  # An erasure lowers `tokens` and leaves `total`.
        fits = 0 <= lost < 2**32 if has_erased else lost == 0
        require(fits, "`total` does not follow from its parent's")

    def _check_state(self, record: Record) -> None:
        state, seq = record.state, self._seq
        if state == self.last.state:
            return
        for name in ("system", "summary", "metadata", "amended", "failure", "erased"):
            if (target := getattr(state, name)) not in (seq, getattr(self.last.state, name)):
                self._check_pointer(name, target)
        if state.system == seq:
            check_messages(convert(record.note, System).messages)
        if state.metadata == seq:
            convert(record.note, dict[str, str])
        if state.summary == seq:
            self._check_summary(convert(record.note, Summary))
        if state.failure == seq:
            require(convert(record.note, Failure).attempts > 0, "A failure must count an attempt")
        if state.amended == seq:
            self._check_amendment(convert(record.note, Amendment))
        if state.given:
            require(1 <= state.given[0] <= state.given[1] <= seq, "`given` is not a range of earlier records")
        require(state.claim < self._updated + _DAY, "`claim` is far in the future")

    def _check_summary(self, summary: Summary) -> None:
        self._check_pointer("summary", summary.previous)
        end = self._earlier(summary.through) if 0 < summary.through < self._seq else None
        require(
            end and (end.turn, end.total) == (summary.turn, summary.total) and summary.tokens >= 0,
            "The summary does not fit the turns that it covers",
        )

    def _check_amendment(self, amendment: Amendment) -> None:
        check_messages(amendment.messages)
        amended = self._earlier(amendment.record) if 0 < amendment.record < self._seq else _ORIGIN
        fits = amendment.messages and amended.messages and amended.tokens + amendment.growth >= 0
        require(fits, "The amendment does not fit the record that it changes")

    def _check_pin(self, pin: Pin) -> None:
        self._check_pointer("summary", pin.summary)
        check_messages(message for _, message in pin.asides)
        turns = pin.first, *pin.recalled, *pin.examples
        require(all(1 <= turn <= self._seq for turn in turns), "`pin` names a turn that does not exist")
        quoted = {quote.turn for quote in pin.quotes if not quote.source}
        require(quoted.issubset(pin.recalled), "`pin` quotes a turn that it does not recall")

    def _check_receipt(self, receipt: Receipt) -> None:
        added = receipt.additions
        self._check_pointer("summary", added.summary)
        is_in_range = 0 <= (added.end or 0) < self._seq and all(0 <= q.version < 2**31 for q in added.quotes)
        require(is_in_range, "`receipt` names a record that does not exist")

    def _check_pointer(self, name: str, target: int) -> None:
        """A note is checked where it is written, and the state there points to it."""
        require(
            not target or (0 < target < self._seq and getattr(self._earlier(target).state, name) == target),
            f"`{name}` points to record {target}, which is no such note",
        )

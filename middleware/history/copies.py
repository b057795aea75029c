"""Finds every copy of a message in a log.

A log holds one message several times: an amendment repeats or rewords the messages of its record, and a
regenerate, a retry or a branch writes again some of those that it supersedes. Equal words are no proof,
since many turns say "yes". So each write is compared with just what it replaced, and that links each
message to its earlier self.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from itertools import groupby
from math import inf

from msgspec import convert

from ..messages import ERASED, INTERRUPTED, REWORDED, Message, calls_of, media_of, spoken_text
from ..messages.likeness import resembles
from ..support import dumps
from .records import Amendment, Entry

_NEAR = 8  # Unmatched messages that are searched for an earlier wording.


@dataclass(eq=False)
class Copy:
    """One message, in one place."""

    message: Message
    entry: Entry  # The record whose message it is.
    position: int
    stored_in: int  # The number of that record, or of an amendment to it.
    earlier: "Copy | None" = None  # The same message, as it was stored before.
    later: list["Copy"] = field(default_factory=list)
    edited_from: "Copy | None" = None  # Another message, that this one replaced and has most words of.

    @cached_property
    def gist(self) -> Hashable:
        message = self.message
        ids = [message.get("tool_call_id"), *(call.get("id") for call in calls_of(message))]
        return message["role"], spoken_text(message).strip(), dumps([ids, media_of(message)])

    def follow(self, earlier: "Copy") -> None:
        self.earlier = earlier
        earlier.later.append(self)


class Copies:
    """All the messages of a log, which is given in order and may be given in parts."""

    def __init__(self) -> None:
        self._by_place: defaultdict[tuple[int, int], list[Copy]] = defaultdict(list)
        self._by_gist: defaultdict[Hashable, list[Copy]] = defaultdict(list)
        self._latest: dict[int, list[Copy]] = {}  # Each record's messages, as last amended.
        self._live: list[int] = []
        self._superseded_by: dict[int, int] = {}
        self._left_behind: defaultdict[Hashable, list[Copy]] = defaultdict(list)  # By turn and gist.

    def add(self, entries: Iterable[Entry]) -> None:
        """`entries` are whole writes."""
        for _, write in groupby(entries, key=lambda entry: entry.record.id):
            self._add_write(list(write))

    def of(self, seq: int, position: int, message: Message) -> set[Copy]:
        """What must go with one of a record's messages, itself included."""
        found = _family([copy for copy in self._by_place[seq, position] if copy.message == message])
        gists = {copy.gist for copy in found}
        others = [copy.edited_from for copy in found if copy.edited_from]
        others += [copy for gist in gists for copy in self._by_gist[gist]]
        seen = set(found)
        for (
            other
        ) in others:  # These may only look alike, so they go only if the transcript has no use for them.
            if other not in seen:
                family = _family([other])
                seen |= family
                if not any(map(self._is_live, family)):
                    found |= family
        return {copy for copy in found if ERASED not in copy.message}

    def was_live(self, copy: Copy, end: int) -> bool:
        """Whether a copy's record was in the transcript when record `end` ended it."""
        return copy.entry.seq <= end < self._superseded_by.get(copy.entry.seq, inf)

    def _is_live(self, copy: Copy) -> bool:
        return copy.entry.seq not in self._superseded_by and copy in self._latest[copy.entry.seq]

    def _add_write(self, entries: list[Entry]) -> None:
        replaced: list[Copy] = []
        written: list[Copy] = []
        for entry in entries:
            replaced[:0] = self._supersede(entry)
            if entry.record.state.amended == entry.seq:
                self._amend(convert(entry.record.note, Amendment), entry.seq)
            written += self._store(entry.record.messages, entry, entry.seq)
        _link(replaced, written)
        for copy in replaced:
            if not copy.later:
                self._left_behind[copy.entry.record.turn, copy.gist].append(copy)
        for copy in written:  # A client may come back to a branch that it left long ago.
            if not copy.earlier and (left := self._left_behind.get((copy.entry.record.turn, copy.gist))):
                copy.follow(left.pop())

    def _supersede(self, entry: Entry) -> list[Copy]:
        """Make a record the end of the transcript. Returns the messages that it takes out."""
        gone = []
        while self._live and self._live[-1] > entry.record.parent:
            gone.append(self._live.pop())
        self._live.append(entry.seq)
        self._superseded_by |= dict.fromkeys(gone, entry.seq)
        return [copy for seq in reversed(gone) for copy in self._latest[seq]]

    def _amend(self, amendment: Amendment, seq: int) -> None:
        before = self._latest[amendment.record]
        _link(before, self._store(amendment.messages, before[0].entry, seq))

    def _store(self, messages: list[Message], entry: Entry, stored_in: int) -> list[Copy]:
        copies = [Copy(message, entry, position, stored_in) for position, message in enumerate(messages)]
        self._latest[entry.seq] = copies
        for copy in copies:
            self._by_place[entry.seq, copy.position].append(copy)
            self._by_gist[copy.gist].append(copy)
        return copies


def _family(start: list[Copy]) -> set[Copy]:
    """These copies, and all their earlier and later selves."""
    found: set[Copy] = set()
    waiting = list(start)
    while waiting:
        copy = waiting.pop()
        if copy not in found:
            found.add(copy)
            waiting += [copy.earlier, *copy.later] if copy.earlier else copy.later
    return found


def _link(replaced: list[Copy], written: list[Copy]) -> None:
    """Link the messages of a write to those that they repeat or reword."""
    if not (replaced and written):
        return
    matcher = SequenceMatcher(None, [copy.gist for copy in replaced], [copy.gist for copy in written])
    for change, start, end, new_start, new_end in matcher.get_opcodes():
        old, new = replaced[start:end], written[new_start:new_end]
        if change == "equal":
            for before, after in zip(old, new, strict=True):
                after.follow(before)
        else:
            for after in new:
                _link_changed(old, after)


def _link_changed(replaced: list[Copy], after: Copy) -> None:
    candidates = list(_in_the_place_of(after, replaced))
    alike = [copy for copy in candidates if resembles(copy.message, after.message)]
    if continued := [copy for copy in candidates if _is_start_of(copy.message, after.message)]:
        after.follow(continued[0])
    elif REWORDED in after.message and candidates:
        # A question comes last in its record, after any notes.
        after.follow(min(alike or candidates, key=lambda copy: (copy.entry.seq, -copy.position)))
    elif alike and (after.message["role"] != "assistant" or INTERRUPTED in alike[0].message):
        after.edited_from = alike[0]


def _in_the_place_of(after: Copy, replaced: list[Copy]) -> Iterator[Copy]:
    message = after.message
    for copy in replaced[:_NEAR]:
        is_same_call = copy.message.get("tool_call_id") == message.get("tool_call_id")
        if copy.message["role"] == message["role"] and is_same_call and not copy.later:
            yield copy


def _is_start_of(part: Message, whole: Message) -> bool:
    """As a reply that was cut short is of the one that went on with it."""
    text = spoken_text(part).strip()
    return bool(text) and spoken_text(whole).strip().startswith(text)

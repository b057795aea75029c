"""What a request does to the transcript."""

from bisect import bisect_right
from collections.abc import Iterator
from math import inf
from operator import attrgetter

from msgspec import Struct

from ..history.records import Entry, Turn
from ..messages import ERASED, MODEL, REWORDED, Message, is_blank, is_prefill, join_prefill, storable, text_of
from ..messages.erased import placeholder, sizes_of
from ..messages.likeness import resembles, same_but_for_digits
from .erased import kept_erased
from .reading import Reading

_MAX_REWORDINGS = 6
_MAX_TICKS = 3  # Rewordings after which a change of numbers alone is taken for a clock's.
_PLACEHOLDER = 80  # Characters in what a client may put in place of an old tool result.

Edits = dict[int, Message | None]  # By the identity of a stored message: what replaces it, if anything.


class Plan(Struct):
    """Amend some records, supersede everything from one on, then append `messages` and the reply."""

    messages: list[Message]
    supersede_from: Entry | None = None
    amendments: list[tuple[Entry, list[Message]]] = []
    prefill: Message | None = None

    @property
    def first_superseded(self) -> float:
        """The number of the first turn that is superseded, if only in part."""
        return self.supersede_from.record.turn if self.supersede_from else inf

    @property
    def first_changed(self) -> float:
        return self.amendments[0][0].record.turn if self.amendments else self.first_superseded

    def with_reply(self, reply: Message) -> list[Message]:
        if self.prefill:
            reply = join_prefill(self.prefill, reply)
            if ERASED in self.prefill:  # They are one message, and that has been erased.
                reply = placeholder(reply, sizes_of(self.prefill))
        return [*self.messages, reply]


def plan_for(reading: Reading, turns: list[Turn], may_edit: bool = True) -> Plan:
    """`turns` is the end of the transcript, with any that the reading was not shown."""
    if reading.plain is not None and reading.last_kept == turns[-1].seq:
        return Plan(reading.to_store)
    plan = Plan([])
    edits, minor_edits = _edits(reading)
    if edits and may_edit:
        _apply(plan, edits, minor_edits, turns, reading.last_kept)
    plan.supersede_from = plan.supersede_from or next(entries_after(turns, reading.last_kept), None)
    new = reading.to_store
    if plan.supersede_from:
        new = kept_erased(new, replaced_by(reading, turns))
    if new and is_prefill(new[-1]) and MODEL not in new[-1]:
        new, plan.prefill = new[:-1], _whole_prefill(new[-1], reading)
    plan.messages += new
    return plan


def entries_after(turns: list[Turn], seq: int) -> Iterator[Entry]:
    """The live entries after the one with this number."""
    start = bisect_right(turns, seq, key=attrgetter("seq"))
    return (entry for turn in turns[start:] for entry in turn.entries if entry.seq > seq)


def replaced_by(reading: Reading, turns: list[Turn]) -> list[Message]:
    """The stored messages in whose place a request's new ones stand, up to the first reply of ours."""
    replaced = [message for message in reading.removed if message["role"] == "assistant"]
    for entry in entries_after(turns, reading.last_kept):
        replaced += entry.record.messages
        if MODEL in replaced[-1]:
            break
    return replaced


def _edits(reading: Reading) -> tuple[Edits, Edits]:
    """The changes that are worth a write, and those that are made only where a record is written anyway."""
    edits: Edits = dict.fromkeys(map(id, reading.removed))
    minor_edits: Edits = {}
    for parts, may_replace in (reading.examples, False), (reading.parts, not reading.is_compacted):
        for part in parts:
            if not (part.collation and part.collation.is_changed):
                continue
            for sent, stored, reworded, _ in part.slots:
                if not (reworded and sent and stored) or is_blank(sent) or ERASED in stored:
                    continue
                if may_replace or sent["role"] != "user" or resembles(sent, stored):
                    chosen = minor_edits if _is_minor(sent, stored) else edits
                    chosen[id(stored)] = _reworded(sent, stored)
    return edits, minor_edits


def _is_minor(sent: Message, stored: Message) -> bool:
    """A result that was cut down stays whole in the store, and a clock is not stored at every tick."""
    if sent["role"] == "tool" and len(text_of(sent)) <= max(len(text_of(stored)), _PLACEHOLDER):
        return True
    times = stored.get(REWORDED, 0)
    return bool(times >= _MAX_REWORDINGS or (times >= _MAX_TICKS and same_but_for_digits(sent, stored)))


def _reworded(sent: Message, stored: Message) -> Message:
    message = storable(sent) | {REWORDED: stored.get(REWORDED, 0) + 1}
    if MODEL in stored:
        message[MODEL] = stored[MODEL]
    return message


def _apply(plan: Plan, edits: Edits, minor_edits: Edits, turns: list[Turn], last_kept: int) -> None:
    """An edited record is amended in place. If it is the last, or loses its end, it is written again."""
    entries = [entry for turn in turns for entry in turn.entries if entry.seq <= last_kept]
    for entry in entries:
        messages = entry.record.messages
        is_edited = any(id(message) in edits for message in messages)
        if plan.supersede_from:
            plan.messages += _edited(messages, edits)
        elif is_edited and (entry is entries[-1] or edits.get(id(messages[-1]), True) is None):
            plan.supersede_from = entry
            plan.messages += _edited(messages, minor_edits | edits)
        elif is_edited:
            plan.amendments.append((entry, _edited(messages, edits)))


def _edited(messages: list[Message], edits: Edits) -> list[Message]:
    return [edited for message in messages if (edited := edits.get(id(message), message))]


def _whole_prefill(sent: Message, reading: Reading) -> Message:
    """A client may ask to continue only the latest piece of a reply that we have joined."""
    for stored in reading.removed[-1:]:
        if MODEL in stored and text_of(sent) and text_of(stored).endswith(text_of(sent)):
            return stored
    return sent

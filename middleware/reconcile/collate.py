"""Lays a stored turn and the client's copy of it side by side, message by message."""

from bisect import bisect_left
from collections.abc import Hashable
from itertools import chain
from typing import NamedTuple

from ..history.records import Turn
from ..messages import MODEL, Message, actions_of, calls_of, short_id
from ..messages.likeness import resembles
from ..support import dumps
from .shape import Round, Shape, Stored, is_void, words_of

_MAX_COMPARED = 8  # Unmatched messages on each side that are searched for a rewording.
_COPIES = 2  # Of a resent turn, in memory: as it came, and encoded without what we add.
_BYTES_A_COLLATION = 2000  # With the shapes of both copies.
_BYTES_A_SLOT = 1000


class Slot(NamedTuple):
    """One message: as the client sent it, as it is stored, or both."""

    sent: Message | None
    stored: Message | None = None
    reworded: bool = False
    is_split: bool = False  # The client has part of this reply in the messages before.

    @property
    def message(self) -> Message:
        """The client's, if it sent one."""
        return self.sent or self.stored or {}


class Built(NamedTuple):
    """A turn for a prompt, and what `sections.py` made it of."""

    slots: list[Slot]
    sent_only: bool
    turn: Turn


class Collation:
    """The comparison of one turn. It never changes, so what is derived from it is kept on it."""

    def __init__(self, shape: Shape, opens_request: bool) -> None:
        self.shape = shape
        self.opens_request = opens_request
        self.slots: list[Slot] = []  # In the client's order, with what it hides put back in its place.
        self.dropped: list[Message] = []  # Stored notes that the client has taken out.
        self.ending: list[Message] = []  # The stored end of the turn, for which the client has its own.
        self.rounds_left_out = 0
        self.is_changed = False  # Some stored message was reworded or dropped.
        self.size = 0  # About the bytes that it takes to keep.
        self.built: Built | None = None


def collate(turn: Turn, shape: Shape, opens_request: bool = False, is_open: bool = False) -> Collation:
    """With `opens_request`, the client's window may have cut this turn. With `is_open`, we answer it."""
    known = last_collation(turn)
    if (
        known
        and not is_open
        and known.opens_request == opens_request
        and (known.shape is shape or known.shape.messages == shape.messages)
    ):
        return known
    collation = Collation(shape, opens_request)
    _Collator(collation, turn, is_open).run()
    collation.is_changed = bool(collation.dropped) or any(slot.reworded for slot in collation.slots)
    if not is_open:
        turn.derived[Collation] = collation
        turn.derived_size = collation.size = (
            size_of_copy(shape.messages) + _BYTES_A_COLLATION + _BYTES_A_SLOT * len(collation.slots)
        )
    return collation


def size_of_copy(messages: list[Message]) -> int:
    """About the bytes that a turn grows by when it keeps the client's copy."""
    return _COPIES * len(dumps(messages))


def last_collation(turn: Turn) -> Collation | None:
    """How the client last resent this turn, which is nearly always how it resends it next."""
    return turn.derived.get(Collation)


class _Collator:
    def __init__(self, collation: Collation, turn: Turn, is_open: bool) -> None:
        self._collation = collation
        self._slots = collation.slots
        self._ours = Stored.of(turn)
        self._theirs = collation.shape
        self._is_first_turn = turn.number == 1
        self._is_open = is_open

    def run(self) -> None:
        rounds = self._ours.rounds
        position = self._start()
        unmatched: list[Round] = []
        for key, round in zip(self._theirs.keys, self._theirs.rounds, strict=True):
            place = self._place_of(key, position)
            if place is None:
                unmatched.append(round)
                continue
            if place > position or unmatched:
                self._gap(rounds[position:place], unmatched)
            self._round(rounds[place], round, is_split=any(calls_of(earlier[0]) for earlier in unmatched))
            unmatched = []
            position = place + 1
        self._end(rounds[position:], unmatched)
        self._slots[:] = _without_joined(self._slots)

    def _place_of(self, key: Hashable, position: int) -> int | None:
        places = self._ours.find(key)
        index = bisect_left(places, position)
        return places[index] if index < len(places) else None

    def _start(self) -> int:
        """Collates the question. Returns the position of the first stored round that is still to do."""
        ours, theirs = self._ours, self._theirs
        places = ours.find(theirs.keys[0]) if theirs.keys else []
        if not theirs.question:
            # The end of a turn is the latest that fits, since some providers use one call id throughout.
            first = places[-min(len(places), theirs.keys.count(theirs.keys[0]))] if places else 0
            if self._collation.opens_request:  # Anywhere else, the user has deleted the question.
                self._restore(ours.question)
                self._gap(ours.rounds[:first], [])
            return first
        first = places[0] if places else 0
        if first and words_of(theirs.question[-1:]) == words_of(ours.rounds[first - 1][-1:]):
            # What looks like a question is the screenshot or the reminder that followed a result.
            self._restore(ours.question)
            self._gap(ours.rounds[: first - 1], [])
            self._round(ours.rounds[first - 1], theirs.question)
            return first
        self._question(starts_with_our_first_round=not first)
        return 0

    def _question(self, starts_with_our_first_round: bool) -> None:
        ours, theirs = self._ours.question, self._theirs.question
        slots, missing = _pair_off(ours, theirs)
        may_be_cut = self._collation.opens_request
        if missing and len(missing) == len(ours):
            # Where a request begins, other words are more often a recap than an edit.
            if not may_be_cut or (self._is_first_turn and starts_with_our_first_round):
                slots[-1] = Slot(theirs[-1], missing.pop(), reworded=True)
            else:
                self._slots += slots
                self._restore(missing)
                return
        if may_be_cut and missing == ours[: len(missing)] and all(slot.stored for slot in slots):
            self._restore(missing)
        else:
            self._collation.dropped += missing
        self._slots += slots

    def _round(self, ours: Round, theirs: Round, is_split: bool = False) -> None:
        if theirs[0]["role"] == "assistant":
            self._slots.append(Slot(theirs[0], ours[0], is_split=is_split))
            ours, theirs = ours[1:], theirs[1:]
        slots, missing = _pair_off(ours, theirs)
        for message in missing:
            if message["role"] == "user":
                self._collation.dropped.append(message)
            else:
                self._restore([message])
        self._slots += slots

    def _gap(self, ours: list[Round], theirs: list[Round]) -> None:
        """Rounds that match nothing on the other side. Ours go back, unless the client has its own there."""
        for round in ours:
            reply = round[0]
            if MODEL not in reply and len(round) == 1 and self._ours.answered and self._theirs.question:
                self._collation.dropped.append(reply)
                continue
            self._collation.rounds_left_out += 1
            if not theirs and not is_void(round):
                self._restore(round)
        self._slots += map(Slot, chain(*theirs))

    def _end(self, ours: list[Round], theirs: list[Round]) -> None:
        if not self._is_open and not self._theirs.rounds:
            return  # The user has deleted the answer, or it came to nothing.
        if not self._is_open and not theirs:
            self._gap(ours, [])
        elif not self._is_open and ours and _is_reformatted(ours[-1], theirs[-1]):
            self._gap(ours[:-1], theirs[:-1])
            self._slots.append(Slot(theirs[-1][0], ours[-1][0], reworded=True))
        else:
            self._collation.ending += chain(*ours)
            self._slots += map(Slot, chain(*theirs))

    def _restore(self, messages: list[Message]) -> None:
        self._slots += [Slot(None, message) for message in messages]


def _without_joined(slots: list[Slot]) -> list[Slot]:
    """Without paused replies that the client has joined to what followed. The store keeps them apart."""
    hidden = {action for slot in slots if not slot.sent for action in _action_ids(slot.message)}
    if not hidden:
        return slots
    joined = hidden.intersection(action for slot in slots if slot.sent for action in _action_ids(slot.sent))
    kept = []
    for slot in slots:
        if joined.isdisjoint(_action_ids(slot.message)):
            kept.append(slot)
        elif slot.sent:
            kept.append(slot._replace(reworded=False))
    return kept


def _action_ids(message: Message) -> set[tuple[str, str]]:
    actions = actions_of(message) if message["role"] == "assistant" else ()
    ids = ((action.get("type", ""), action.get("id") or action.get("tool_use_id")) for action in actions)
    return {(kind, id) for kind, id in ids if isinstance(id, str)}


def _is_reformatted(ours: Round, theirs: Round) -> bool:
    """Whether the client's last reply can stand for ours. Some write out as text the calls that we made."""
    return len(ours) == len(theirs) == 1 and not calls_of(theirs[0])


def _pair_off(ours: list[Message], theirs: list[Message]) -> tuple[list[Slot], list[Message]]:
    """A slot for each of the client's questions or results, and those of ours that it lacks."""
    if len(ours) == len(theirs) == 1 and _is_plainly_same(ours[0], theirs[0]):
        return [Slot(theirs[0], ours[0])], []
    waiting: dict[Hashable, list[Message]] = {}
    for message in reversed(ours):
        waiting.setdefault(_identity(message), []).append(message)
    slots = []
    for message in theirs:
        if candidates := waiting.get(_identity(message)):
            stored = candidates.pop()
            slots.append(Slot(message, stored, reworded=words_of([message]) != words_of([stored])))
        else:
            slots.append(Slot(message))
    paired = {id(slot.stored) for slot in slots}
    missing = [message for message in ours if id(message) not in paired]
    return slots, _pair_rewordings(slots, missing)


def _pair_rewordings(slots: list[Slot], missing: list[Message]) -> list[Message]:
    """Fills in the slots of reworded user messages. Returns the stored messages that are still missing."""
    unpaired = [index for index, slot in enumerate(slots) if not slot.stored]
    for index in reversed(unpaired[-_MAX_COMPARED:]):
        sent = slots[index].sent
        assert sent
        for stored in reversed(missing[-_MAX_COMPARED:]):
            if sent["role"] == stored["role"] == "user" and resembles(sent, stored):
                slots[index] = Slot(sent, stored, reworded=True)
                missing = [message for message in missing if message is not stored]
                break
    return missing


def _is_plainly_same(ours: Message, theirs: Message) -> bool:
    same_call = ours.get("tool_call_id") == theirs.get("tool_call_id")
    return same_call and ours["role"] == theirs["role"] and ours.get("content") == theirs.get("content")


def _identity(message: Message) -> Hashable:
    if message["role"] == "tool":
        return short_id(message.get("tool_call_id"))
    return message["role"], words_of([message])

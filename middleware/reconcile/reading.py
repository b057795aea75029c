"""Decides what a request means for its conversation.

The last stored turn that a request holds is its anchor. What follows the anchor in the request is new.
What follows it in the store is superseded, if the match is sure. When in doubt, append: a duplicate costs
less than a loss, and the prompt is what the client sent in either case.
"""

from itertools import chain

from msgspec import Struct

from ..history.records import Turn
from ..messages import MODEL, Message, is_prefill
from .attempts import first_attempts
from .collate import Collation, Slot, collate
from .compaction import compacts_end, compacts_held_part, resumes
from .likeness import fingerprint
from .notes import Notes, without_notes
from .pairing import PREAMBLE_TURNS, Pairing
from .shape import Shape, Stored
from .transcript import Transcript


class Part(Struct, gc=False):
    """A stored turn that stays. `collation` is None if the request does not hold it."""

    turn: Turn
    collation: Collation | None = None
    slots: list[Slot] = []  # The collation's, less what is new.
    passing: list[Shape] = []  # Turns of the client's that come just before, and are not history.


class Reading(Struct):
    """The conversation as a request leaves it: stored turns below `start`, then `parts`, then `new`."""

    start: int
    before: int  # Tokens in the turns below `start`.
    new: list[Slot]
    to_store: list[Message]  # Those of `new` that are history.
    parts: list[Part] = []
    examples: list[Part] = []
    unread: list[Message] = []
    plain: list[Turn] | None = None  # Set on the quick way: the turns before the question that were resent.
    last_kept: int = 0  # The last stored record that is not superseded wholesale.
    removed: list[Message] = []  # Stored messages before that, which are superseded too.
    moved_notes: list[Message] = []
    held: int = 0  # How many of the last turns the request holds, if it resends any.
    holds_start: bool = False
    is_compacted: bool = False
    newly_compacted: bool = False
    is_anchored: bool = True  # False if nothing relates the request's turns to the stored ones.


def appended(sent: list[Message], turns: list[Turn], restored: list[Message] | None = None) -> Reading:
    """The reading of a request in which everything is new. `restored` messages go in before it."""
    restored = restored or []
    new = [Slot(None, message) for message in restored] + [Slot(message) for message in sent]
    if not turns:
        return Reading(1, 0, new, restored + sent)
    newest = turns[-1]
    return Reading(newest.number, newest.before, new, restored + sent, [Part(newest)], last_kept=newest.seq)


def read(pairing: Pairing, transcript: Transcript, may_supersede: bool) -> Reading:
    reading = _Reader(pairing, transcript, may_supersede).read()
    for pair in pairing.examples:
        collation = collate(pair.turn, pair.shape)
        reading.examples.append(Part(pair.turn, collation, collation.slots, pair.passing))
    if pairing.prefill:
        reading.new.append(Slot(pairing.prefill))
        reading.to_store = [*reading.to_store, pairing.prefill]
    return reading


class _Reader:
    def __init__(self, pairing: Pairing, transcript: Transcript, may_supersede: bool) -> None:
        self._pairing = pairing
        self._transcript = transcript
        self._turns = transcript.turns
        self._fingerprints = transcript.state.passing
        self._may_supersede = may_supersede

    def read(self) -> Reading:
        pairing = self._pairing
        has_recap = compacts_end(pairing, self._transcript)
        supersedes = self._may_supersede and not has_recap and self._is_redo()
        if pairing.pairs and not supersedes and self._anchor_is_new():
            anchor = pairing.pairs.pop()
            pairing.rest = [*anchor.passing, anchor.shape, *pairing.rest]
        if pairing.pairs:
            reading = self._with_held_turns(supersedes, has_recap)
        else:
            reading = self._all_new(has_recap)
        is_continued = resumes(pairing, self._transcript) and not has_recap
        reading.newly_compacted = reading.is_compacted and not is_continued
        return reading

    def _later(self, turn: Turn) -> list[Turn]:
        return self._turns[max(0, turn.number + 1 - self._turns[0].number) :]

    def _between(self, first: int, stop: int) -> list[Turn]:
        oldest = self._turns[0].number
        return self._turns[max(0, first - oldest) : max(0, stop - oldest)]

    def _is_redo(self) -> bool:
        """Whether the request goes back to its anchor, as a regenerate or an edit does."""
        pairs = self._pairing.pairs
        if not pairs:
            return False
        later = len(self._later(pairs[-1].turn))
        if not later:
            return not self._brings_late_result()
        if not any(Stored.of(pair.turn).answered for pair in reversed(pairs)):
            return False
        # Half a match can redo the last turn, but is too little to undo more.
        return self._pairing.is_sure or (later == 1 and bool(self._pairing.rest))

    def _brings_late_result(self) -> bool:
        """Whether the request has only results, and one of a round after which we have answered."""
        anchor = self._pairing.pairs[-1]
        theirs, ours = anchor.shape, Stored.of(anchor.turn)
        if theirs.question or len(theirs.rounds) != 1 or theirs.messages[0]["role"] == "assistant":
            return False
        if len(ours.rounds) - 1 in ours.find(theirs.last_key):
            return False
        stored = {message.get("tool_call_id") for message in ours.messages}
        return any(message.get("tool_call_id") not in stored for message in theirs.messages)

    def _anchor_is_new(self) -> bool:
        """Whether an anchor that supersedes nothing is better appended, as another reply or a late result."""
        anchor = self._pairing.pairs[-1]
        theirs, ours = anchor.shape, Stored.of(anchor.turn)
        if theirs.last_key and not ours.find(theirs.last_key):
            return bool(self._later(anchor.turn)) or not self._pairing.rest
        only_results = all(message["role"] != "assistant" for message in theirs.messages)
        is_next_round = len(ours.rounds) - 1 in ours.find(theirs.last_key) and not self._later(anchor.turn)
        return only_results and not self._pairing.rest and not is_next_round

    def _all_new(self, has_recap: bool) -> Reading:
        shapes = self._pairing.rest
        reading = appended(self._pairing.unread + _messages(shapes), self._turns)
        if has_recap:
            reading.to_store = _after_recap(without_notes(shapes, self._fingerprints))
            reading.is_compacted = True
        elif self._fingerprints and self._transcript.held:
            reading.to_store = _messages(without_notes(shapes, self._fingerprints))
        reading.is_anchored = has_recap or bool(self._pairing.examples)
        reading.held = len(shapes) if len(shapes) > PREAMBLE_TURNS + 1 else 0
        return reading

    def _with_held_turns(self, supersedes: bool, has_recap: bool) -> Reading:
        pairing = self._pairing
        first = pairing.pairs[0].turn
        notes = Notes(pairing, self._transcript)
        collations = self._collations(may_be_cut=not notes.left_first_question())
        reading = Reading(first.number, first.before, [], [], unread=pairing.unread)
        reading.is_compacted = has_recap or compacts_held_part(pairing, collations, self._transcript)
        self._add_parts(reading, collations, notes)
        new_turns = self._add_new(reading, supersedes)
        if self._may_supersede:
            self._remove_first_attempts(reading)
        if has_recap:
            reading.to_store = _after_recap(without_notes(pairing.rest, self._fingerprints))
        else:
            fingerprints = (*self._fingerprints, *map(fingerprint, reading.moved_notes))
            reading.to_store = _messages(without_notes(new_turns, fingerprints))
        reading.held = self._count_held(reading)
        reading.holds_start = self._holds_start(reading)
        return reading

    def _collations(self, may_be_cut: bool) -> list[Collation]:
        pairs, rest = self._pairing.pairs, self._pairing.rest
        first, anchor = pairs[0], pairs[-1]
        return [
            collate(pair.turn, pair.shape, may_be_cut and pair is first, is_open=pair is anchor and not rest)
            for pair in pairs
        ]

    def _add_parts(self, reading: Reading, collations: list[Collation], notes: Notes) -> None:
        """A part for each turn from the first that the request holds, less the notes that have moved."""
        following = max(self._turns[0].number, reading.start - 2)
        for pair, collation in zip(self._pairing.pairs, collations, strict=True):
            if pair.turn.number > following:
                self._add_skipped(reading, self._between(following, pair.turn.number), pair.turn, notes)
            reading.parts.append(Part(pair.turn, collation, collation.slots, pair.passing))
            if collation.dropped and self._may_supersede:
                moved = notes.moved_messages(pair.turn, collation.dropped)
                reading.removed += moved
                reading.moved_notes += moved
            following = pair.turn.number + 1

    def _add_skipped(self, reading: Reading, skipped: list[Turn], following: Turn, notes: Notes) -> None:
        examples = {pair.turn.number for pair in self._pairing.examples}
        skipped = [turn for turn in skipped if turn.number not in examples]
        moved = (
            notes.moved_turns(skipped, following, is_between=bool(reading.parts))
            if self._may_supersede
            else []
        )
        for turn in skipped:
            if any(turn is other for other in moved):
                reading.removed += turn.messages
                reading.moved_notes.append(turn.messages[-1])
                if turn.number < reading.start:
                    reading.start, reading.before = turn.number, turn.before
            elif turn.number > reading.start:
                reading.parts.append(Part(turn))

    def _add_new(self, reading: Reading, supersedes: bool) -> list[Shape]:
        """Moves what is new in the anchor, and all after it, to `new`. Returns the turns to store."""
        anchor, rest = reading.parts[-1], self._pairing.rest
        assert anchor.collation
        known = len(anchor.slots)
        while known and not anchor.slots[known - 1].stored:
            known -= 1
        superseded = list(anchor.collation.ending)
        if not rest and known == len(anchor.slots) and (continued := _continued_reply(anchor.slots[-1])):
            superseded.append(continued)
            known -= 1
        added = [slot.sent for slot in anchor.slots[known:] if slot.sent]
        if known < len(anchor.slots):
            anchor.slots = anchor.slots[:known]
        reading.new = [Slot(message) for message in added + _messages(rest)]

        later = self._later(anchor.turn)
        reading.last_kept = anchor.turn.seq
        if supersedes:
            reading.removed += superseded
        elif later:
            reading.last_kept = later[-1].seq
            # The turn to answer comes last, even if another was stored after it.
            position = len(reading.parts) if rest else len(reading.parts) - 1
            reading.parts[position:position] = map(Part, later)
        if not supersedes and not reading.new:  # Another request has stored what we are to answer.
            added = _last_input(anchor.collation.shape.messages)
        return [Shape(added), *rest] if added else rest

    def _remove_first_attempts(self, reading: Reading) -> None:
        finished = self._pairing.pairs if self._pairing.rest else self._pairing.pairs[:-1]
        if reading.is_compacted or not (attempts := first_attempts(finished, self._turns)):
            return
        reading.removed += chain(*(turn.messages for turn in attempts))
        numbers = {turn.number for turn in attempts}
        reading.parts = [part for part in reading.parts if part.turn.number not in numbers]
        if attempts[0].number < reading.start:
            reading.start, reading.before = attempts[0].number, attempts[0].before

    def _count_held(self, reading: Reading) -> int:
        held = len(self._pairing.rest)
        resends_our_reply = False
        for part in reversed(reading.parts):
            if not part.collation:
                break
            held += 1
            resends_our_reply = resends_our_reply or any(map(_is_our_reply, part.slots))
        if not resends_our_reply:
            return 0
        return held + reading.start - 1 if reading.unread else held

    def _holds_start(self, reading: Reading) -> bool:
        first = reading.parts[0]
        if reading.unread:
            return sum([message["role"] == "user" for message in reading.unread]) >= reading.start - 1
        has_question = bool(first.collation and first.collation.shape.question)
        return has_question and reading.start <= len(self._pairing.examples) + 1


def _messages(shapes: list[Shape]) -> list[Message]:
    return [message for shape in shapes for message in shape.messages]


def _after_recap(shapes: list[Shape]) -> list[Message]:
    """What is new in turns that start with a recap: the later turns, or else the end of the only one."""
    if len(shapes) > 1:
        return _messages(shapes[1:])
    return shapes[0].messages[max(0, len(shapes[0].question) - 1) :]


def _last_input(messages: list[Message]) -> list[Message]:
    start = len(messages)
    while start and messages[start - 1]["role"] != "assistant":
        start -= 1
    return messages[start:]


def _continued_reply(slot: Slot) -> Message | None:
    """The stored reply that a request ends with, for the model to go on with."""
    return slot.stored if slot.sent and is_prefill(slot.sent) else None


def _is_our_reply(slot: Slot) -> bool:
    return bool(slot.sent and slot.stored and MODEL in slot.stored)

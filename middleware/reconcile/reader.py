"""Turns a pairing into a reading.

What follows the anchor in the request is new. What follows it in the store is superseded, if the request
goes back to it. When in doubt, append: a duplicate costs less than a loss, and the prompt is what the client
sent in either case.
"""

from ..history.records import Turn
from ..messages import MODEL, Message, is_prefill
from .anchor import goes_back, is_better_appended
from .attempts import first_attempts
from .collate import Collation, Slot, collate
from .compaction import compacts_end, compacts_held_part, resumes
from .erased import filled_in
from .notes import MAX_PAIRS, Notes, without_notes
from .pairing import PREAMBLE_TURNS, Pairing
from .reading import Part, Reading, appended
from .shape import Shape
from .transcript import Transcript


def read(pairing: Pairing, transcript: Transcript, may_supersede: bool) -> Reading:
    if transcript.state.erased:
        pairing, transcript = filled_in(pairing, transcript)
    has_recap = compacts_end(pairing, transcript)
    supersedes = may_supersede and not has_recap and bool(pairing.pairs) and goes_back(pairing, transcript)
    if pairing.pairs and not supersedes and is_better_appended(pairing, transcript):
        pairing = pairing.without_anchor()

    if pairing.pairs:
        reading = _HeldTurns(pairing, transcript, may_supersede).read(supersedes, has_recap)
    else:
        reading = _all_new(pairing, transcript, has_recap)
    reading.newly_compacted = has_recap or (reading.is_compacted and not resumes(pairing, transcript))
    for pair in pairing.examples:
        collation = collate(pair.turn, pair.shape)
        reading.examples.append(Part(pair.turn, collation, collation.slots, pair.passing))
    if pairing.prefill:
        reading.new.append(Slot(pairing.prefill))
        reading.to_store.append(pairing.prefill)
    return reading


def _all_new(pairing: Pairing, transcript: Transcript, has_recap: bool) -> Reading:
    """The reading of a request that holds no stored turn, or only examples."""
    shapes, fingerprints = pairing.rest, transcript.state.passing
    reading = appended(_messages(shapes), transcript.turns)
    if has_recap:
        reading.to_store = _after_recap(without_notes(shapes, fingerprints))
    elif transcript.held:
        reading.to_store = _messages(without_notes(shapes, fingerprints))
    reading.is_compacted = has_recap
    reading.is_anchored = has_recap or bool(pairing.examples)
    if len(shapes) > PREAMBLE_TURNS + 1:  # So many are a history of the client's own, which it may compact.
        reading.turns_held = len(shapes)
    return reading


class _HeldTurns:
    """Builds the reading of a request that holds stored turns, from the first of them to its end."""

    def __init__(self, pairing: Pairing, transcript: Transcript, may_supersede: bool) -> None:
        first = pairing.pairs[0].turn
        self._pairing = pairing
        self._transcript = transcript
        self._may_supersede = may_supersede
        self._notes = Notes(pairing, transcript)
        self._reading = Reading(first.number, first.before, new=[], to_store=[], unloaded=pairing.unloaded)

    def read(self, supersedes: bool, has_recap: bool) -> Reading:
        pairing, reading = self._pairing, self._reading
        collations = self._collate()
        reading.is_compacted = has_recap or compacts_held_part(pairing, collations, self._transcript)
        self._add_parts(collations)

        anchor = reading.parts[-1]
        added, replaced = _take_new_ending(anchor, is_open=not pairing.rest)
        reading.new = list(map(Slot, added + _messages(pairing.rest)))
        reading.last_kept = anchor.turn.seq
        if supersedes:
            reading.removed += replaced
        else:
            self._keep_later_turns(anchor)
            if not reading.new:  # Another request has stored what we are to answer.
                added = _last_input(pairing.pairs[-1].shape.messages)
        if self._may_supersede and not reading.is_compacted:
            self._remove_first_attempts()

        fingerprints = (*self._transcript.state.passing, *reading.moved_notes)
        if has_recap:
            reading.to_store = _after_recap(without_notes(pairing.rest, fingerprints))
        else:
            new_turns = [Shape(added), *pairing.rest] if added else pairing.rest
            reading.to_store = _messages(without_notes(new_turns, fingerprints))
        reading.turns_held = self._count_held()
        reading.holds_start = self._holds_start()
        return reading

    def _collate(self) -> list[Collation]:
        pairs = self._pairing.pairs
        cut_pair = None if self._notes.left_first_question() else pairs[0]
        open_pair = None if self._pairing.rest else pairs[-1]
        return [collate(pair.turn, pair.shape, pair is cut_pair, pair is open_pair) for pair in pairs]

    def _add_parts(self, collations: list[Collation]) -> None:
        """A part for each turn up to the anchor, less the notes that have moved."""
        reading = self._reading
        next_number = reading.start - MAX_PAIRS  # A context pair may have stood just before the first.
        for pair, collation in zip(self._pairing.pairs, collations, strict=True):
            if pair.turn.number > next_number:
                self._add_skipped(self._transcript.between(next_number, pair.turn.number), pair.turn)
            reading.parts.append(Part(pair.turn, collation, collation.slots, pair.passing))
            if collation.dropped and self._may_supersede:
                moved = self._notes.moved_messages(pair.turn, collation.dropped)
                reading.removed += moved
                reading.moved_notes += map(self._notes.fingerprint_for, moved)
            next_number = pair.turn.number + 1

    def _add_skipped(self, skipped: list[Turn], next_held: Turn) -> None:
        reading = self._reading
        examples = {pair.turn.number for pair in self._pairing.examples}
        skipped = [turn for turn in skipped if turn.number not in examples]
        moved = []
        if self._may_supersede:
            moved = self._notes.moved_turns(skipped, next_held, is_between=bool(reading.parts))
        for turn in skipped:
            if any(turn is other for other in moved):
                self._remove(turn)
                reading.moved_notes.append(self._notes.fingerprint_for(turn.messages[-1]))
            elif turn.number > reading.start:
                reading.parts.append(Part(turn))

    def _keep_later_turns(self, anchor: Part) -> None:
        reading = self._reading
        if not (later := self._transcript.after(anchor.turn)):
            return
        reading.last_kept = later[-1].seq
        if self._pairing.rest:
            reading.parts += map(Part, later)
        else:  # The turn to answer comes last, though others were stored after it.
            reading.parts[-1:] = [*map(Part, later), anchor]

    def _remove_first_attempts(self) -> None:
        pairs = self._pairing.pairs
        finished = pairs if self._pairing.rest else pairs[:-1]
        if attempts := first_attempts(finished, self._transcript.turns):
            numbers = {turn.number for turn in attempts}
            self._reading.parts = [part for part in self._reading.parts if part.turn.number not in numbers]
            for turn in attempts:
                self._remove(turn)

    def _remove(self, turn: Turn) -> None:
        reading = self._reading
        reading.removed += turn.messages
        if turn.number < reading.start:
            reading.start, reading.tokens_before = turn.number, turn.before

    def _count_held(self) -> int:
        reading = self._reading
        count = len(self._pairing.rest)
        resends_our_reply = False
        for part in reversed(reading.parts):
            if not part.collation:
                break
            count += 1
            resends_our_reply = resends_our_reply or any(map(_is_our_reply, part.slots))
        if not resends_our_reply:
            return 0
        return count + reading.start - 1 if reading.unloaded else count

    def _holds_start(self) -> bool:
        reading = self._reading
        turns_before = reading.start - 1
        if reading.unloaded:
            return len([message for message in reading.unloaded if message["role"] == "user"]) >= turns_before
        first = reading.parts[0].collation
        return bool(first and first.shape.question) and turns_before <= len(self._pairing.examples)


def _take_new_ending(anchor: Part, is_open: bool) -> tuple[list[Message], list[Message]]:
    """Takes the client's own ending off the anchor. Returns it, and the stored messages that it replaces."""
    assert anchor.collation
    slots, replaced = anchor.slots, list(anchor.collation.ending)
    known = len(slots)
    while known and not slots[known - 1].stored:
        known -= 1
    sent, stored, *_ = slots[-1]
    if is_open and sent and stored and is_prefill(sent):  # The model is to go on with a reply of ours.
        replaced.append(stored)
        known -= 1
    if known < len(slots):
        anchor.slots = slots[:known]
    return [slot.sent for slot in slots[known:] if slot.sent], replaced


def _messages(shapes: list[Shape]) -> list[Message]:
    return [message for shape in shapes for message in shape.messages]


def _after_recap(shapes: list[Shape]) -> list[Message]:
    """What is new in turns that start with a recap: the later turns, or else the end of the only one."""
    if len(shapes) > 1:
        return _messages(shapes[1:])
    return shapes[0].messages[max(0, len(shapes[0].question) - 1) :]


def _last_input(messages: list[Message]) -> list[Message]:
    """What follows the last reply."""
    start = len(messages)
    while start and messages[start - 1]["role"] != "assistant":
        start -= 1
    return messages[start:]


def _is_our_reply(slot: Slot) -> bool:
    return bool(slot.sent and slot.stored and MODEL in slot.stored)

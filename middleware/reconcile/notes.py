"""Passing messages: notes and context pairs that a client moves along with the end of its chat.

The first time that one comes, nothing tells it from a question, so it is stored. A later request shows that
it has moved. Then it is taken out of the transcript, and its fingerprint keeps its like from being stored.
"""

from collections.abc import Collection, Iterable
from functools import cached_property

from ..history.records import Turn
from ..messages import ERASED, Message, calls_of, media_of
from ..messages.likeness import fingerprint, fingerprint_of_start, is_known
from .pairing import Pairing
from .shape import Shape, Stored, words_of
from .transcript import Transcript

MAX_FINGERPRINTS = 6

_NEAR = 32  # Taking a turn out copies all the later ones, so it is done only this near the end.
MAX_PAIRS = 2


class Notes:
    """Tells which of the stored messages that one request leaves out are notes that have moved."""

    def __init__(self, pairing: Pairing, transcript: Transcript) -> None:
        self._pairing = pairing
        self._newest = transcript.turns[-1]
        self._known = transcript.state.passing

    def left_first_question(self) -> bool:
        """Whether what the request lacks of its first question looks like a note, and not a window's cut."""
        if not self._perhaps_cut:
            return False
        front = self._perhaps_cut[0]
        starts_chat = self._pairing.pairs[0].turn.number <= len(self._pairing.examples) + 1
        return self._has_surely_moved(front) or (
            starts_chat and fingerprint_of_start(front) in self._elsewhere
        )

    def moved_messages(self, turn: Turn, dropped: list[Message]) -> list[Message]:
        """Of those dropped from a turn, the ones that came with the last request or are now elsewhere."""
        perhaps_cut, asked = _identities(self._perhaps_cut), _identities(Stored.of(turn).question)

        def has_moved(message: Message) -> bool:
            if self._has_surely_moved(message):
                return True
            if id(message) in perhaps_cut:
                return False
            is_replaced = id(message) in asked and fingerprint_of_start(message) in self._elsewhere
            return is_replaced or id(message) in self._latest_write

        texts = (message for message in dropped if not media_of(message) and ERASED not in message)
        return list(filter(has_moved, texts))

    def moved_turns(self, skipped: list[Turn], following: Turn, is_between: bool) -> list[Turn]:
        """The context pairs among the turns that the request skips before one that it holds."""
        near = [turn for turn in skipped[-MAX_PAIRS:] if self._newest.number - turn.number <= _NEAR]
        pairs = [turn for turn in near if _is_pair(Stored.of(turn))]
        write = following.entries[0].record.id
        came_with_question = Stored.of(following).answered and all(
            t.entries[0].record.id == write for t in pairs
        )
        if is_between and len(pairs) == len(skipped) and came_with_question:
            return pairs
        return [turn for turn in pairs if not self._in_unknown_turns.isdisjoint(_prints(turn.messages))]

    def fingerprint_for(self, note: Message) -> int:
        """A note is remembered whole, unless the request shows that all but its start changes."""
        whole, start = fingerprint(note), fingerprint_of_start(note)
        return start if start in self._elsewhere and whole not in self._elsewhere else whole

    def _has_surely_moved(self, message: Message) -> bool:
        if is_known(message, self._known) or fingerprint(message) in self._beside_questions:
            return True
        return fingerprint_of_start(message) in self._put_into_old_questions

    @cached_property
    def _perhaps_cut(self) -> list[Message]:
        """The front of the first question that the request holds, if a window may have cut that off."""
        first = self._pairing.pairs[0]
        ours, theirs = Stored.of(first.turn).question, first.shape.question
        if not 0 < len(theirs) < len(ours) or words_of(ours[:1]) == words_of(theirs[:1]):
            return []
        return ours[: -len(theirs)]

    @cached_property
    def _latest_write(self) -> set[int]:
        entries = self._newest.entries
        records = (entry.record for entry in entries if entry.record.id == entries[-1].record.id)
        return _identities(message for record in records for message in record.messages)

    @cached_property
    def _beside_questions(self) -> set[int]:
        """The fingerprints of the request's user messages that share a question with another."""
        shapes = [pair.shape for pair in self._pairing.pairs] + self._pairing.rest
        return _prints(message for shape in shapes if len(shape.question) > 1 for message in shape.question)

    @cached_property
    def _put_into_old_questions(self) -> set[int]:
        crowded = (
            pair
            for pair in self._pairing.pairs
            if len(pair.shape.question) > len(Stored.of(pair.turn).question)
        )
        return _prints(
            m
            for pair in crowded
            for m in pair.shape.question
            if words_of([m]) not in Stored.of(pair.turn).asked
        )

    @cached_property
    def _in_unknown_turns(self) -> set[int]:
        shapes = [shape for pair in self._pairing.pairs for shape in pair.passing] + self._pairing.rest[:-1]
        return _prints(message for shape in shapes for message in shape.messages)

    @cached_property
    def _elsewhere(self) -> set[int]:
        """The fingerprints of all that may be a note in the request."""
        newest = self._pairing.rest[-1] if self._pairing.rest else self._pairing.pairs[-1].shape
        after_results = [
            message for round in newest.rounds[-1:] for message in round if message["role"] == "user"
        ]
        return self._beside_questions | self._in_unknown_turns | _prints(after_results)


def without_notes(shapes: list[Shape], fingerprints: Collection[int]) -> list[Shape]:
    """New turns without the kinds of note that the client is known to move. The last turn always stays."""
    if not fingerprints:
        return shapes
    kept = []
    carried: list[Message] = []  # What stood before a context pair belongs to the question after it.
    for shape in shapes:
        if shape is not shapes[-1] and _is_known_pair(shape, fingerprints):
            carried += shape.question[:-1]
        else:
            kept.append(_without_known_notes(Shape(carried + shape.messages), fingerprints))
            carried = []
    return kept


def _identities(messages: Iterable[Message]) -> set[int]:
    return set(map(id, messages))


def _prints(messages: Iterable[Message]) -> set[int]:
    return {mark for message in messages for mark in (fingerprint(message), fingerprint_of_start(message))}


def _is_pair(ours: Stored) -> bool:
    return not ours.answered and len(ours.rounds) == 1 and not calls_of(ours.rounds[0][0])


def _is_known_pair(shape: Shape, fingerprints: Collection[int]) -> bool:
    """A pair is known by its reply, which is the part that stays the same."""
    return len(shape.rounds) == 1 and bool(shape.question) and is_known(shape.messages[-1], fingerprints)


def _without_known_notes(shape: Shape, fingerprints: Collection[int]) -> Shape:
    """If a question is all notes by their looks, we cannot tell which is real, and all stay."""
    question = [message for message in shape.question if not is_known(message, fingerprints)]
    rounds = [message for round in shape.rounds for message in round if not is_known(message, fingerprints)]
    kept = (question or shape.question) + rounds
    return Shape(kept) if 0 < len(kept) < len(shape.messages) else shape

"""Passing messages: notes and context pairs that a client moves along with the end of its chat.

The first time that one comes, nothing tells it from a question, so it is stored. The next request shows
that it has moved. Then it is taken out of the transcript, and its like is not stored again.
"""

from collections.abc import Collection
from functools import cached_property

from ..history.records import Turn
from ..messages import Message, calls_of, media_of
from .likeness import fingerprint
from .pairing import Pairing
from .shape import Shape, Stored
from .transcript import Transcript

MAX_FINGERPRINTS = 6

_NEAR = 32  # Taking a turn out copies all the later ones, so it is done only this near the end.
_MAX_PAIRS = 2


class Notes:
    """Tells which of the stored messages that one request leaves out are notes that have moved."""

    def __init__(self, pairing: Pairing, transcript: Transcript) -> None:
        self._pairing = pairing
        self._newest = transcript.turns[-1]
        self._known = transcript.state.passing

    def left_first_question(self) -> bool:
        """Whether what the request lacks of its first question is a note, and not what its window cut."""
        first = self._pairing.pairs[0]
        question = Stored.of(first.turn).question
        if not 0 < len(first.shape.question) < len(question):
            return False
        if first.turn is self._newest and self._beside_questions:
            return True
        return fingerprint(question[0]) in self._beside_questions

    def moved_messages(self, turn: Turn, dropped: list[Message]) -> list[Message]:
        """Of those dropped from a turn, the ones that came with the last request or are now elsewhere."""
        return [message for message in dropped if not media_of(message) and self._has_moved(message, turn)]

    def moved_turns(self, skipped: list[Turn], following: Turn, is_between: bool) -> list[Turn]:
        """The context pairs among the turns that the request skips before one that it holds."""
        pairs = [turn for turn in skipped[-_MAX_PAIRS:] if _is_pair(Stored.of(turn))]
        pairs = [turn for turn in pairs if self._newest.number - turn.number <= _NEAR]
        write = following.entries[0].record.id
        if (
            is_between
            and len(pairs) == len(skipped)
            and all(turn.entries[0].record.id == write for turn in pairs)
        ):
            return pairs
        return [
            turn for turn in pairs if not self._in_unknown_turns.isdisjoint(map(fingerprint, turn.messages))
        ]

    def _has_moved(self, message: Message, turn: Turn) -> bool:
        if self._came_last(message) or fingerprint(message) in self._known:
            return True
        was_in_question = _is_among(message, Stored.of(turn).question)
        return was_in_question and fingerprint(message) in self._beside_questions

    def _came_last(self, message: Message) -> bool:
        entries = self._newest.entries
        latest = (entry for entry in entries if entry.record.id == entries[-1].record.id)
        return any(_is_among(message, entry.record.messages) for entry in latest)

    @cached_property
    def _beside_questions(self) -> set[int]:
        """The fingerprints of the request's user messages that share a question with another."""
        shapes = [pair.shape for pair in self._pairing.pairs] + self._pairing.rest
        return {
            fingerprint(message) for shape in shapes if len(shape.question) > 1 for message in shape.question
        }

    @cached_property
    def _in_unknown_turns(self) -> set[int]:
        shapes = [shape for pair in self._pairing.pairs for shape in pair.passing] + self._pairing.rest[:-1]
        return {fingerprint(message) for shape in shapes for message in shape.messages}


def without_notes(shapes: list[Shape], fingerprints: Collection[int]) -> list[Shape]:
    """New turns without the kinds of note that the client is known to move. The last turn always stays."""
    if not fingerprints or not shapes:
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


def _is_among(message: Message, messages: list[Message]) -> bool:
    return any(message is other for other in messages)


def _is_pair(ours: Stored) -> bool:
    return not ours.answered and len(ours.rounds) == 1 and not calls_of(ours.rounds[0][0])


def _is_known_pair(shape: Shape, fingerprints: Collection[int]) -> bool:
    """A pair is known by its reply, which is the part that stays the same."""
    if len(shape.rounds) != 1 or not shape.question or calls_of(shape.messages[-1]):
        return False
    return fingerprint(shape.messages[-1]) in fingerprints


def _without_known_notes(shape: Shape, fingerprints: Collection[int]) -> Shape:
    def is_note(message: Message) -> bool:
        is_text = message["role"] != "tool" and not calls_of(message) and not media_of(message)
        return is_text and fingerprint(message) in fingerprints

    question = [message for message in shape.question if not is_note(message)] or shape.question[-1:]
    rounds = [message for round in shape.rounds for message in round if not is_note(message)]
    kept = question + rounds
    return Shape(kept) if 0 < len(kept) < len(shape.messages) else shape

"""Passing messages: notes and context pairs that a client moves along with the end of its chat.

The first time that one comes, nothing tells it from a question, so it is stored. The next request shows
that it has moved. Then it is taken out of the transcript, and its like is not stored again.
"""

from collections.abc import Collection

from ..history.records import Turn
from ..messages import Message, calls_of, media_of
from .likeness import fingerprint
from .shape import Shape, Stored, Words, words_of

NEAR = 8  # Only from so many of the last turns is a note taken out.
MAX_FINGERPRINTS = 6

_MAX_PAIRS = 2


def without_notes(shapes: list[Shape], fingerprints: Collection[int]) -> list[Shape]:
    """New turns without the kinds of note that the client is known to move. The last turn always stays."""
    if not fingerprints or not shapes:
        return shapes
    finished = [shape for shape in shapes[:-1] if not _is_known_pair(shape, fingerprints)]
    return [_without_known_notes(shape, fingerprints) for shape in (*finished, shapes[-1])]


def has_left_front(turn: Turn, resent: Shape, following: list[Shape], is_only_turn: bool) -> bool:
    """Whether what a request lacks of its first question is a note that moved, and not a window's cut."""
    question = Stored.of(turn).question
    if not 0 < len(resent.question) < len(question):
        return False
    crowded = [shape for shape in following[-NEAR:] if len(shape.question) > 1]
    if crowded and is_only_turn:
        return True
    note = fingerprint(question[0])
    return any(fingerprint(message) == note for shape in crowded for message in shape.question)


def is_context(skipped: list[Turn], following: Turn) -> bool:
    """Whether turns that a request skips came only as context for the question after them."""
    if len(skipped) > _MAX_PAIRS:
        return False
    write = following.entries[0].record.id
    return all(_is_pair(Stored.of(turn)) and turn.entries[0].record.id == write for turn in skipped)


def has_moved(note: Message, latest: Turn, elsewhere: Collection[Words]) -> bool:
    """Whether a message that the client has dropped was never history.

    It came with the previous request, or this request has it in another place.
    """
    if media_of(note):
        return False
    if words_of([note]) in elsewhere:
        return True
    write = latest.entries[-1].record.id
    entries = (entry for entry in latest.entries if entry.record.id == write)
    return any(message is note for entry in entries for message in entry.record.messages)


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

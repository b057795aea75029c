"""Helps to pair a turn whose question or last reply has been erased, and which its words no longer identify.

Such a message matches any. So its size, and what is left of its turn, say how sure the pair is.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable

from ..messages import Message
from ..messages.erased import fits, size_of, sizes_of
from ..messages.likeness import DISTINCTIVE, is_known, resembles
from .shape import Shape, Stored, is_distinctive

# What a question, or a reply, says for a pair.
UNLIKE, POSSIBLE, LIKELY, SURE = range(4)

_TRIED = 12


class Obscured:
    """The obscured turns among some stored ones. `notes` are the fingerprints of moving notes."""

    def __init__(self, stored: list[Stored], notes: Collection[int]) -> None:
        self._notes = notes
        self._holders: defaultdict[Hashable, list[int]] = defaultdict(list)  # By a size, or a reply's key.
        self._intact = {(ours.words, ours.last_key) for ours in stored if not ours.is_obscured}
        for position, ours in enumerate(stored):
            if ours.is_obscured:
                erased = ours.erased_question + ours.erased_reply
                sizes = {(message["role"], size) for message in erased for size in sizes_of(message)}
                for key in (*sizes, *ours.keys):
                    self._holders[key].append(position)

    def candidates(self, theirs: Shape) -> list[int]:
        """The positions of those that a client's turn may be."""
        if self._is_intact(theirs):
            return []
        ends = [*theirs.question[-1:], *(round[0] for round in theirs.rounds[-1:])]
        keys = [*theirs.keys[:1], *((message["role"], size_of(message)) for message in ends)]
        return [position for key in keys for position in self._holders[key][-_TRIED:]]

    def limited(self, score: int, theirs: Shape) -> int:
        """A turn's score in the place of one of them. It is less if we know that turn as something else."""
        if self.is_note(theirs):
            return 0
        return min(score, 1) if self._is_intact(theirs) else score

    def is_note(self, theirs: Shape) -> bool:
        """Whether a turn is a context pair, which stands in no one's place."""
        return bool(theirs.rounds) and is_known(theirs.rounds[-1][0], self._notes)

    def _is_intact(self, theirs: Shape) -> bool:
        return (theirs.words, theirs.last_key) in self._intact


def question_says(theirs: Shape, ours: Stored, is_same: bool) -> int:
    if not (theirs.question and ours.question):
        return POSSIBLE
    if ours.erased_question:
        return _size_says(theirs.question[-_TRIED:], ours.erased_question)
    if is_same:
        return SURE if len(theirs.words[0]) >= DISTINCTIVE else LIKELY
    return LIKELY if resembles(theirs.question[-1], ours.question[-1]) else UNLIKE


def reply_says(theirs: Shape, ours: Stored, is_same: bool) -> int:
    if is_same:
        return SURE if is_distinctive(theirs.last_key) else LIKELY
    if is_distinctive(theirs.keys[0]) and ours.find(theirs.keys[0]):
        return SURE
    return _size_says(theirs.rounds[-1][:1], ours.erased_reply) if ours.erased_reply else UNLIKE


def _size_says(sent: list[Message], erased: list[Message]) -> int:
    return LIKELY if any(fits(message, other) for message in sent for other in erased) else POSSIBLE

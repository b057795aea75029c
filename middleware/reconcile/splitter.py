"""Splits a request into turns."""

from collections.abc import Hashable
from functools import cached_property
from itertools import pairwise

from ..history.records import Turn
from ..messages import Message
from .shape import Shape, Stored, Words, reply_key, words_of


class Splitter:
    """Splits at the places where the stored turns would have it split."""

    def __init__(self, messages: list[Message], turns: list[Turn]) -> None:
        self._messages = messages
        self._turns = turns

    def turn_before(self, end: int) -> Shape:
        start = end - 1
        while not self.opens_turn(start):
            start -= 1
        return Shape(self._messages[start:end])

    def turn_from(self, start: int) -> Shape:
        end = start + 1
        while end < len(self._messages) and not self.opens_turn(end):
            end += 1
        return Shape(self._messages[start:end])

    def turns_before(self, end: int, limit: int) -> list[Shape]:
        """The last turns before a position, oldest first."""
        shapes: list[Shape] = []
        while end and len(shapes) < limit:
            shapes.append(self.turn_before(end))
            end -= len(shapes[-1].messages)
        return shapes[::-1]

    def opens_turn(self, position: int) -> bool:
        """A question follows a reply, unless the client has left out what stood between two turns."""
        if position == 0:
            return True
        previous, message = self._messages[position - 1 : position + 1]
        if message["role"] == "user" and previous["role"] == "assistant":
            return True
        if message["role"] == "user" and previous["role"] == "user":
            pair = words_of([previous]), words_of([message])
            return pair not in self._seams.within and (
                pair in self._seams.between or pair[0] in self._seams.unanswered
            )
        if message["role"] == "user":
            return bool(self._seams.after_loose_ends) and words_of([message]) in self._seams.after_loose_ends
        if message["role"] == previous["role"] == "assistant":
            return (reply_key(previous), reply_key(message)) in self._seams.between
        return False

    @cached_property
    def _seams(self) -> "_Seams":
        return _Seams([Stored.of(turn) for turn in self._turns])


class _Seams:
    """What is known of the places where stored turns meet."""

    def __init__(self, turns: list[Stored]) -> None:
        self.within: set[tuple[Words, Words]] = set()  # Neighbours in one question.
        self.between: set[tuple[Hashable, Hashable]] = (
            set()
        )  # The questions, and the replies, of neighbouring turns.
        self.unanswered: set[Words] = set()  # The ends of questions whose reply came to nothing.
        self.after_loose_ends: set[Words] = set()  # The starts of questions after an unfinished tool loop.
        for turn in turns:
            self.within.update(pairwise(turn.asked_in_order))
            if turn.void and len(turn.rounds) <= 1:
                self.unanswered.update(turn.asked_in_order[-1:])
        for earlier, later in pairwise(turns):
            if earlier.question and later.question:
                self.between.add((earlier.asked_in_order[-1], later.asked_in_order[0]))
            if earlier.finished and later.keys:
                self.between.add((earlier.keys[-1], later.keys[0]))
            if earlier.void or earlier.messages[-1]["role"] != "assistant":
                self.after_loose_ends.update(later.asked_in_order[:1])

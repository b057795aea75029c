"""Attempts at a first question.

A first question that is sent again, or edited, holds nothing that we know, so it is appended. Only a later
request that resends one of the attempts shows that the others were given up.
"""

from ..history.records import Turn
from ..messages import Message
from ..messages.likeness import resembles, same_but_for_digits
from .pairing import Pair
from .shape import Stored, words_of

_NEARLY_ALL = 0.85  # Of the words. Short questions that differ in one word are different questions.


def first_attempts(finished: list[Pair], turns: list[Turn]) -> list[Turn]:
    """The turns before the first that we answered and the request holds, if the client has given them up."""
    kept = next((pair for pair in finished if Stored.of(pair.turn).answered), None)
    if not kept or not kept.shape.question or turns[0].number > 1 or not _came_alone(kept.turn):
        return []
    earlier = [turn for turn in turns[: kept.turn.number - 1] if Stored.of(turn).answered]
    question = Stored.of(kept.turn).question
    # A turn that came with a resend belongs to the attempt before it.
    starts = (Stored.of(turn).question for turn in earlier if turn is earlier[0] or _came_alone(turn))
    return earlier if all(_is_attempt(start, question) for start in starts) else []


def _came_alone(turn: Turn) -> bool:
    return not turn.entries[0].record.held


def _is_attempt(earlier: list[Message], kept: list[Message]) -> bool:
    """Questions that differ only in their numbers are a series, and not attempts at one."""
    if not earlier or not kept:
        return False
    if words_of(earlier[-1:]) == words_of(kept[-1:]):
        return True
    return resembles(earlier[-1], kept[-1], _NEARLY_ALL) and not same_but_for_digits(earlier[-1], kept[-1])

"""Puts a tool result back with its call, when another turn has come between them, as a sub-agent's may."""

from operator import attrgetter

from ..history.records import Turn
from ..messages import Message, answers, calls_of
from ..messages.tokens import count_message

_FURTHEST = 16  # Turns between a call and its result.


def rejoin(turns: list[Turn]) -> list[Turn]:
    """The turns, with each one that was resumed late moved to where it was resumed."""
    for asking in list(filter(attrgetter("awaits_results"), turns)):
        start = next((index for index, turn in enumerate(turns) if turn is asking), len(turns))
        for index, turn in enumerate(turns[start + 1 : start + 1 + _FURTHEST], start + 1):
            if position := _late_result_in(turn.messages, calls_of(asking.messages[-1])):
                turns = [
                    *turns[:start],
                    *turns[start + 1 : index],
                    *_split(asking, turn, position),
                    *turns[index + 1 :],
                ]
                break
    return turns


def _late_result_in(messages: list[Message], calls: list[Message]) -> int:
    """The position of a result of one of these calls that follows no call of its own, or 0."""
    for position, message in enumerate(messages[1:], 1):
        previous = messages[position - 1]
        is_stray = previous["role"] == "assistant" and not calls_of(previous)
        if is_stray and any(answers(message, call.get("id")) for call in calls):
            return position
    return 0


def _split(asking: Turn, between: Turn, position: int) -> tuple[Turn, Turn]:
    interlude, resumed = between.messages[:position], between.messages[position:]
    tokens = sum(map(count_message, interlude))
    joined = between.altered(asking.messages + resumed, asking.tokens + between.tokens - tokens)
    return between.altered(interlude, tokens), joined

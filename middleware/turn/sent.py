"""Sorts a request's messages. System messages that do not open it are asides, and never history."""

from operator import itemgetter

from msgspec import Struct

from ..messages import SYSTEM_ROLES, Message
from ..reconcile import Aside


class SentMessages(Struct, frozen=True):
    """A request's messages, by what they are for."""

    system: list[Message]
    said: list[Message]
    asides: list[Aside]

    @classmethod
    def of(cls, messages: list[Message]) -> "SentMessages":
        opening = 0
        while opening < len(messages) and messages[opening]["role"] in SYSTEM_ROLES:
            opening += 1
        rest = messages[opening:]
        if set(map(itemgetter("role"), rest)).isdisjoint(SYSTEM_ROLES):
            return cls(messages[:opening], rest, [])

        said: list[Message] = []
        asides_after: list[tuple[int, Message]] = []  # Each with how many messages were said before it.
        for message in rest:
            if message["role"] in SYSTEM_ROLES:
                asides_after.append((len(said), message))
            else:
                said.append(message)
        asides = [Aside(len(said) - before, message) for before, message in asides_after]
        return cls(messages[:opening], said, asides)

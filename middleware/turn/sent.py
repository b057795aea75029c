"""Sorts a request's messages. System messages that do not open it are asides, and never history."""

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
        said = [message for message in messages if message["role"] not in SYSTEM_ROLES]
        sent = cls([], said, [])
        unplaced = len(messages) - len(said)
        following = len(said)
        for message in messages:
            if not unplaced:
                break
            if message["role"] not in SYSTEM_ROLES:
                following -= 1
                continue
            unplaced -= 1
            if following == len(said):
                sent.system.append(message)
            else:
                sent.asides.append(Aside(following, message))
        return sent

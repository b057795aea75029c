"""What a request does to the transcript."""

from operator import is_

from msgspec import Struct

from ..history.records import Entry, Turn
from ..messages import Message


class Plan(Struct):
    """Supersede everything from `cut` on, then append `messages`."""

    messages: list[Message]
    cut: Entry | None = None
    repeated: int = 0  # How many leading messages only restate what the cut supersedes.
    examples: list[int] = []  # Turns that the client sends as its fixed examples.
    anchored: bool = False
    trimmed: dict[int, list[Message]] = {}  # Turns whose tool results the client has since cut down.
    look_further: bool = False  # Older turns might give a better alignment.

    @property
    def new(self) -> list[Message]:
        return self.messages[self.repeated :]


def difference(turns: list[Turn], wanted: list[Message]) -> Plan:
    """The plan that turns these stored turns into `wanted`, in which stored messages appear as themselves."""
    entries = [entry for turn in turns for entry in turn.entries]
    at = 0
    for index, entry in enumerate(entries):
        messages = entry.record.messages
        if len(wanted) < at + len(messages) or not all(map(is_, messages, wanted[at : at + len(messages)])):
            ours = {id(message) for entry in entries[index:] for message in entry.record.messages}
            repeated = next((i for i in range(len(wanted), at, -1) if id(wanted[i - 1]) in ours), at)
            return Plan(wanted[at:], entry, repeated - at, anchored=True)
        at += len(messages)
    return Plan(wanted[at:], anchored=True)

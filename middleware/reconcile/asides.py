"""System messages that do not open their request. No comparison sees them, and they are put back here."""

from typing import NamedTuple

from ..messages import Message
from .collate import Slot
from .sections import Section


class Aside(NamedTuple):
    following: int  # How many of the request's other messages come after it.
    message: Message


def place_asides(sections: list[Section], asides: list[Aside]) -> list[Aside]:
    """Puts each just before the message that followed it. Returns those that belong before these sections."""
    waiting = list(asides)
    seen = 0  # The client's messages after the place that we have reached, going backwards.
    for section in reversed(sections):
        if not waiting:
            break
        sent = len([slot for slot in section.slots or () if slot.sent])
        if section.slots is None or waiting[-1].following > seen + sent:
            seen += sent
            continue
        backwards = _take_due(waiting, seen)
        for slot in reversed(section.slots):
            backwards.append(slot)
            if slot.sent:
                seen += 1
                backwards += _take_due(waiting, seen)
        section.slots = backwards[::-1]
    return waiting


def _take_due(waiting: list[Aside], seen: int) -> list[Slot]:
    due = []
    while waiting and waiting[-1].following <= seen:
        due.append(Slot(waiting.pop().message))
    return due

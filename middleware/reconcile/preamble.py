"""What stands before a request's first question: project rules, examples, a recap. No policy cuts it."""

from itertools import takewhile

from ..history.records import Turn
from .collate import Slot
from .pairing import PREAMBLE_TURNS
from .reading import Reading
from .sections import Section, slots_of


def split_preamble(reading: Reading, sections: list[Section]) -> tuple[list[Section], list[Section]]:
    """The preamble, beyond any stored examples, and the sections that follow it."""
    first, *later = sections
    if not reading.parts and 0 < len(later) <= PREAMBLE_TURNS:  # A new conversation opens with a few turns.
        return sections[:-1], sections[-1:]
    if reading.unloaded:
        rules = _before_question(list(map(Slot, takewhile(lambda m: m["role"] == "user", reading.unloaded))))
        return ([Section(rules)] if rules else []), sections
    if first.slots is None:
        return [], sections

    unknown_turns = first.part.passing if first.part and len(first.part.passing) <= PREAMBLE_TURNS else []
    preamble = [Section(slots_of([shape])) for shape in unknown_turns]
    slots = first.slots[len(slots_of(unknown_turns)) :] if unknown_turns else first.slots
    if lead := _lead(reading, slots, is_open=not later):
        preamble.append(Section(lead))
        slots = slots[len(lead) :]
    return preamble, [Section(slots, first.part), *later]


def replaced_examples(reading: Reading, preamble: list[Section], examples: list[Turn]) -> list[int]:
    """The numbers of the stored examples that the request repeats, or of all if it has others instead."""
    has_others = any(part.passing for part in (*reading.examples, *reading.parts[:1]))
    if has_others and len(examples) <= PREAMBLE_TURNS:
        return [turn.number for turn in examples]
    if not reading.parts:
        return list(range(1, len(preamble) + 1))
    return [part.turn.number for part in reading.examples]


def _lead(reading: Reading, slots: list[Slot], is_open: bool) -> list[Slot]:
    """The user messages that open the request's first turn, and are not its question."""
    candidates = _before_question(slots)
    is_first_of_chat = reading.holds_start or not reading.parts
    if is_first_of_chat and not is_open:
        return list(takewhile(lambda slot: slot.sent, candidates))
    if reading.parts:  # In a later turn, those that we stored belong to that turn.
        return list(takewhile(lambda slot: not slot.stored, candidates))
    return []


def _before_question(slots: list[Slot]) -> list[Slot]:
    """Of the user messages that open a turn, all but the last."""
    return list(takewhile(lambda slot: slot.message["role"] == "user", slots))[:-1]

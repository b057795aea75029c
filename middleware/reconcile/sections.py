"""A section is one turn of an outline while it is being put together. It ends up as a `Turn`."""

from collections.abc import Callable
from operator import is_

from msgspec import Struct

from ..history.records import Turn
from ..messages import REASONING_FIELDS, SENT, SYSTEM_ROLES, Message, opens_turn
from .collate import Built, Collation, Slot, last_collation, size_of_copy
from .reading import Part, Reading
from .shape import Shape

Count = Callable[[Message], int]


class Section(Struct, gc=False):
    """Without `slots`, it is its part's stored turn, which the request does not hold."""

    slots: list[Slot] | None
    part: Part | None = None

    @classmethod
    def of(cls, part: Part) -> "Section":
        if not part.collation:
            return cls(None, part)
        return cls(slots_of(part.passing) + part.slots if part.passing else part.slots, part)

    def own_slots(self) -> list[Slot]:
        """Gives the section a list of slots that no one shares, to add to."""
        if self.slots is None and self.part:
            self.slots = [Slot(None, message) for message in self.part.turn.messages]
        else:
            self.slots = list(self.slots or ())
        return self.slots

    def last_role(self) -> str | None:
        if self.slots is None and self.part:
            return str(self.part.turn.messages[-1]["role"])
        return self.slots[-1].message["role"] if self.slots else None

    def to_turn(self, count: Count, sent_only: bool, is_open: bool = False) -> Turn:
        """With `sent_only`, nothing that the client hides is put back."""
        part, slots = self.part, self.slots
        if slots is None:
            assert part
            return part.turn
        collation = part.collation if part else None
        if is_open or not (part and collation):
            return _build(slots, part, count, sent_only, is_open)
        built = collation.built  # The next request will have this turn again, and most often its asides too.
        if not built or (built.slots, built.sent_only) != (slots, sent_only):
            built = collation.built = Built(slots, sent_only, _build(slots, part, count, sent_only, is_open))
            if collation is last_collation(part.turn):
                part.turn.derived_size = collation.size + _size_beyond(collation, slots)
        return built.turn


def slots_of(shapes: list[Shape]) -> list[Slot]:
    return [Slot(message) for shape in shapes for message in shape.messages]


def sections_of(reading: Reading) -> list[Section]:
    """A section for each of a reading's parts and new turns. The last is the open one, and has slots."""
    sections = [Section.of(part) for part in reading.parts]
    previous_role = sections[-1].last_role() if sections else None
    if reading.is_compacted and sections and sections[-1].slots is None:
        previous_role = None  # That turn will be left out, so nothing may continue it.
    growing: list[Slot] | None = None
    for slot in reading.new:
        role = slot.message["role"]
        if opens_turn(role, previous_role):
            growing = []
            sections.append(Section(growing))
        elif growing is None:
            growing = sections[-1].own_slots()
        growing.append(slot)
        previous_role = role
    if not sections:  # A system prompt alone asks for a greeting.
        sections.append(Section([Slot(None, {"role": "user", "content": ""})]))
    if sections[-1].slots is None:
        sections[-1].own_slots()
    return sections


def _build(slots: list[Slot], part: Part | None, count: Count, sent_only: bool, is_open: bool) -> Turn:
    stored_turn = part.turn if part else Turn(0, [], 0, 0)
    sent_slots = [slot for slot in slots if slot.sent]
    if sent_only and sent_slots:
        slots = sent_slots
    turn = stored_turn.altered(list(map(_in_prompt, slots)), _tokens(slots, stored_turn, count))
    if sent_slots:
        bare = [Slot(slot.sent) if _lacks_reasoning(slot) else slot for slot in sent_slots]
        is_all_sent = len(bare) == len(slots) and all(map(is_, bare, slots))
        tokens = turn.tokens if is_all_sent else _tokens(bare, stored_turn, count)
        # The open turn is never sent bare, so only its count is needed.
        messages = [] if is_open else [_in_prompt(Slot(slot.sent)) for slot in bare]
        turn.as_sent = stored_turn.altered(messages, tokens)
    return turn


def _size_beyond(collation: Collation, slots: list[Slot]) -> int:
    """About the bytes that it takes to keep those of these slots that are not the collation's own."""
    own = set(map(id, collation.slots))
    return size_of_copy([slot.message for slot in slots if id(slot) not in own])


def _in_prompt(slot: Slot) -> Message:
    if not slot.sent:
        return slot.message
    may_restore = not (slot.reworded or slot.is_split)
    return {**slot.sent, SENT: slot.stored if may_restore else None}


def _lacks_reasoning(slot: Slot) -> bool:
    sent, stored = slot.sent, slot.stored
    if not sent or not stored or REASONING_FIELDS.isdisjoint(stored):
        return False
    return not sent.keys() >= REASONING_FIELDS.intersection(stored)


def _tokens(slots: list[Slot], stored_turn: Turn, count: Count) -> int:
    """Records that are there unchanged have been counted already. Asides are counted apart."""
    unchanged = {id(slot.stored) for slot in slots if not slot.reworded}
    counted: set[int] = set()
    total = 0
    for entry in stored_turn.entries:
        identities = list(map(id, entry.record.messages))
        if unchanged.issuperset(identities):
            counted.update(identities)
            total += entry.record.tokens + entry.growth
    others = (slot.message for slot in slots if id(slot.stored) not in counted)
    return total + sum([count(message) for message in others if message["role"] not in SYSTEM_ROLES])

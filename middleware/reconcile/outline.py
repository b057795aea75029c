"""What the model could be given: the request as it came, with what it lacks spliced in.

The client's messages go in as they are, marked `SENT`. Each turn that the request holds also knows its
`as_sent` form, which has nothing of ours. A policy then chooses where to cut.
"""

from collections.abc import Callable
from itertools import takewhile
from operator import is_
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..history.records import Turn
from ..messages import ITEMS, SENT, SYSTEM_ROLES, Message, opens_turn, text_of
from .collate import Slot
from .likeness import DISTINCTIVE
from .pairing import PREAMBLE_TURNS
from .reading import Part, Reading
from .shape import Shape, Stored, Words, words_of

Count = Callable[[Message], int]

_REASONING = frozenset(("reasoning_content", "reasoning", "reasoning_details", "reasoning_items", ITEMS))


class Aside(NamedTuple):
    """A system message that does not open its request."""

    following: int  # How many of the request's other messages come after it.
    message: Message


class Outline(Struct):
    """`preamble`, then the stored turns below `start`, then `turns`, of which the last is the open one."""

    start: int
    turns: list[Turn]
    is_whole: bool  # The request holds every turn.
    holds_open: bool  # It holds every message of the open turn.
    preamble: list[Turn] = []  # What stands before the first question.
    examples: list[int] = []  # The stored turns for which the preamble stands.
    asides: list[tuple[int, Message]] = []  # Those in `turns`, each with the number of its turn.
    repeated: set[Words] = set()  # Context that the request has, and that stored questions may have too.
    is_compacted: bool = False

    def without_repeats(self, turn: Turn, count: Count) -> Turn:
        """A stored turn without the context that the request brings again."""
        context = [] if turn.as_sent else Stored.of(turn).question[:-1]
        copies = [message for message in context if words_of([message]) in self.repeated]
        if not copies:
            return turn
        messages = [message for message in turn.messages if not any(message is copy for copy in copies)]
        return turn.altered(messages, turn.tokens - sum(map(count, copies)))


class _Section(Struct, gc=False):
    """A turn in the making. Without `slots`, it is its part's stored turn."""

    slots: list[Slot] | None
    part: Part | None = None


def outline_for(
    reading: Reading, asides: list[Aside], examples: list[Turn], count: Count, keeps_unread: bool
) -> Outline:
    """`examples` are the stored ones. Without `keeps_unread`, turns older than any loaded are left out."""
    if reading.plain is not None:
        return _plain_outline(reading, reading.plain, count)
    sections = _sections(reading)
    front = [_section_of(part) for part in reading.examples]
    own = _take_preamble(reading, sections, keeps_unread)
    front += own
    number = reading.start if reading.parts else 1 + len(own)
    before = reading.before

    waiting = list(asides)
    seen = _place_asides(sections, waiting, 0)
    if keeps_unread or not reading.unread:
        _place_asides(front, waiting, seen)
    if waiting:
        front.append(_Section([Slot(aside.message) for aside in waiting]))

    turns = []
    for section in sections:
        if section.slots is not None or not reading.is_compacted:
            turn = _turn(section, count, reading.is_compacted, is_open=section is sections[-1])
            if (turn.number, turn.before) != (number, before):
                turn = replace(turn, number=number, before=before)
            turns.append(turn)
            before += turn.tokens
        number += 1

    return Outline(
        start=1 if reading.is_compacted else reading.start,
        turns=turns,
        preamble=[_turn(section, count, is_compacted=True) for section in front],
        examples=_replaced_examples(reading, own, examples),
        asides=_asides_in(turns) if asides else [],
        repeated=_context_in([*own, sections[-1]]),
        is_whole=not reading.parts or (reading.holds_start and all(part.collation for part in reading.parts)),
        holds_open=all(slot.sent for slot in sections[-1].slots or ()),
        is_compacted=reading.is_compacted,
    )


def _plain_outline(reading: Reading, resent: list[Turn], count: Count) -> Outline:
    newest = reading.parts[-1].turn
    (question,) = reading.to_store
    open = Turn(newest.number + 1, [{**question, SENT: None}], count(question), newest.before + newest.tokens)
    open.as_sent = Turn(open.number, [], open.tokens, open.before)
    return Outline(open.number - len(resent), [*resent, open], is_whole=reading.holds_start, holds_open=True)


def _section_of(part: Part) -> _Section:
    if not part.collation:
        return _Section(None, part)
    return _Section(_slots_of(part.passing) + part.slots if part.passing else part.slots, part)


def _slots_of(shapes: list[Shape]) -> list[Slot]:
    return [Slot(message) for shape in shapes for message in shape.messages]


def _sections(reading: Reading) -> list[_Section]:
    sections = [_section_of(part) for part in reading.parts]
    previous_role = _last_role(sections[-1]) if sections else None
    if reading.is_compacted and sections and sections[-1].slots is None:
        previous_role = None
    growing: list[Slot] | None = None
    for slot in reading.new:
        role = (slot.sent or slot.stored or {})["role"]
        if opens_turn(role, previous_role):
            growing = []
            sections.append(_Section(growing))
        elif growing is None:
            growing = _reopen(sections[-1])
        growing.append(slot)
        previous_role = role
    if not sections:  # A system prompt alone asks for a greeting.
        sections.append(_Section([Slot(None, {"role": "user", "content": ""})]))
    if sections[-1].slots is None:
        _reopen(sections[-1])
    return sections


def _last_role(section: _Section) -> str | None:
    if section.slots:
        return str((section.slots[-1].sent or section.slots[-1].stored or {})["role"])
    return section.part.turn.messages[-1]["role"] if section.part and section.slots is None else None


def _reopen(section: _Section) -> list[Slot]:
    """Gives a section slots of its own, to add to."""
    if section.slots is None and section.part:
        section.slots = [Slot(None, message) for message in section.part.turn.messages]
    else:
        section.slots = list(section.slots or ())
    return section.slots


def _take_preamble(reading: Reading, sections: list[_Section], keeps_unread: bool) -> list[_Section]:
    """Takes what stands before the request's first question out of `sections`."""
    front = []
    first = sections[0]
    if not reading.parts and 1 < len(sections) <= PREAMBLE_TURNS + 1:
        front, sections[:] = sections[:-1], sections[-1:]
        return front
    if reading.unread:
        context = list(takewhile(lambda message: message["role"] == "user", reading.unread))[:-1]
        if keeps_unread:
            first.slots = [*map(Slot, reading.unread[len(context) :]), *(first.slots or ())]
        return [_Section(list(map(Slot, context)))] if context else []
    if first.slots is None:
        return []
    if first.part and 0 < len(first.part.passing) <= PREAMBLE_TURNS:
        front = [_Section(_slots_of([shape])) for shape in first.part.passing]
        first.slots = first.slots[sum(len(shape.messages) for shape in first.part.passing) :]
    is_history = len(sections) > 1
    opens_chat = reading.holds_start or not reading.parts
    if length := _lead_length(
        first.slots, takes_stored=is_history and opens_chat, is_stored=bool(first.part)
    ):
        front.append(_Section(first.slots[:length]))
        first.slots = first.slots[length:]
    return front


def _lead_length(slots: list[Slot], takes_stored: bool, is_stored: bool) -> int:
    """How many user messages stand before a turn's question, as project rules or a recap do."""
    asked = list(takewhile(lambda slot: (slot.sent or slot.stored or {})["role"] == "user", slots))
    if takes_stored:
        return len(list(takewhile(lambda slot: slot.sent, asked[:-1])))
    return len(list(takewhile(lambda slot: not slot.stored, asked[:-1]))) if is_stored else 0


def _replaced_examples(reading: Reading, own: list[_Section], examples: list[Turn]) -> list[int]:
    """The stored examples that the request repeats, or all of them if it has others in their place."""
    has_others = any(part.passing for part in (*reading.examples, *reading.parts[:1]))
    if has_others and len(examples) <= PREAMBLE_TURNS:
        return [turn.number for turn in examples]
    if not reading.parts:
        return list(range(1, len(own) + 1))
    return [part.turn.number for part in reading.examples]


def _place_asides(sections: list[_Section], waiting: list[Aside], seen: int) -> int:
    """Moves asides to just before the messages that follow them. `seen` of those come after the sections."""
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
    return seen


def _take_due(waiting: list[Aside], seen: int) -> list[Slot]:
    due = []
    while waiting and waiting[-1].following <= seen:
        due.append(Slot(waiting.pop().message))
    return due


def _asides_in(turns: list[Turn]) -> list[tuple[int, Message]]:
    return [(turn.number, m) for turn in turns for m in turn.messages if m["role"] in SYSTEM_ROLES]


def _context_in(sections: list[_Section]) -> set[Words]:
    """The long user messages that directly precede another."""
    messages = [
        slot.sent for section in sections for slot in (section.slots or ())[:PREAMBLE_TURNS] if slot.sent
    ]
    questions = [message for message in messages if message["role"] == "user"]
    return {words_of([message]) for message in questions[:-1] if len(text_of(message)) >= DISTINCTIVE}


def _turn(section: _Section, count: Count, is_compacted: bool, is_open: bool = False) -> Turn:
    """A section as a turn. One that is just as it was in the last request is built only once."""
    part, slots = section.part, section.slots
    if slots is None:
        assert part
        return part.turn
    if not (part and part.collation and slots is part.collation.slots):
        return _build(slots, part, count, is_compacted, is_open)
    built: dict[bool, Turn] = part.collation.derived
    if is_compacted not in built:
        built[is_compacted] = _build(slots, part, count, is_compacted, is_open)
    return built[is_compacted]


def _build(slots: list[Slot], part: Part | None, count: Count, is_compacted: bool, is_open: bool) -> Turn:
    stored_turn = part.turn if part else Turn(0, [], 0, 0)
    sent_slots = [slot for slot in slots if slot.sent]
    if is_compacted and sent_slots:
        slots = sent_slots
    turn = stored_turn.altered(list(map(_in_prompt, slots)), _tokens(slots, stored_turn, count))
    if sent_slots:
        alone = [Slot(slot.sent) if _lacks_reasoning(slot) else slot for slot in sent_slots]
        is_same = len(alone) == len(slots) and all(map(is_, alone, slots))
        tokens = turn.tokens if is_same else _tokens(alone, stored_turn, count)
        messages = [] if is_open else [_in_prompt(Slot(slot.sent)) for slot in alone]
        turn.as_sent = stored_turn.altered(messages, tokens)
    return turn


def _in_prompt(slot: Slot) -> Message:
    if not slot.sent:
        return slot.stored or {}
    may_restore = not (slot.reworded or slot.is_split)
    return {**slot.sent, SENT: slot.stored if may_restore else None}


def _lacks_reasoning(slot: Slot) -> bool:
    sent, stored = slot.sent, slot.stored
    if not sent or not stored or _REASONING.isdisjoint(stored):
        return False
    return not sent.keys() >= _REASONING.intersection(stored)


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
    others = (slot.sent or slot.stored or {} for slot in slots if id(slot.stored) not in counted)
    return total + sum([count(message) for message in others if message["role"] not in SYSTEM_ROLES])

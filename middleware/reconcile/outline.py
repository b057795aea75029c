"""What the model could be given: the request as it came, with the stored turns that it lacks in their places.

The client's messages go in as they are, marked `SENT`. Each turn that the request holds also knows its
`as_sent` form, which has nothing of ours. A policy then chooses where to cut.
"""

from msgspec import Struct
from msgspec.structs import replace

from ..history.records import Turn
from ..messages import SENT, SYSTEM_ROLES, Message, text_of
from ..messages.likeness import DISTINCTIVE
from .asides import Aside, place_asides
from .collate import Slot
from .preamble import replaced_examples, split_preamble
from .reading import Reading
from .sections import Count, Section, sections_of
from .shape import Stored, Words, words_of

_MAX_CONTEXT = 6  # Messages at the start of a turn that are looked at for context.


class Outline(Struct):
    """`preamble`, then the stored turns below `start`, then `turns`, of which the last is the open one."""

    start: int
    turns: list[Turn]
    is_whole: bool  # The request holds every turn.
    holds_open: bool  # It holds every message of the open turn.
    preamble: list[Turn] = []
    examples: list[int] = []  # The stored turns for which the preamble stands.
    asides: list[tuple[int, Message]] = []  # Those in `turns`, each with the number of its turn.
    repeated: set[Words] = set()  # Context that the request has, and that stored questions may have too.
    is_compacted: bool = False

    def without_repeats(self, turn: Turn, count: Count) -> Turn:
        """A stored turn without the context that the request brings again."""
        context = [] if turn.as_sent else Stored.of(turn).question[:-1]
        copies = {id(message): message for message in context if words_of([message]) in self.repeated}
        if not copies:
            return turn
        messages = [message for message in turn.messages if id(message) not in copies]
        return turn.altered(messages, turn.tokens - sum(map(count, copies.values())))


def outline_for(
    reading: Reading, asides: list[Aside], examples: list[Turn], count: Count, keeps_unloaded: bool
) -> Outline:
    """`examples` are the stored ones. Without `keeps_unloaded`, turns older than any loaded are left out."""
    if reading.plain is not None:
        return _plain_outline(reading, reading.plain, count)
    own_preamble, sections = split_preamble(reading, sections_of(reading))
    preamble = [*map(Section.of, reading.examples), *own_preamble]
    if reading.unloaded and keeps_unloaded:
        taken = sum(len(section.slots or ()) for section in own_preamble)
        sections[0].own_slots()[:0] = map(Slot, reading.unloaded[taken:])

    has_hole = bool(reading.unloaded) and not keeps_unloaded
    if stranded := place_asides(sections if has_hole else preamble + sections, asides):
        preamble.append(Section([Slot(aside.message) for aside in stranded]))

    first_number = reading.start if reading.parts else len(own_preamble) + 1
    turns = _numbered_turns(sections, first_number, reading, count)
    holds_every_part = all(part.collation for part in reading.parts)
    return Outline(
        start=1 if reading.is_compacted else reading.start,
        turns=turns,
        is_whole=not reading.parts or (reading.holds_start and holds_every_part),
        holds_open=all(slot.sent for slot in sections[-1].slots or ()),
        preamble=[section.to_turn(count, sent_only=True) for section in preamble],
        examples=replaced_examples(reading, own_preamble, examples),
        asides=_asides_in(turns) if asides else [],
        repeated=_context_in([*own_preamble, sections[-1]]),
        is_compacted=reading.is_compacted,
    )


def _plain_outline(reading: Reading, resent: list[Turn], count: Count) -> Outline:
    newest = reading.parts[-1].turn
    (question,) = reading.to_store
    open = Turn(newest.number + 1, [{**question, SENT: None}], count(question), newest.before + newest.tokens)
    open.as_sent = Turn(open.number, [], open.tokens, open.before)
    return Outline(open.number - len(resent), [*resent, open], is_whole=reading.holds_start, holds_open=True)


def _numbered_turns(sections: list[Section], first_number: int, reading: Reading, count: Count) -> list[Turn]:
    """The sections as turns, with the numbers and running totals that a cut goes by."""
    turns = []
    before = reading.tokens_before
    for number, section in enumerate(sections, first_number):
        if reading.is_compacted and section.slots is None:
            continue
        turn = section.to_turn(count, sent_only=reading.is_compacted, is_open=section is sections[-1])
        if (turn.number, turn.before) != (number, before):
            turn = replace(turn, number=number, before=before)
        turns.append(turn)
        before += turn.tokens
    return turns


def _asides_in(turns: list[Turn]) -> list[tuple[int, Message]]:
    return [
        (turn.number, message)
        for turn in turns
        for message in turn.messages
        if message["role"] in SYSTEM_ROLES
    ]


def _context_in(sections: list[Section]) -> set[Words]:
    """The client's long user messages that come before another."""
    slots = (slot for section in sections for slot in (section.slots or ())[:_MAX_CONTEXT])
    asked = [slot.sent for slot in slots if slot.sent and slot.sent["role"] == "user"]
    return {words_of([message]) for message in asked[:-1] if len(text_of(message)) >= DISTINCTIVE}

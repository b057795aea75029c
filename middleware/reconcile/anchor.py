"""Turns an alignment into a plan.

The last pair is the anchor. What follows it in the request is new. What follows it in the store is
superseded, if we answered the anchor. When in doubt, append: a duplicate costs less than a loss.
"""

from itertools import chain

from msgspec import Struct

from ..history.records import Turn
from ..messages import Message, text_of
from .align import Pair
from .merge import merge
from .plan import Plan, difference
from .shape import Shape, Stored

MAX_EXAMPLES = 32
_MAX_INSERTED = 32


class Alignment(Struct):
    theirs: list[Shape]
    turns: list[Turn]
    stored: list[Stored]
    pairs: list[Pair]
    start: int  # Turns from here on are the end of the transcript. Only they can be rewritten.

    def plan(self) -> Plan:
        anchor = self.pairs[-1]
        ours, theirs = self.stored[anchor.stored], self.theirs[anchor.sent]
        rest = [message for shape in self.theirs[anchor.sent + 1 :] for message in shape.messages]
        later = self.turns[-1].number - self.turns[anchor.stored].number
        # One half-match can redo the last turn, but is too little to undo more.
        if not later or (ours.answered and (anchor.score >= 2 or (later == 1 and rest))):
            plan = self._rewrite(rest)
        else:
            stored_already = rest and (ours.find(theirs.last_key) or not theirs.last_key)
            plan = Plan(rest if stored_already else theirs.messages + rest, anchored=True)
        plan.examples = self._examples()
        return plan

    def _rewrite(self, rest: list[Message]) -> Plan:
        """The transcript up to the anchor with the client's changes, and then the rest."""
        anchor = self.pairs[-1]
        wanted = [turn.messages for turn in self.turns[: anchor.stored + 1]]
        trimmed = {}
        # Before the first pair, a turn that we don't know may just be older than those that we loaded.
        unpaired = 0 if self.turns[self.start].number == 1 else self.pairs[0].sent
        for pair in self.pairs:
            ours, theirs, number = (
                self.stored[pair.stored],
                self.theirs[pair.sent],
                self.turns[pair.stored].number,
            )
            is_open = pair.sent == len(self.theirs) - 1
            merged = merge(
                ours, theirs, is_open, keep_question=not pair.sent and _is_cut(ours, theirs, number)
            )
            if pair is not anchor and _only_trims_results(ours.messages, merged):
                trimmed[number], merged = merged, ours.messages  # Restating it would restate all later turns.
            inserted = filter(self._is_unknown, self.theirs[unpaired : pair.sent][-_MAX_INSERTED:])
            wanted[pair.stored] = [*chain(*(shape.messages for shape in inserted)), *merged]
            unpaired = pair.sent + 1
        plan = difference(self.turns[self.start :], [*chain(*wanted[self.start :]), *rest])
        plan.trimmed = {
            number: turn for number, turn in trimmed.items() if not plan.cut or number < plan.cut.record.turn
        }
        return plan

    def _is_unknown(self, theirs: Shape) -> bool:
        known = (theirs.words == ours.words or ours.find(theirs.last_key) for ours in self.stored)
        return bool(theirs.question) and not any(known)

    def _examples(self) -> list[int]:
        """Leading turns that we never answered, which the client repeats while it skips later ones."""
        numbers: list[int] = []
        following = self.turns[-1].number + 1
        for position, pair in enumerate(self.pairs):
            if pair.sent != position or self.stored[pair.stored].answered:
                following = self.turns[pair.stored].number
                break
            numbers.append(self.turns[pair.stored].number)
        return numbers if 0 < len(numbers) <= MAX_EXAMPLES and following != numbers[-1] + 1 else []


def _is_cut(ours: Stored, theirs: Shape, number: int) -> bool:
    """Whether a request's first question is what its window left of ours, or a summary in its place."""
    texts = [text_of(message) for message in theirs.question]
    if len(texts) < len(ours.question):
        return texts == [text_of(message) for message in ours.question[len(ours.question) - len(texts) :]]
    return number > 1 and theirs.words[0] not in ours.words[0]


def _only_trims_results(ours: list[Message], merged: list[Message]) -> bool:
    changes = [(old, new) for old, new in zip(ours, merged, strict=False) if old is not new]
    return (
        len(ours) == len(merged)
        and bool(changes)
        and all(
            new["role"] == "tool" and len(text_of(new)) <= max(len(text_of(old)), 80) for old, new in changes
        )
    )

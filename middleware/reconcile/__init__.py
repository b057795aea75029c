"""Works out what is new in a request, given that most clients resend what is already stored.

The last pair of the alignment is the anchor. What follows it in the request is new. What follows it in
the store is superseded, if we answered the anchor. When in doubt, append: a duplicate costs less than a loss.
"""

from itertools import chain, pairwise, takewhile
from operator import is_

from msgspec import Struct

from ..history.records import Entry, Turn
from ..messages import Message, text_of
from .align import Pair, align, is_known
from .merge import merge
from .shape import Shape, Stored, reply_key, split

MAX_EXAMPLES = 32
MAX_ALIGNED = 4000


class Plan(Struct):
    """Supersede everything from `cut` on, then append `messages`."""

    messages: list[Message]
    cut: Entry | None = None
    repeated: int = 0  # How many leading messages only restate what the cut supersedes.
    examples: list[int] = []  # Turns that the client sends as its fixed examples.
    anchored: bool = False
    doubtful: bool = False  # Older turns might give a better alignment.

    @property
    def new(self) -> list[Message]:
        return self.messages[self.repeated :]


def reconcile(sent: list[Message], turns: list[Turn], given: list[Turn], exhaustive: bool) -> Plan:
    """`turns` is the end of the transcript, and `given` any older turns that may be examples.

    `exhaustive` says that no older turns will be offered.
    """
    if not turns or not sent:
        return Plan(sent)
    replied = next((i for i in range(len(sent), 0, -1) if sent[i - 1]["role"] == "assistant"), 0)
    if not replied and sent[0]["role"] == "user":
        return Plan(sent[_dropped_replies(sent, turns) :])
    if replied and _agrees(sent, replied, turns):
        return Plan(sent[replied:], anchored=True)

    known = [turn for turn in given if turn.number < turns[0].number] + turns
    stored = [Stored.of(turn) for turn in known]
    unanswered = {text_of(ours.question[-1]) for ours in stored if ours.void and ours.question}
    theirs = split(sent, MAX_ALIGNED if exhaustive else len(known) + 8, unanswered)
    aligned = theirs if theirs[-1].rounds else theirs[:-1]
    pairs = align(aligned, stored, [turn.number for turn in known])
    plan = _Anchored(theirs, known, stored, pairs).plan(len(known) - len(turns)) if pairs else Plan(sent)
    plan.doubtful = not exhaustive and len(pairs) < min(len(aligned), max(1, len(turns) - 2))
    return plan


def replace_all(sent: list[Message], turns: list[Turn]) -> Plan:
    """`sent` is the whole conversation and `turns` the whole transcript. Their common start is kept."""
    kept: list[Message] = []
    for turn, theirs in zip(turns, split(sent, len(sent), ()), strict=False):
        ours = Stored.of(turn)
        if ours.keys[: len(theirs.keys)] != theirs.keys or not theirs.question:
            break
        merged = merge(ours, theirs, is_open=True)
        if len(merged) != len(theirs.messages):
            break
        kept += merged
    return difference(turns, kept + sent[len(kept) :])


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


def _agrees(sent: list[Message], replied: int, turns: list[Turn]) -> bool:
    """The quick way for the usual resend: up to its last reply, it is word for word the stored end."""
    ours = [message for turn in turns[-replied:] for message in turn.messages][-replied:]
    if len(ours) < replied and turns[0].number == 1:
        return False
    return reply_key(sent[replied - 1]) == reply_key(ours[-1]) and [
        m.get("content") or None for m in ours
    ] == [m.get("content") or None for m in sent[replied - len(ours) : replied]]


def _dropped_replies(sent: list[Message], turns: list[Turn]) -> int:
    """How many leading messages are the last stored questions, resent without their empty replies."""
    asked: list[str] = []
    resent = 0
    texts = [text_of(message) for message in sent[:-1][:MAX_EXAMPLES]]
    for turn in reversed(turns[-len(texts) :] if texts else ()):
        ours = Stored.of(turn)
        if not ours.void or len(ours.rounds) > 1:
            break
        asked[:0] = map(text_of, ours.question)
        if asked == texts[: len(asked)]:
            resent = len(asked)
    return resent


class _Anchored(Struct):
    theirs: list[Shape]
    turns: list[Turn]
    stored: list[Stored]
    pairs: list[Pair]

    def plan(self, start: int) -> Plan:
        """Turns from `start` on are the end of the transcript; only they can be rewritten."""
        anchor = self.pairs[-1]
        rest = [message for shape in self.theirs[anchor.sent + 1 :] for message in shape.messages]
        later = self.turns[-1].number - self.turns[anchor.stored].number
        # One half-match can redo the last turn, but is too little to undo more.
        convincing = anchor.score >= 2 or (later == 1 and bool(rest))
        if later and not (self.stored[anchor.stored].answered and convincing):
            shape = self.theirs[anchor.sent]
            matched = self.stored[anchor.stored].find(shape.last_key) or not shape.last_key
            plan = Plan(rest if rest and matched else shape.messages + rest, anchored=True)
        else:
            plan = difference(self.turns[start:], [*chain(*self._merged(start)), *rest])
        plan.examples = self._examples()
        return plan

    def _merged(self, start: int) -> list[list[Message]]:
        """The transcript up to the anchor, with the client's changes."""
        merged = [turn.messages for turn in self.turns[: self.pairs[-1].stored + 1]]
        # Turns that the client has put among the stored ones are kept. Before the first pair they may
        # just be older than what we loaded.
        unpaired = 0 if self.turns[start].number == 1 else self.pairs[0].sent
        for pair in self.pairs:
            is_open = pair.sent == len(self.theirs) - 1
            added = [
                s
                for s in self.theirs[unpaired : pair.sent][-MAX_EXAMPLES:]
                if s.question and not is_known(s, self.stored)
            ]
            turn = merge(self.stored[pair.stored], self.theirs[pair.sent], is_open)
            merged[pair.stored] = [*chain(*(shape.messages for shape in added)), *turn]
            unpaired = pair.sent + 1
        return merged[start:]

    def _examples(self) -> list[int]:
        """Leading turns that we never answered, which the client repeats while it skips later ones."""
        leading = takewhile(
            lambda item: item[1].sent == item[0] and not self.stored[item[1].stored].answered,
            enumerate(self.pairs),
        )
        count = len(list(leading))
        numbers = [self.turns[pair.stored].number for pair in self.pairs[: count + 1]]
        if count == len(self.pairs):
            numbers.append(self.turns[-1].number + 1)
        skips = any(after != before + 1 for before, after in pairwise(numbers[count - 1 :]))
        return numbers[:count] if 0 < count <= MAX_EXAMPLES and skips else []

"""Finds the stored turns that a request holds.

Leading examples come off first. Most requests then agree with the stored end turn by turn, which is
quick to see. Only the others are aligned.
"""

from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from ..history.records import Turn
from ..messages import ERASED, Message, is_prefill
from ..messages.likeness import resembles
from .align import Link, align
from .collate import last_collation
from .matching import WHOLE, is_over, match
from .shape import Shape, Stored, is_distinctive, reply_key, words_of
from .splitter import Splitter
from .transcript import Transcript

MAX_EXAMPLES = 32
PREAMBLE_TURNS = 6  # More leading turns than these are a history, unless the client skips what follows them.

_MAX_ALIGNED = 4000


class Pair(Struct, gc=False):
    """A stored turn and the client's copy of it, after any turns of the client's that we do not know."""

    turn: Turn
    shape: Shape
    passing: list[Shape] = []


class Pairing(Struct):
    """A request in order: `examples`, `unloaded`, `pairs` (the last is the anchor), `rest`, `prefill`."""

    rest: list[Shape]
    pairs: list[Pair] = []
    examples: list[Pair] = []
    unloaded: list[Message] = []  # Older than any turn that was loaded.
    is_sure: bool = True  # The anchor is more than half a match.
    wants_older_turns: bool = False  # They might give a better pairing.
    prefill: Message | None = None  # The client's own start for the reply.

    def without_anchor(self) -> "Pairing":
        """The pairing in which the client's copy of the anchor is new."""
        *pairs, anchor = self.pairs
        rest = [*anchor.passing, anchor.shape, *self.rest]
        if pairs or not self.unloaded:
            return replace(self, pairs=pairs, rest=rest)
        return replace(self, pairs=[], rest=[Shape(self.unloaded), *rest], unloaded=[])


def pair_turns(sent: list[Message], transcript: Transcript) -> Pairing:
    *said, last = sent
    if not said or not is_prefill(last) or _continues_ours(sent, transcript.turns):
        return _pair(sent, transcript)
    pairing = _pair(said, transcript)
    pairing.prefill = last
    return pairing


def _continues_ours(sent: list[Message], turns: list[Turn]) -> bool:
    """Whether a request ends with a reply of ours, and not with a prefill that happens to equal one."""
    key = reply_key(sent[-1])
    writers = [Stored.of(turn) for turn in turns if key and Stored.of(turn).wrote(key)]
    if not writers or is_distinctive(key):
        return bool(writers)
    newest = Splitter(sent, turns).turn_before(len(sent))
    scores = (match(newest, ours, False, 0, is_unique=len(writers) == 1) for ours in writers)
    return not newest.question or WHOLE in scores


def _pair(sent: list[Message], transcript: Transcript) -> Pairing:
    if not transcript.turns:
        return Pairing(Splitter(sent, []).turns_before(len(sent), len(sent)))
    examples, taken = _leading_examples(sent, transcript)
    sent = sent[taken:]
    turns = transcript.turns
    if examples and turns[0].number <= examples[-1].turn.number and examples[0].turn.number == 1:
        turns = [turn for turn in turns if turn.number > examples[-1].turn.number]
    pairing = _agreeing(sent, turns) or _aligned(sent, turns, transcript)
    follows_on = pairing.pairs and examples and pairing.pairs[0].turn.number == examples[-1].turn.number + 1
    if len(examples) <= PREAMBLE_TURNS or not (follows_on or pairing.unloaded):
        pairing.examples = examples
    elif follows_on:
        pairing.pairs = examples + pairing.pairs
    else:
        pairing.unloaded = [*messages_of(examples), *pairing.unloaded]
    return pairing


def common_start(sent: list[Message], turns: list[Turn]) -> int:
    """The last stored record up to which a request is word for word the whole transcript, or 0."""
    last = position = 0
    for entry in (entry for turn in turns for entry in turn.entries):
        ours = entry.record.messages
        theirs = sent[position : position + len(ours)]
        if len(theirs) < len(ours) or not all(map(_is_copy, theirs, ours)):
            break
        last, position = entry.seq, position + len(ours)
    return last


def pair_whole(sent: list[Message], turns: list[Turn]) -> Pairing:
    """The pairing of a request that starts with all of these turns, message for message."""
    pairs = []
    start = 0
    splitter = Splitter(sent, [])
    for turn in turns:
        end = start + len(turn.messages)
        while turn is turns[-1] and end < len(sent) and not splitter.opens_turn(end):
            end += 1
        pairs.append(Pair(turn, Shape(sent[start:end])))
        start = end
    return Pairing(Splitter(sent[start:], []).turns_before(len(sent) - start, len(sent)), pairs)


def _is_copy(theirs: Message, ours: Message) -> bool:
    if ERASED in ours:
        return bool(theirs["role"] == ours["role"])
    return _gist(theirs) == _gist(ours)


def _gist(message: Message) -> object:
    return reply_key(message) if message["role"] == "assistant" else (message["role"], words_of([message]))


def messages_of(pairs: list[Pair]) -> list[Message]:
    shapes = (shape for pair in pairs for shape in (*pair.passing, pair.shape))
    return [message for shape in shapes for message in shape.messages]


def _leading_examples(sent: list[Message], transcript: Transcript) -> tuple[list[Pair], int]:
    """The example turns that a request starts with, changed or not, and how many messages they take."""
    examples: list[Pair] = []
    unused = list(transcript.examples)
    unknown: list[Shape] = []
    splitter = Splitter(sent, transcript.turns)
    start = taken = 0
    while unused and len(unknown) <= 2:
        shape = splitter.turn_from(start)
        start += len(shape.messages)
        if start == len(sent):
            break
        position = _example_for(shape, unused, transcript)
        if position is not None:
            examples.append(Pair(unused[position], shape, unknown))
            unused, unknown, taken = unused[position + 1 :], [], start
        elif _is_stored(shape, transcript.turns):
            break
        else:
            unknown.append(shape)
    return examples, taken


def _example_for(shape: Shape, unused: list[Turn], transcript: Transcript) -> int | None:
    """The position of the example that this is: the same turn, or the next one with other words."""
    for position, turn in enumerate(unused):
        ours = Stored.of(turn)
        if (ours.words == shape.words and ours.keys == shape.keys) or _may_be_erased(shape, turn):
            return position if position <= 2 else None
    if Stored.of(unused[0]).keys != shape.keys or not shape.question:
        return None
    # The example's own reply says more than the size of an erased one.
    intact = [turn for turn in transcript.turns if not Stored.of(turn).is_obscured]
    return None if _is_stored(shape, intact) else 0


def _is_stored(shape: Shape, turns: list[Turn]) -> bool:
    shapes = map(Stored.of, turns)
    return any(ours.answered and match(shape, ours, False, 1, is_unique=True) for ours in shapes)


def _agreeing(sent: list[Message], turns: list[Turn]) -> Pairing | None:
    """The pairing of a request that repeats the stored end, as far back as either goes."""
    splitter = Splitter(sent, turns)
    newest = splitter.turn_before(len(sent))
    pairing = Pairing([])
    end = len(sent) - len(newest.messages)
    remaining = list(turns)
    if not newest.rounds:
        pairing.rest.append(newest)
    elif remaining and _agrees(newest, remaining[-1], is_open=True, has_company=False):
        pairing.pairs.append(Pair(remaining.pop(), newest))
    else:
        return None

    while end and remaining:
        turn = remaining.pop()
        shape = _as_last_time(turn, sent, end)
        if not shape:
            shape = splitter.turn_before(end)
            has_company = bool(pairing.pairs)
            is_enclosed = has_company and (end > len(shape.messages) or turn.number == 1)
            if not (
                _agrees(shape, turn, False, has_company) or (is_enclosed and _may_be_erased(shape, turn))
            ):
                return None
        pairing.pairs.append(Pair(turn, shape))
        end -= len(shape.messages)
    pairing.pairs.reverse()
    if end and not pairing.pairs:
        return None
    if end and pairing.pairs[0].turn.number == 1:
        pairing.pairs[0].passing = splitter.turns_before(end, end)
    elif end:
        pairing.unloaded = sent[:end]
    return pairing


def _as_last_time(turn: Turn, sent: list[Message], end: int) -> Shape | None:
    """The shape of the turn that ends here, if it is just what the client last sent for a stored one."""
    if not (collation := last_collation(turn)):
        return None
    start = end - len(collation.shape.messages)
    is_whole_turn = start == 0 or (start > 0 and sent[start - 1]["role"] == "assistant")
    if is_whole_turn and collation.shape.question and sent[start:end] == collation.shape.messages:
        return collation.shape
    return None


def _agrees(theirs: Shape, turn: Turn, is_open: bool, has_company: bool) -> bool:
    """Whether two turns end alike and ask about the same. `has_company` says that later turns agreed."""
    ours = Stored.of(turn)
    if not theirs.rounds:
        return ours.void and ours.words == theirs.words
    ends_alike = ours.ends_with(theirs.keys[-1])
    if not ends_alike or (is_open and is_over(ours, theirs)):
        return False
    if not theirs.question or theirs.words == ours.words:
        return True
    may_be_reworded = has_company or any(is_distinctive(key) and ours.find(key) for key in theirs.keys)
    return may_be_reworded and bool(ours.question) and resembles(theirs.question[-1], ours.question[-1])


def _may_be_erased(theirs: Shape, turn: Turn) -> bool:
    ours = Stored.of(turn)
    return ours.is_obscured and match(theirs, ours, False, 1) == WHOLE


def _aligned(sent: list[Message], turns: list[Turn], transcript: Transcript) -> Pairing:
    is_exhaustive = transcript.is_exhaustive
    limit = _MAX_ALIGNED if is_exhaustive else len(turns) + 8
    shapes = Splitter(sent, turns).turns_before(len(sent), limit)
    unloaded = sent[: len(sent) - sum(len(shape.messages) for shape in shapes)]
    stored = [Stored.of(turn) for turn in turns]
    ends_open = bool(shapes[-1].rounds)
    links = align(shapes if ends_open else shapes[:-1], stored, ends_open, transcript.state.passing)
    # An open turn can only be a recent one, so it is no reason to look further.
    expected = min(len(shapes) - 1, max(1, len(turns) - 2))
    wants_older_turns = not is_exhaustive and len(links) < expected
    if not links:
        rest = [Shape(unloaded), *shapes] if unloaded else shapes
        return Pairing(rest, wants_older_turns=wants_older_turns)

    pairs = []
    following = 0
    for i, j in _filled_in(links, shapes, turns):
        pairs.append(Pair(turns[j], shapes[i], shapes[following:i]))
        following = i + 1
    if unloaded or (not is_exhaustive and pairs[0].turn.number <= turns[0].number + 1):
        unloaded += chain(*(shape.messages for shape in pairs[0].passing))
        pairs[0].passing = []
    is_sure = links[-1].score > WHOLE - 0.5
    return Pairing(shapes[following:], pairs, [], unloaded, is_sure, wants_older_turns)


def _filled_in(links: list[Link], shapes: list[Shape], turns: list[Turn]) -> list[tuple[int, int]]:
    """The positions of the pairs, and of the half matches that directly precede one."""
    positions = [(-1, -1)]
    for link in links:
        run = [(link.sent, link.stored)]
        i, j = link.sent - 1, link.stored - 1
        while i > positions[-1][0] and j > positions[-1][1] and _fits_before(shapes[i], turns[j]):
            run.append((i, j))
            i, j = i - 1, j - 1
        positions += reversed(run)
    return positions[1:]


def _fits_before(theirs: Shape, turn: Turn) -> bool:
    ours = Stored.of(turn)
    if not match(theirs, ours, True, 1):
        return False
    if ours.is_obscured and match(theirs, ours, False, 1):
        return True
    if turn.number == 1 or not (theirs.question and ours.question):
        return True
    return resembles(theirs.question[-1], ours.question[-1])

"""A client that resends its chat still has the messages that we have erased.

One rule covers it: an erased message matches whatever the client has in its place.

1. `obscured.py` has a turn paired by what is left of it, and by where it stands.
2. `filled_in` lends a paired turn the client's words, for one request. So that request is read as if nothing
   had been erased. A plan is made from the stored turns, and never sees those words.
3. `kept_erased` is for a request that goes back to ask an erased question again, and would store it anew.

A place can be in doubt: an edit stands just where a regenerate does. Then the message's size decides.
"""

from collections.abc import Hashable, Iterator

from msgspec.structs import replace

from ..history.records import Entry, group
from ..messages import ERASED, MODEL, Message, said_in, storable
from ..messages.erased import fits, placeholder, sizes_of
from ..messages.tokens import count_message
from .pairing import Pair, Pairing
from .shape import Shape, Stored
from .transcript import Transcript


def filled_in(pairing: Pairing, transcript: Transcript) -> tuple[Pairing, Transcript]:
    """Both, with the client's copies in place of the erased messages of the turns that it holds."""
    pairs, examples = list(map(_filled, pairing.pairs)), list(map(_filled, pairing.examples))
    held = {pair.turn.number: pair.turn for pair in (*examples, *pairs)}
    turns = [held.get(turn.number, turn) for turn in transcript.turns]
    return replace(pairing, pairs=pairs, examples=examples), transcript.with_turns(turns)


def kept_erased(new: list[Message], replaced: list[Message]) -> list[Message]:
    """A request's new messages, with a placeholder for each that repeats an erased one that it replaces."""
    kept = list(new)
    for erased in (message for message in replaced if ERASED in message):
        repeats = [at for at, message in enumerate(kept) if ERASED not in message and fits(message, erased)]
        if repeats:
            kept[repeats[-1]] = placeholder(kept[repeats[-1]], sizes_of(erased))
    return kept


def _filled(pair: Pair) -> Pair:
    if not any(ERASED in message for message in pair.turn.messages):
        return pair
    ours = Stored.of(pair.turn)
    known = {said_in(message) for message in ours.messages if ERASED not in message}
    unknown = [(place, message) for place, message in _places(pair.shape) if said_in(message) not in known]
    copies: dict[int, Message] = {}  # By the identity of a placeholder.
    for place, erased in _places(ours):
        in_its_place = [message for at, message in unknown if at == place]
        if ERASED in erased and in_its_place:
            # Of several, the last is the question, and the others are notes.
            copy = ([message for message in in_its_place if fits(message, erased)] or in_its_place)[-1]
            unknown.remove((place, copy))
            marks = {key: erased[key] for key in (ERASED, MODEL) if key in erased}
            copies[id(erased)] = storable(copy) | marks
    (turn,) = group(_with_copies(entry, copies) for entry in pair.turn.entries)
    return Pair(turn, pair.shape, pair.passing)


def _places(shape: Shape) -> Iterator[tuple[Hashable, Message]]:
    """Each message with its place in the turn: the calls of its round, its role, and the call it answers."""
    for message in shape.question:
        yield "question", message
    for key, round in zip(shape.keys, shape.rounds, strict=True):
        calls = None if isinstance(key, str) else key
        for message in round:
            yield (calls, message["role"], message.get("tool_call_id")), message


def _with_copies(entry: Entry, copies: dict[int, Message]) -> Entry:
    record = entry.record
    messages = [copies.get(id(message), message) for message in record.messages]
    filled = [message for message in record.messages if id(message) in copies]
    added = sum(count_message(copies[id(message)]) - count_message(message) for message in filled)
    return replace(entry, record=replace(record, messages=messages, tokens=record.tokens + added))

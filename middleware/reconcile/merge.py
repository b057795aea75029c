"""Combines a stored turn with the client's copy of it.

The client's words win for questions and tool results. Matched replies come from the store, which has
the reasoning and signatures that clients drop, and so does whatever the client hides.
"""

from bisect import bisect_left
from itertools import chain

from ..messages import MODEL, Message, bare_id, calls_of, is_blank
from .shape import Round, Shape, Stored, words_of


def merge(ours: Stored, theirs: Shape, is_open: bool, keep_question: bool = False) -> list[Message]:
    """The turn as it should be. Unchanged messages are the stored objects themselves."""
    rounds = list(ours.rounds)
    at = matched = 0
    if not theirs.question and (places := ours.find(theirs.keys[0])):
        # The end of a turn is the latest that fits: some providers use one call id again and again.
        at = places[-min(len(places), theirs.keys.count(theirs.keys[0]))]
    for position, (key, round) in enumerate(zip(theirs.keys, theirs.rounds, strict=True)):
        places = ours.find(key)
        if (found := bisect_left(places, at)) < len(places):
            place = places[found]
            merged = _with_results(rounds[place], round)
            if (
                round[0]["role"] != "assistant"
                and len(merged) > len(rounds[place])
                and place < len(rounds) - 1
            ):
                return ours.messages + theirs.messages  # A result that comes after we answered without it.
            rounds[place], at, matched = merged, place + 1, position + 1

    extra = [
        round for round in theirs.rounds[matched:] if is_open or len(round) > 1 or not is_blank(round[0])
    ]
    unmatched = rounds[at:]
    del rounds[at:]
    if not is_open and not any(calls_of(round[0]) for round in extra):
        while extra and unmatched and not calls_of(unmatched[-1][0]):  # The client reformatted our reply.
            if model := unmatched.pop()[0].get(MODEL):
                extra[0] = [extra[0][0] | {MODEL: model}, *extra[0][1:]]
        rounds += unmatched
    reworded = theirs.question and theirs.words != ours.words and not keep_question
    question = theirs.question if reworded else ours.question
    return [*question, *chain(*rounds, *extra)]


def _with_results(ours: Round, theirs: Round) -> Round:
    merged = list(ours)
    places: dict[str, list[int]] = {}
    for place in range(len(ours) - 1, 0, -1):
        places.setdefault(bare_id(ours[place].get("tool_call_id")), []).append(place)
    for result in theirs:
        if result["role"] == "assistant":
            continue
        if not (stored := places.get(bare_id(result.get("tool_call_id")))):
            merged.append(result)
        elif words_of([result]) != words_of([merged[place := stored.pop()]]):
            merged[place] = result
    return merged

"""Pairs a request's turns with stored ones: a weighted longest common subsequence.

A pair scores 1 if the stored question contains the client's, 1 if the client's last reply is in the
stored turn, and ½ for directly following the pair before. Only a few likely pairs are tried for each
turn, so the work is linear.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable
from heapq import nlargest
from typing import NamedTuple

from .shape import Shape, Stored

DISTINCTIVE = 16  # Characters that make half a match worth trusting.
_KEPT_FIRST = 3
_TRIED = 12
_MAX_SEARCHED = 100_000


class Pair(NamedTuple):
    score: float  # Of the best alignment that ends with this pair.
    stored: int
    sent: int
    before: "Pair | None"


def align(sent: list[Shape], stored: list[Stored], numbers: list[int], ends_open: bool) -> list[Pair]:
    """The best alignment, oldest pair first. `numbers` has the number of each stored turn."""
    seen: defaultdict[Hashable, list[int]] = defaultdict(list)
    for j, ours in enumerate(stored):
        for key in (ours.words, *ours.index):
            seen[key].append(j)

    last = len(stored) - 1
    best: list[Pair | None] = [None] * (len(stored) + 1)  # best[j] ends before stored turn j.
    row: dict[int, Pair] = {}
    for i, theirs in enumerate(sent):
        above, row = row, {}
        tried = {*seen[theirs.words][-_TRIED:], *seen[theirs.last_key][-_TRIED:], last + 1 - len(sent) + i, i}
        tried.update(pair.stored + 1 for pair in nlargest(_TRIED, above.values(), key=_rank))
        for j in tried:
            if not 0 <= j <= last or (ends_open and i == len(sent) - 1 and _is_over(stored[j], theirs)):
                continue
            follows = above.get(j - 1) if numbers[j - 1] + 1 == numbers[j] else None
            if not (score := _match(theirs, stored[j], bool(follows), last - j)):
                continue
            # Turns that we never answered may be fixed examples: they win ties, and anything can follow them.
            score += 0.25 * (score == 2 and not stored[j].answered)
            row[j] = Pair(_score(best[j]) + score, j, i, best[j])
            if follows and (stored[j - 1].answered or not stored[j].answered):
                row[j] = max(row[j], Pair(follows.score + 0.5 + score, j, i, follows), key=_score)
        for j, pair in sorted(row.items()):
            end = bisect_right(best, pair.score, j + 1, key=_score)
            best[j + 1 : end] = [pair] * (end - j - 1)

    anchor = best[-1]
    # "Yes", "OK" repeats, so a client that keeps its first and last turns can look like one that edits.
    if anchor and anchor.stored < last - 1 and last in row and _ends_alike(sent, stored):
        anchor = row[last]
    pairs = []
    while anchor:
        pairs.append(anchor)
        anchor = anchor.before
    return pairs[::-1]


def _is_over(ours: Stored, theirs: Shape) -> bool:
    """A finished turn reopens only at a reply of ours. A client may put its own under every question."""
    return ours.finished and not ours.wrote(theirs.last_key)


def _match(theirs: Shape, ours: Stored, follows: bool, later: int) -> float:
    """Half a match counts only where it is unlikely to be chance. `later` stored turns follow this one."""
    asked, key = theirs.words[0], theirs.last_key
    question = bool(theirs.question) and (
        theirs.words == ours.words or (bool(asked) and asked in ours.words[0][:_MAX_SEARCHED])
    )
    reply = bool(ours.find(key)) if key else ours.void
    if question and reply:
        return 2
    if question:
        at_an_edge = ours.words[0].startswith(asked) or ours.words[0].endswith(asked)
        return follows or len(asked) >= DISTINCTIVE or (not later and ours.answered and at_an_edge)
    if not (reply and key):
        return 0
    if not theirs.question:
        return later <= 1 or not isinstance(key, str) or len(key) >= DISTINCTIVE
    return follows or (ours.wrote(key) and (len(key) >= DISTINCTIVE if isinstance(key, str) else not later))


def _ends_alike(sent: list[Shape], stored: list[Stored]) -> bool:
    ends = zip(reversed(sent[_KEPT_FIRST:] or sent[-1:]), reversed(stored), strict=False)
    return all(_match(theirs, ours, False, 0) == 2 for theirs, ours in ends)


def _score(pair: Pair | None) -> float:
    return pair.score if pair else 0


def _rank(pair: Pair) -> tuple[float, int]:
    return pair.score, pair.stored

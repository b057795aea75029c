"""Pairs a request's turns with stored ones: a weighted longest common subsequence.

A pair scores 1 if the questions match, 1 if the client's last reply is in the stored turn, and ½ for
directly following the pair before. Only a few likely pairs are tried for each turn, so the work is linear.

The table has a row for each turn sent, `i`, and a column for each stored turn, `j`. A cell is a `Link`: the
best alignment that ends by pairing those two. Only the latest row is kept, with the best link so far that
ends before each column.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable
from operator import attrgetter
from typing import NamedTuple

from .matching import WHOLE, is_over, match
from .obscured import Obscured
from .shape import Shape, Stored

_ADJACENT = 0.5
_UNANSWERED = 0.01  # Taken off for a turn that we never answered, which may be a note that moves.
_KEPT_FIRST = 3  # Turns at the start that a client may keep while it drops those in the middle.
_TRIED = 12

_rank = attrgetter("score", "stored")


class Link(NamedTuple):
    """The last pair of an alignment, by the positions of its two turns."""

    score: float
    stored: int
    sent: int
    before: "Link | None"


def align(
    sent: list[Shape], stored: list[Stored], ends_open: bool, notes: Collection[int] = ()
) -> list[Link]:
    """The best alignment, oldest pair first. With `ends_open`, the last turn sent is the one to answer.

    `notes` are the fingerprints of those that the client moves.
    """
    table = _Table(sent, stored, notes)
    for i in range(len(sent)):
        table.add_row(i, is_open=ends_open and i == len(sent) - 1)
    links = []
    link = table.anchor()
    while link:
        links.append(link)
        link = link.before
    return links[::-1]


class _Table:
    def __init__(self, sent: list[Shape], stored: list[Stored], notes: Collection[int]) -> None:
        self._sent = sent
        self._stored = stored
        self._last = len(stored) - 1
        self._holders: defaultdict[Hashable, list[int]] = defaultdict(list)  # Of each question and reply.
        for j, ours in enumerate(stored):
            for key in (ours.words, *ours.index):
                self._holders[key].append(j)
        self._obscured = Obscured(stored, notes) if any(ours.is_obscured for ours in stored) else None
        self._row: dict[int, Link] = {}
        self._best_before: list[Link | None] = [None] * (len(stored) + 1)
        self._best_at_last: Link | None = None  # Of those that end at our reply in the last stored turn.

    def add_row(self, i: int, is_open: bool) -> None:
        theirs = self._sent[i]
        is_unique = len(self._holders[theirs.last_key]) <= 1
        row: dict[int, Link] = {}
        for j in self._likely_columns(i):
            if not 0 <= j <= self._last or (is_open and is_over(self._stored[j], theirs)):
                continue
            if score := self._score_of_pair(i, j, is_unique):
                row[j] = self._link(i, j, score)
        for j, link in row.items():
            end = bisect_right(self._best_before, link.score, j + 1, key=_score)
            self._best_before[j + 1 : end] = [link] * (end - j - 1)
        if self._last in row and self._stored[self._last].wrote(theirs.last_key):
            self._best_at_last = max(row[self._last], self._best_at_last, key=_score)
        is_stray_note = not row and self._obscured and self._obscured.is_note(theirs)
        if not is_stray_note:  # The turns on either side of one still count as adjacent.
            self._row = row

    def anchor(self) -> Link | None:
        """The last pair of the alignment to take, once all the rows are there."""
        stored, last = self._stored, self._last
        best = self._best_before[-1]
        if best is None:
            return None
        if self._best_at_last and not stored[best.stored].answered:
            best = self._best_at_last
        # "Yes", "OK" repeats, so a client that keeps its first and last turns can look like one that edits.
        if best.stored < last - 1 and last in self._row and _ends_alike(self._sent, stored):
            rounds = len(self._sent[-1].rounds)
            is_closer_copy = len(stored[best.stored].rounds) == rounds < len(stored[last].rounds)
            if not is_closer_copy:
                return self._row[last]
        return best

    def _likely_columns(self, i: int) -> list[int]:
        """Turns with the same question or reply, in the same place, or just after the row above's best."""
        theirs = self._sent[i]
        from_end = len(self._stored) - len(self._sent) + i
        likely = {i, from_end, from_end - 1}
        likely.update(self._holders[theirs.words][-_TRIED:], self._holders[theirs.last_key][-_TRIED:])
        for link in sorted(self._row.values(), key=_rank)[-_TRIED:]:
            likely.add(link.stored + 1)
        if self._obscured:
            likely.update(self._obscured.candidates(theirs))
        return sorted(likely)

    def _score_of_pair(self, i: int, j: int, is_unique: bool) -> float:
        theirs, ours = self._sent[i], self._stored[j]
        is_adjacent = j - 1 in self._row
        score = match(theirs, ours, is_adjacent, self._last - j, is_unique)
        if not (self._obscured and ours.is_obscured):
            return score
        if i == j == 0 and match(theirs, ours, False, 0) == WHOLE:
            score = WHOLE  # A turn that opens both is as well placed as the last.
        return self._obscured.limited(score, theirs)

    def _link(self, i: int, j: int, score: float) -> Link:
        """The better of going on from the best alignment so far, and from the turns just before these."""
        stored, best, previous = self._stored, self._best_before[j], self._row.get(j - 1)
        if not stored[j].answered:
            score -= _UNANSWERED
        link = Link(_score(best) + score, j, i, best)
        # Anything can follow turns that we never answered, since they may be examples.
        if previous and (stored[j - 1].answered or not stored[j].answered):
            return max(link, Link(previous.score + _ADJACENT + score, j, i, previous), key=_score)
        return link


def _ends_alike(sent: list[Shape], stored: list[Stored]) -> bool:
    ends = zip(reversed(sent[_KEPT_FIRST:] or sent[-1:]), reversed(stored), strict=False)
    return all(match(theirs, ours, False, 0) == WHOLE and not ours.is_obscured for theirs, ours in ends)


def _score(link: Link | None) -> float:
    return link.score if link else 0

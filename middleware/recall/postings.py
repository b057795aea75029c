"""An inverted index, in sorted arrays."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from .scoring import Numbers
from .terms import FAMILY_BITS, TERM_BITS

_NUMBER_BITS = 63 - FAMILY_BITS - TERM_BITS
_RUN_POSTINGS = 131_072
_ENOUGH = 10_000  # Occurrences for one search. The commonest words tell least, and cost most.


class _Run(NamedTuple):
    """The sorted postings of some consecutive passages."""

    last: int  # No later passage is in it.
    postings: Numbers


class Found(NamedTuple):
    """Occurrences of some keys' families. Each field has a value for each occurrence."""

    sought: Numbers  # The position of the key that was asked for.
    passage: Numbers  # Its number.
    is_exact: np.ndarray  # Whether it is that very term.


class Postings:
    """Where terms occur. A posting is one occurrence: an integer whose upper part is the term's key, and
    whose lower part is the passage's number.

    Postings are kept in sorted runs of consecutive passages. So there is no vocabulary to grow, a change
    at either end touches one run, and a term's postings lie together in each.
    """

    def __init__(self) -> None:
        self.runs: list[_Run] = []

    @property
    def size(self) -> int:
        return sum(run.postings.nbytes for run in self.runs)

    def add(self, first: int, keys: Sequence[list[int]]) -> None:
        """Add the keys of consecutive passages, to the last run unless that is full."""
        numbers = np.arange(first, first + len(keys)).repeat(list(map(len, keys)))
        postings = np.fromiter(chain.from_iterable(keys), np.int64, len(numbers)) << _NUMBER_BITS | numbers
        postings.sort()
        if self.runs and len(self.runs[-1].postings) < _RUN_POSTINGS:
            postings = np.concatenate([self.runs.pop().postings, postings])
            postings.sort(kind="stable")  # Merges the two sorted halves in linear time.
        self.runs.append(_Run(first + len(keys) - 1, postings))

    def drop_from(self, number: int) -> None:
        """Forget this passage and all later ones."""
        while self.runs and self.runs[-1].last >= number:
            postings = self.runs.pop().postings
            earlier = postings[_numbers(postings) < number]
            if len(earlier):
                self.runs.append(_Run(number - 1, earlier))

    def drop_before(self, number: int) -> None:
        """Forget all passages before this one."""
        while self.runs and self.runs[0].last < number:
            del self.runs[0]
        if self.runs:
            postings = self.runs[0].postings
            self.runs[0] = self.runs[0]._replace(postings=postings[_numbers(postings) >= number])


class Finder:
    """Searches several `Postings` as one. Each has a shift, which is added to its passages' numbers."""

    def __init__(self, parts: Sequence[Postings], shifts: Numbers) -> None:
        self._runs = [run.postings for part in parts for run in part.runs]
        self._shifts = shifts.repeat([len(part.runs) for part in parts])

    def find(self, keys: Numbers, below: int) -> Found:
        """The occurrences of each key's family, in the passages before `below`.

        If they are too many, only those of the rarer keys themselves.
        """
        starts, counts = self._ranges(keys, 0)
        totals = counts.sum(0)
        if totals.sum() > _ENOUGH:
            rarest_first = np.argsort(totals, kind="stable")
            found_before = totals[rarest_first].cumsum() - totals[rarest_first]
            counts[:, rarest_first[found_before > _ENOUGH]] = 0
        else:
            family_starts, family_counts = self._ranges(keys >> TERM_BITS << TERM_BITS, TERM_BITS)
            if family_counts.sum() <= _ENOUGH:
                starts, counts = family_starts, family_counts
        in_each_run = counts.sum(1)
        postings = self._at(_counting_from(starts.ravel(), counts.ravel()), in_each_run)
        sought = np.tile(np.arange(len(keys)), len(self._runs)).repeat(counts.ravel())
        passages = _numbers(postings) + self._shifts.repeat(in_each_run)
        is_within = passages < below
        is_exact = postings >> _NUMBER_BITS == keys[sought]
        return Found(sought[is_within], passages[is_within], is_exact[is_within])

    def _ranges(self, keys: Numbers, free_bits: int) -> tuple[Numbers, Numbers]:
        """For each run and key, the start and count of the postings that differ only in its last bits."""
        bounds = (keys[:, None] << _NUMBER_BITS | [0, (1 << free_bits + _NUMBER_BITS) - 1]).ravel()
        ascending, positions = np.unique(bounds, return_inverse=True)  # Sorted ones are found sooner.
        found = np.array([run.searchsorted(ascending) for run in self._runs], np.int64)[:, positions]
        starts, ends = found.reshape(len(self._runs), len(keys), 2).transpose(2, 0, 1)
        return starts, ends - starts

    def _at(self, positions: Numbers, in_each_run: Numbers) -> Numbers:
        """The postings at these positions, of which so many are in each run."""
        spans = pairwise([0, *in_each_run.cumsum().tolist()])
        parts = [run[positions[start:end]] for run, (start, end) in zip(self._runs, spans, strict=True)]
        return np.concatenate([positions[:0], *parts])


def _counting_from(starts: Numbers, counts: Numbers) -> Numbers:
    """So many consecutive numbers from each start, all in a row."""
    ends = counts.cumsum()
    numbers: Numbers = np.arange(counts.sum()) + (starts + counts - ends).repeat(counts)
    return numbers


def _numbers(postings: Numbers) -> Numbers:
    """The passage's number in each posting."""
    return postings & (1 << _NUMBER_BITS) - 1

"""An inverted index, in sorted arrays."""

from collections.abc import Sequence
from itertools import chain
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
    passage: Numbers  # Its place in the span that was searched.
    is_exact: np.ndarray  # Whether it is that very term.


class Postings:
    """Where terms occur. A posting is one occurrence: an integer whose upper part is the term's key, and
    whose lower part is the passage's number.

    Postings are kept in sorted runs of consecutive passages. So there is no vocabulary to grow, a change
    at either end touches one run, and a term's postings lie together in each.
    """

    def __init__(self) -> None:
        self._runs: list[_Run] = []

    @property
    def size(self) -> int:
        return sum(run.postings.nbytes for run in self._runs)

    def add(self, first: int, keys: Sequence[list[int]]) -> None:
        """Add the keys of consecutive passages, to the last run unless that is full."""
        numbers = np.arange(first, first + len(keys)).repeat(list(map(len, keys)))
        postings = np.fromiter(chain.from_iterable(keys), np.int64, len(numbers)) << _NUMBER_BITS | numbers
        postings.sort()
        if self._runs and len(self._runs[-1].postings) < _RUN_POSTINGS:
            postings = np.concatenate([self._runs.pop().postings, postings])
            postings.sort(kind="stable")  # Merges the two sorted halves in linear time.
        self._runs.append(_Run(first + len(keys) - 1, postings))

    def drop_from(self, number: int) -> None:
        """Forget this passage and all later ones."""
        while self._runs and self._runs[-1].last >= number:
            postings = self._runs.pop().postings
            earlier = postings[_numbers(postings) < number]
            if len(earlier):
                self._runs.append(_Run(number - 1, earlier))

    def drop_before(self, number: int) -> None:
        """Forget the runs that end before this passage. What is left over lies outside any search's span."""
        while self._runs and self._runs[0].last < number:
            del self._runs[0]

    def find(self, keys: Numbers, span: range) -> Found:
        """The occurrences of each key's family. If they are too many, only those of the rarer keys."""
        ranges = self._ranges(keys >> TERM_BITS << TERM_BITS, TERM_BITS)
        if np.diff(ranges).sum() > _ENOUGH:
            ranges = self._ranges(keys, 0)
            totals = np.diff(ranges).sum((0, 2))
            rarest_first = np.argsort(totals, kind="stable")
            found_before = totals[rarest_first].cumsum() - totals[rarest_first]
            ranges[:, rarest_first[found_before > _ENOUGH]] = 0
        parts = [keys[:0]]
        for run, of_run in zip(self._runs, ranges.tolist(), strict=True):
            parts += [run.postings[start:end] for start, end in of_run if start < end]
        postings = np.concatenate(parts)
        sought = np.tile(np.arange(len(keys)), len(ranges)).repeat(np.diff(ranges).ravel())
        places = _numbers(postings) - span.start
        is_within = (places >= 0) & (places < len(span))
        is_exact = postings >> _NUMBER_BITS == keys[sought]
        return Found(sought[is_within], places[is_within], is_exact[is_within])

    def _ranges(self, keys: Numbers, free_bits: int) -> Numbers:
        """For each run and key, the start and end of the postings that differ only in the key's last bits."""
        bounds = keys[:, None] << _NUMBER_BITS | [0, (1 << free_bits + _NUMBER_BITS) - 1]
        ranges = [run.postings.searchsorted(bounds) for run in self._runs]
        return np.array(ranges, np.int64).reshape(len(ranges), len(keys), 2)


def _numbers(postings: Numbers) -> Numbers:
    """The passage's number in each posting."""
    return postings & (1 << _NUMBER_BITS) - 1

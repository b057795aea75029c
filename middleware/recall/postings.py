"""An inverted index, in sorted arrays."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple
from zlib import crc32

import numpy as np

from .scoring import Numbers
from .terms import Term

_RUN_POSTINGS = 32_768


class _Run(NamedTuple):
    """The sorted postings of some consecutive turns."""

    last: int  # No later turn is in it.
    postings: Numbers


class Postings:
    """Where terms occur. A posting is one occurrence: an integer whose upper half is the term's hash, its
    "key", and whose lower half is the turn's number.

    Postings are kept in sorted runs of consecutive turns. So there is no vocabulary to grow, a change
    at either end touches one run, and a term's postings lie together in each.
    """

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._pending = array("q")  # Sorted into a run when it is large or needed.
        self._last = 0

    @property
    def size(self) -> int:
        return 8 * (len(self._pending) + sum(len(run.postings) for run in self._runs))

    def add(self, number: int, keys: Numbers) -> None:
        self._pending.frombytes((keys | number).tobytes())
        self._last = number
        if len(self._pending) >= _RUN_POSTINGS:
            self._settle()

    def drop_from(self, number: int) -> None:
        """Forgets this turn and all later ones."""
        self._settle()
        while self._runs and self._runs[-1].last >= number:
            postings = self._runs.pop().postings
            earlier = postings[_numbers(postings) < number]
            if len(earlier):
                self._runs.append(_Run(number - 1, earlier))

    def drop_before(self, number: int) -> None:
        """Forgets the runs that end before this turn. What is left over lies outside any search's span."""
        while self._runs and self._runs[0].last < number:
            del self._runs[0]

    def count(self, keys: Numbers, span: range) -> Numbers:
        """The occurrences of each key in a span of turns."""
        counts = np.zeros_like(keys)
        for _, ranges in self._ranges(keys, span):
            counts += ranges[:, 1] - ranges[:, 0]
        return counts

    def find(self, keys: Numbers, span: range) -> list[Numbers]:
        """For each key, the place in the span of each occurrence."""
        found: list[list[Numbers]] = [[] for _ in keys]
        for postings, ranges in self._ranges(keys, span):
            for parts, (start, end) in zip(found, ranges.tolist(), strict=True):
                if start < end:
                    parts.append(postings[start:end])
        nowhere = keys[:0]
        return [_numbers(np.concatenate(parts)) - span.start if parts else nowhere for parts in found]

    def _ranges(self, keys: Numbers, span: range) -> list[tuple[Numbers, Numbers]]:
        """Each run that overlaps the span, with the start and end of each key's postings in it."""
        self._settle()
        bounds = keys[:, None] | [span.start, span.stop]
        first = bisect_left(self._runs, span.start, key=lambda run: run.last)
        last = bisect_left(self._runs, span.stop, key=lambda run: run.last)
        return [(postings, postings.searchsorted(bounds)) for _, postings in self._runs[first : last + 1]]

    def _settle(self) -> None:
        """Sorts the pending postings into the last run, or into a new one if that is full."""
        if not self._pending:
            return
        postings = np.sort(self._pending)
        self._pending = array("q")
        if self._runs and len(self._runs[-1].postings) < _RUN_POSTINGS:
            postings = np.concatenate([self._runs.pop().postings, postings])
            postings.sort(kind="stable")  # Merges the two sorted halves in linear time.
        self._runs.append(_Run(self._last, postings))


def keys_of(terms: Iterable[Term]) -> Numbers:
    """Each term's hash, in the upper half of an integer. Unlike `hash`, it is the same on every replica."""
    return np.fromiter(map(crc32, map(str.encode, terms)), np.int64) << 32


def _numbers(postings: Numbers) -> Numbers:
    """The turn's number in each posting."""
    return postings & 0xFFFF_FFFF

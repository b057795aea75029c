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
    last: int  # No later turn is in it.
    postings: Numbers


class Postings:
    """Where terms occur: for each occurrence, one integer of the term's hash and the turn's number.

    They are kept in sorted runs of consecutive turns. So there is no vocabulary to grow, a change at
    either end touches one run, and a term is a range in each.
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
        self._settle()
        while self._runs and self._runs[-1].last >= number:
            postings = self._runs.pop().postings
            if len(earlier := postings[_numbers(postings) < number]):
                self._runs.append(_Run(number - 1, earlier))

    def drop_before(self, number: int) -> None:
        """Drop whole runs only: a search names the turns that it wants."""
        while self._runs and self._runs[0].last < number:
            del self._runs[0]

    def count(self, keys: Numbers, span: range) -> Numbers:
        """The occurrences of each key in a span of turns."""
        return sum(
            (ranges[:, 1] - ranges[:, 0] for _, ranges in self._ranges(keys, span)), np.zeros_like(keys)
        )

    def find(self, keys: Numbers, span: range) -> list[Numbers]:
        """For each key, the place in the span of each occurrence."""
        found = [[keys[:0]] for _ in keys]
        for postings, ranges in self._ranges(keys, span):
            for parts, (start, end) in zip(found, ranges.tolist(), strict=True):
                if start < end:
                    parts.append(postings[start:end])
        return [_numbers(np.concatenate(parts)) - span.start if parts[1:] else parts[0] for parts in found]

    def _ranges(self, keys: Numbers, span: range) -> list[tuple[Numbers, Numbers]]:
        self._settle()
        bounds = keys[:, None] | [span.start, span.stop]
        first, last = (
            bisect_left(self._runs, end, key=lambda run: run.last) for end in (span.start, span.stop)
        )
        return [(postings, postings.searchsorted(bounds)) for _, postings in self._runs[first : last + 1]]

    def _settle(self) -> None:
        if self._pending:
            postings, self._pending = np.sort(self._pending), array("q")
            if self._runs and len(self._runs[-1].postings) < _RUN_POSTINGS:
                postings = np.concatenate([self._runs.pop().postings, postings])
                postings.sort(kind="stable")  # Merges the two sorted halves in linear time.
            self._runs.append(_Run(self._last, postings))


def keys_of(terms: Iterable[Term]) -> Numbers:
    """Hashes in the upper half of a signed integer. Unlike `hash`, they are the same on every replica."""
    return np.fromiter(map(crc32, map(str.encode, terms)), np.int64) << 32


def _numbers(postings: Numbers) -> Numbers:
    return postings & 0xFFFF_FFFF

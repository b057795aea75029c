"""An inverted index, in sorted arrays."""

from collections.abc import Iterable, Sequence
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
    shift: int = 0  # Among joined postings, what to add to its passages' numbers.


class _Ranges(NamedTuple):
    """Where some postings lie. Each field has a row for each run, and a column for each key."""

    starts: Numbers
    counts: Numbers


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
        self._runs: list[_Run] = []

    @classmethod
    def joined(cls, shifted: Iterable[tuple["Postings", int]]) -> "Postings":
        """Several as one, to search and not to change. Each comes with what to add to its numbers."""
        whole = cls()
        whole._runs = [_Run(run.last, run.postings, shift) for each, shift in shifted for run in each._runs]
        return whole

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
        """Forget all passages before this one."""
        while self._runs and self._runs[0].last < number:
            del self._runs[0]
        if self._runs:
            postings = self._runs[0].postings
            self._runs[0] = self._runs[0]._replace(postings=postings[_numbers(postings) >= number])

    def find(self, keys: Numbers, below: int) -> Found:
        """The occurrences of each key's family, in the passages before `below`.

        If they are too many, only those of the rarer keys themselves.
        """
        family, exact = self._ranges(keys)
        starts, counts = family
        if counts.sum() > _ENOUGH:
            starts, counts = exact
            totals = counts.sum(0)
            rarest_first = np.argsort(totals, kind="stable")
            found_before = totals[rarest_first].cumsum() - totals[rarest_first]
            counts[:, rarest_first[found_before > _ENOUGH]] = 0
        in_each_run = counts.sum(1)
        postings = self._at(_counting_from(starts.ravel(), counts.ravel()), in_each_run)
        sought = np.tile(np.arange(len(keys)), len(self._runs)).repeat(counts.ravel())
        passages = _numbers(postings) + np.array([run.shift for run in self._runs], np.int64).repeat(
            in_each_run
        )
        is_within = passages < below
        is_exact = postings >> _NUMBER_BITS == keys[sought]
        return Found(sought[is_within], passages[is_within], is_exact[is_within])

    def _ranges(self, keys: Numbers) -> tuple[_Ranges, _Ranges]:
        """Where the postings of each key's family lie, and those of the key itself."""
        own = keys << _NUMBER_BITS
        family = keys >> TERM_BITS << TERM_BITS << _NUMBER_BITS
        bounds = np.stack(
            [family, own, own | _ones(_NUMBER_BITS), family | _ones(TERM_BITS + _NUMBER_BITS)], 1
        )
        found = np.array([run.postings.searchsorted(bounds) for run in self._runs], np.int64)
        family_start, start, end, family_end = found.reshape(len(self._runs), len(keys), 4).transpose(2, 0, 1)
        return _Ranges(family_start, family_end - family_start), _Ranges(start, end - start)

    def _at(self, positions: Numbers, in_each_run: Numbers) -> Numbers:
        """The postings at these positions, of which so many are in each run."""
        spans = pairwise([0, *in_each_run.cumsum().tolist()])
        parts = [
            run.postings[positions[start:end]] for run, (start, end) in zip(self._runs, spans, strict=True)
        ]
        return np.concatenate([positions[:0], *parts])


def _counting_from(starts: Numbers, counts: Numbers) -> Numbers:
    """So many consecutive numbers from each start, all in a row."""
    ends = counts.cumsum()
    numbers: Numbers = np.arange(counts.sum()) + (starts + counts - ends).repeat(counts)
    return numbers


def _ones(bits: int) -> int:
    return (1 << bits) - 1


def _numbers(postings: Numbers) -> Numbers:
    """The passage's number in each posting."""
    return postings & _ones(_NUMBER_BITS)

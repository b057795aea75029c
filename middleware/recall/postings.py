"""An inverted index, in sorted arrays."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from .scoring import Numbers
from .terms import FAMILY_BITS, TERM_BITS

_NUMBER_BITS = 63 - FAMILY_BITS - TERM_BITS
_RUN_POSTINGS = 65_536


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
        families = keys >> TERM_BITS << TERM_BITS + _NUMBER_BITS
        bounds = families[:, None] | [0, (1 << TERM_BITS + _NUMBER_BITS) - 1]
        parts, owners = [keys[:0]], [0]
        for _, run in self._runs:
            for position, (start, end) in enumerate(run.searchsorted(bounds).tolist()):
                if start < end:
                    parts.append(run[start:end])
                    owners.append(position)
        postings = np.concatenate(parts)
        sought = np.repeat(owners, list(map(len, parts)))
        places = _numbers(postings) - span.start
        is_within = (places >= 0) & (places < len(span))
        is_exact = postings >> _NUMBER_BITS == keys[sought]
        return Found(sought[is_within], places[is_within], is_exact[is_within])


def _numbers(postings: Numbers) -> Numbers:
    """The passage's number in each posting."""
    return postings & (1 << _NUMBER_BITS) - 1

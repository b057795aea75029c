"""Arithmetic on the scores of consecutive turns or phrases."""

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.floating]
Numbers = NDArray[np.int64]

_REACH = 3  # How many neighbours on each side share in a match.
_DECAY = 0.6  # The part of a score that is left after each step.


def rarity_of(occurrences: Numbers, total: int) -> Scores:
    """The inverse document frequency of terms that occur so often in `total` turns."""
    return np.log((total + 1) / (occurrences + 0.5))


def best_of(scores: Scores, most: int) -> Numbers:
    """The places of the highest positive scores, best first. The later of two equals is the better."""
    places = np.flatnonzero(scores > 0)
    if len(places) > most:  # Spare sorting the rest.
        lowest_wanted = np.partition(scores[places], -most)[-most]
        places = places[scores[places] >= lowest_wanted]
    best_first = np.argsort(scores[places], kind="stable")[::-1]
    return places[best_first[:most]]


def spread(scores: Scores) -> Scores:
    """The scores, each raised to a faded copy of a neighbour's where that is higher.

    A score fades one step more towards earlier places, since an answer comes after its question.
    """
    raised = scores.copy()
    for distance in range(1, _REACH + 1):
        faded = scores * _DECAY**distance
        later, earlier = raised[..., distance:], raised[..., :-distance]
        np.maximum(later, faded[..., :-distance], out=later)
        np.maximum(earlier, faded[..., distance:] * _DECAY, out=earlier)
    return raised

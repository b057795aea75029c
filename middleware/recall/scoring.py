"""Arithmetic on the scores of consecutive turns or phrases."""

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.floating]
Numbers = NDArray[np.int64]

_REACH, _DECAY = 3, 0.6  # How many places a match carries, and what each step leaves of it.


def rarity_of(occurrences: Numbers, total: int) -> Scores:
    return np.log((total + 1) / (occurrences + 0.5))


def best_of(scores: Scores, most: int) -> Numbers:
    """The places of the highest positive scores, best first. The later of two equals is the better."""
    places = np.flatnonzero(scores > 0)
    if len(places) > most:  # Spare sorting the rest.
        places = places[scores[places] >= np.partition(scores[places], -most)[-most]]
    return places[np.argsort(scores[places], kind="stable")[::-1][:most]]


def spread(scores: Scores) -> Scores:
    """Each score, or its part of a neighbour's if that is more. Less goes back, since answers come after."""
    spread = scores.copy()
    for distance in range(1, _REACH + 1):
        lent = scores * _DECAY**distance
        np.maximum(spread[..., distance:], lent[..., :-distance], out=spread[..., distance:])
        np.maximum(spread[..., :-distance], lent[..., distance:] * _DECAY, out=spread[..., :-distance])
    return spread

"""Arithmetic on the scores of consecutive messages or passages. They lie along an array's last axis."""

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.floating]
Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_REACH = 3  # How many neighbours on each side share in a match.
_DECAY = 0.6  # The part of a score that is left after each step.


def best_of(scores: Scores, most: int) -> Numbers:
    """The places of the highest scores, best first. The later of two equals is the better."""
    places = np.arange(len(scores))
    if len(places) > most:  # Spare sorting the rest.
        places = np.flatnonzero(scores >= np.partition(scores, -most)[-most])
    best_first = np.argsort(scores[places], kind="stable")[::-1]
    return places[best_first[:most]]


def relative(scores: Scores) -> Scores:
    """The scores as parts of the highest."""
    return scores / (float(scores.max()) or 1)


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


def summed_around(scores: Scores, reach: int) -> Scores:
    """At each place, the sum of the scores up to `reach` places away."""
    width = 2 * reach + 1
    padded = np.zeros((*scores.shape[:-1], scores.shape[-1] + width), scores.dtype)
    padded[..., reach + 1 : -reach] = scores
    totals = padded.cumsum(-1)
    sums: Scores = totals[..., width:] - totals[..., :-width]
    return sums


def of_previous(scores: Scores) -> Scores:
    return np.concatenate([[0], scores[:-1]])


def of_next(scores: Scores) -> Scores:
    return np.concatenate([scores[1:], [0]])

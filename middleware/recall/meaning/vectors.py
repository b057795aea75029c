"""Embeddings in a compact form, and how close they are to one another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..scoring import Scores

Vectors = NDArray[np.int8]  # One in each row.

_ROWS_AT_ONCE = 256  # Widened to floats at a time, so that they stay in the CPU's cache.
_LEAST_SPREAD = 0.001  # Of cosines. Below it, they differ only by rounding.


def compact(embeddings: Sequence[Sequence[float]]) -> Vectors:
    """A byte for each number. Only a vector's direction is kept."""
    wide = np.array(embeddings, np.float64)
    largest = abs(wide).max(axis=1, keepdims=True)
    vectors: Vectors = np.rint(wide / np.where(largest, largest, 1) * 127).astype(np.int8)
    return vectors


def cosines(vectors: Vectors, other: Vectors) -> Scores:
    """Between each row and one other vector. A vector of zeros is at 0 from any."""
    direction = other.astype(np.float32) / max(1, float(np.linalg.norm(other)))
    parts = []
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        rows = vectors[start : start + _ROWS_AT_ONCE].astype(np.float32)
        lengths = np.sqrt(np.vecdot(rows, rows))
        # Unlike `@`, vecdot starts no threads.
        parts.append(np.vecdot(rows, direction) / lengths.clip(min=1))
    return np.concatenate(parts)


def standardised(cosines: Scores) -> Scores:
    """In standard deviations from their mean. Each model has a scale of its own, and this removes it."""
    scores: Scores = (cosines - cosines.mean()) / max(_LEAST_SPREAD, float(cosines.std()))
    return scores

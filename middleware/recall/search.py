"""One search of an index.

1. `matching` finds the question's words.
2. `ranking` scores the messages around the best matches. An answer seldom repeats its question's words.
3. `corrections` finds what may have overtaken the best of them.
4. `packing` takes as many as fit.
"""

from collections.abc import Collection

import numpy as np

from ..history.records import Quote
from .corrections import corrections_of
from .index import Index
from .matching import Matches
from .packing import Packer
from .question import Question
from .ranking import Candidates, candidates_for
from .scoring import Scores

_CHECKED_FOR_CORRECTIONS = 3  # How many of the best messages.


class Search:
    """A search of the turns before `below`, less those in `exclude`. The index must not change meanwhile."""

    def __init__(self, index: Index, question: Question, below: int, exclude: Collection[int] = ()) -> None:
        self._index = index
        self._columns = columns = index.columns.part(slice(index.place_of(below)))
        self._question = question
        self._allowed = ~np.isin(columns.turn, [turn for turn in exclude if turn < below])
        self._matches = Matches(question.sought, index.postings, columns, self._allowed)

    def candidates(self, closeness: Scores | None = None) -> Candidates:
        return candidates_for(self._question, self._matches, self._columns, self._allowed, closeness)

    def pack(self, candidates: Candidates, scores: Scores, budget: int) -> list[Quote]:
        """The best that can be quoted in `budget` tokens, in the order in which it was said."""
        if len(scores) == 0:
            return []
        packer = Packer(self._index, self._columns, self._matches.of_passages, budget)
        for rank, place in enumerate(packer.in_order_of_merit(candidates, scores)):
            if packer.is_full:
                break
            is_taken = packer.take(place)
            if rank == 0 and not is_taken:  # Its neighbours would be of no use without it.
                break
            if rank < _CHECKED_FOR_CORRECTIONS:
                for later in corrections_of(place, self._index, self._columns, self._allowed):
                    packer.take(later)
        return packer.quotes()

"""One search of a corpus.

1. `matching` finds the question's words.
2. `ranking` scores the messages around the best matches. An answer seldom repeats its question's words.
3. `corrections` finds what may have overtaken the best of them.
4. `packing` takes as many as fit.
"""

from collections.abc import Collection, Container

import numpy as np

from ..history.records import Quote
from .corpus import Corpus
from .corrections import corrections_of
from .matching import Matches
from .packing import Packer
from .question import Question
from .ranking import Candidates, candidates_for
from .scoring import Scores

_CHECKED_FOR_CORRECTIONS = 3  # How many of the best messages.


class Search:
    """A search of a corpus that is not empty.

    The prompt already has the open conversation's turns in `exclude`, and the texts in `present`. A client
    that branches a chat sends those from another conversation.
    """

    def __init__(
        self, corpus: Corpus, question: Question, exclude: Collection[int] = (), present: Container[str] = ()
    ) -> None:
        self._corpus = corpus
        self._question = question
        self._present = present
        self._allowed = corpus.allowed(list(exclude))
        self._matches = Matches(question.sought, corpus.finder(), corpus.columns, self._allowed)

    def candidates(self, closeness: Scores | None = None) -> Candidates:
        return candidates_for(self._question, self._matches, self._corpus, self._allowed, closeness)

    def pack(self, candidates: Candidates, scores: Scores, budget: int) -> list[Quote]:
        """The best that can be quoted in `budget` tokens, in the order in which it was said."""
        if len(scores) == 0:
            return []
        packer = Packer(self._corpus, self._matches.of_passages, budget)
        correcting = np.flatnonzero(np.logical_and(self._allowed, self._corpus.columns.corrects))
        for rank, place in enumerate(filter(self._is_news, packer.in_order_of_merit(candidates, scores))):
            if packer.is_full:
                break
            is_taken = packer.take(place)
            if rank == 0 and not is_taken:  # Its neighbours would be of no use without it.
                break
            if rank < _CHECKED_FOR_CORRECTIONS:
                for later in filter(self._is_news, corrections_of(place, self._corpus, correcting)):
                    packer.take(later)
        return packer.quotes()

    def _is_news(self, place: int) -> bool:
        return place >= self._corpus.own.start or self._corpus.said(place).text not in self._present

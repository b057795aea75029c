"""Where a question's words occur, scored by BM25."""

from typing import NamedTuple

import numpy as np

from .index import Columns
from .postings import Finder
from .scoring import Mask, Numbers, Scores
from .terms import Sought

K1, _B = 1.2, 0.75  # BM25's customary constants.
_TEXT_BITS = 20  # A corpus has under a million passages, and a question under 2,048 words.


class _Counts(NamedTuple):
    """How often each word occurs in each text. Each field has a value for each pair that occurs at all."""

    word: Numbers
    text: Numbers
    times: Numbers

    @classmethod
    def of(cls, word: Numbers, text: Numbers) -> "_Counts":
        # Narrow numbers sort in half the time.
        narrow, times = np.unique((word << _TEXT_BITS | text).astype(np.int32), return_counts=True)
        pairs = narrow.astype(np.int64)
        return cls(pairs >> _TEXT_BITS, pairs & (1 << _TEXT_BITS) - 1, times)

    def rarity(self, words: int, texts: int) -> Scores:
        """Each word's inverse document frequency."""
        return np.log((texts + 1) / (np.bincount(self.word, minlength=words) + 0.5))


class Matches:
    """The matches in the `allowed` messages.

    A message is scored on the very words. A passage is scored on their families, so that it also gains from
    "painter" when "painting" is sought.
    """

    def __init__(self, sought: list[Sought], finder: Finder, columns: Columns, allowed: Mask) -> None:
        keys = np.array([key for word in sought for key in word.keys], np.int64)
        word_of_key = np.arange(len(sought)).repeat([len(word.keys) for word in sought])
        place_of_passage = np.arange(len(allowed)).repeat(columns.passages)
        found = finder.find(keys, below=len(place_of_passage))
        word, place = word_of_key[found.sought], place_of_passage[found.passage]
        is_allowed = allowed[place]
        is_exact = is_allowed & found.is_exact
        weights = np.array([word.weight for word in sought])

        exact = self._exact = _Counts.of(word[is_exact], place[is_exact])
        self.worth = weights * exact.rarity(len(sought), len(allowed))  # Of each word.
        self._mean_tokens = int(columns.tokens.sum()) / len(allowed)
        gains = (
            self.worth[exact.word] * exact.times / (exact.times + self.damping(columns.tokens[exact.text]))
        )
        self.of_messages = _totals(exact.text, gains, len(allowed))

        related = _Counts.of(word[is_allowed], found.passage[is_allowed])
        worth = weights * related.rarity(len(sought), len(place_of_passage))
        gains = worth[related.word] * related.times / (related.times + K1)
        self.of_passages = _totals(related.text, gains, len(place_of_passage))
        self.of_best_passages = np.zeros(len(allowed))  # For each message.
        np.maximum.at(self.of_best_passages, place_of_passage[related.text], self.of_passages[related.text])

    def damping(self, tokens: Numbers) -> Scores:
        """For messages of these lengths, how often a word must occur to earn half its worth."""
        return K1 * (1 - _B) + K1 * _B / self._mean_tokens * tokens

    def counts_at(self, places: Numbers) -> Scores:
        """How often each word occurs in these messages: a row for each word, and a column for each place."""
        column_of = np.full(len(self.of_messages), -1, np.int32)
        column_of[places] = np.arange(len(places))
        counts = np.zeros((len(self.worth), len(places) + 1), np.float32)  # The last takes all other places.
        counts[self._exact.word, column_of[self._exact.text]] = self._exact.times
        return counts[:, :-1]


def _totals(texts: Numbers, gains: Scores, length: int) -> Scores:
    """For each text, the sum of its gains."""
    return np.bincount(texts, gains, length).astype(float, copy=False)

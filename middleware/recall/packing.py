"""Fills the budget with the messages that promise most for their size.

A short message is quoted whole or not at all, and so is a user's of up to a third of the budget. Any other
is cut down to its best passages, and the likelier it is, the more of them it keeps.
"""

from bisect import bisect

import numpy as np

from ..history.records import Quote
from .corpus import Corpus
from .quotation import FRAME_TOKENS, MESSAGE_OVERHEAD, Heading, heading_of, heading_tokens, tokens_to_quote
from .ranking import Candidates, Weight
from .scoring import Scores, best_of, spread
from .utterances import PASSAGE_TOKENS, Spans, Utterance

_SHORT = 160  # Tokens.
_ROOM_FOR_A_CHANCE = 5  # A long message with one chance in ten may take half of the room.
_LARGEST_PART = 2 / 3  # Of the room, for one message.
# Added to the score of a message that will be cut down. It is chosen by hand: with more, recall finds more
# in long replies, and less of what users said.
_EXCERPT_BONUS = Weight(1, 0.25)
# The best passages of all come early, however unlikely their long messages: how many, and how near the best.
_OUTSTANDING, _NEAR_THE_BEST = 2, 0.7
_MOST_MISSES = 30  # Messages that do not fit, after which no more are tried.
_SMALLEST = 8  # Tokens that hardly any message comes below.


class Packer:
    """One quotation in the making. `passage_scores` are those of all the passages in the corpus."""

    def __init__(self, corpus: Corpus, passage_scores: Scores, budget: int) -> None:
        self._corpus = corpus
        self._columns = corpus.columns
        self._passage_scores = passage_scores
        self._room = self._left = budget - MESSAGE_OVERHEAD - FRAME_TOKENS
        self._users_share = max(_SHORT, budget // 3)
        self._chances: dict[int, float] = {}
        self._taken: dict[int, Spans] = {}
        self._order: list[tuple[int, int]] = []  # `Corpus.when` of those, as they will be quoted.
        self._headings: list[Heading] = []  # Of each of those.
        self._misses = 0

    @property
    def is_full(self) -> bool:
        return self._left < _SMALLEST or self._misses >= _MOST_MISSES

    def in_order_of_merit(self, candidates: Candidates, scores: Scores) -> list[int]:
        """The places worth trying: the likeliest, outstanding passages, then by their odds for each token."""
        places, best_passage = candidates.places, candidates.features["best_passage"]
        tokens = self._columns.tokens[places]
        is_cut = tokens > np.where(self._columns.is_user[places], self._users_share, _SHORT)
        costs = np.where(is_cut, PASSAGE_TOKENS, tokens) + _SMALLEST
        merits = scores - np.log(costs) + np.where(is_cut, candidates.value_of(_EXCERPT_BONUS), 0)
        for each in best_of(best_passage, _OUTSTANDING)[::-1]:
            if is_cut[each] and best_passage[each] > _NEAR_THE_BEST:
                merits[each] = merits.max() + 1
        merits[best_of(scores, 1)] = np.inf
        best = best_of(merits, max(1, self._room // _SMALLEST))
        odds = np.exp(scores - scores.max())
        self._chances = dict(zip(places[best].tolist(), (odds[best] / odds.sum()).tolist(), strict=True))
        return list(self._chances)

    def take(self, place: int) -> bool:
        """Add a message, if there is room for it."""
        if place in self._taken:
            return False
        said, heading = self._corpus.said(place), heading_of(self._corpus, place)
        when = self._corpus.when(place)
        position = bisect(self._order, when)
        room = self._left - self._headings_added(position, heading) * heading_tokens(self._corpus.has_others)
        spans = self._spans_within(place, said, room)
        if not spans:
            self._misses += 1
            return False
        self._left = room - tokens_to_quote(said, spans)
        self._taken[place] = spans
        self._order.insert(position, when)
        self._headings.insert(position, heading)
        return True

    def quotes(self) -> list[Quote]:
        return [self._corpus.quote(place, *span) for _, place in self._order for span in self._taken[place]]

    def _headings_added(self, position: int, heading: Heading) -> int:
        """One is written wherever it changes, so a message that parts two under the same heading adds two."""
        neighbours = self._headings[max(0, position - 1) : position + 1]
        if heading in neighbours:
            return 0
        return 2 if len(neighbours) == 2 and neighbours[0] == neighbours[1] else 1

    def _spans_within(self, place: int, said: Utterance, room: int) -> Spans:
        earned = self._room * min(_LARGEST_PART, _ROOM_FOR_A_CHANCE * self._chances.get(place, 0))
        if said.tokens <= max(earned, self._users_share if said.role == "user" else _SHORT):
            is_worth_counting = said.tokens * 3 // 4 <= room
            if is_worth_counting and tokens_to_quote(said, said.whole) <= room:
                return said.whole
            if self._taken and earned < PASSAGE_TOKENS:
                return ()
        if self._taken and room < PASSAGE_TOKENS:
            return ()
        passages = self._best_passages(place, max(1, int(min(earned, room) / PASSAGE_TOKENS)))
        while passages and tokens_to_quote(said, said.spans_of(passages)) > room:
            del passages[len(passages) * 3 // 4 :]
        return said.spans_of(passages)

    def _best_passages(self, place: int, wanted: int) -> list[int]:
        """Those that match best, then those around them, then the rest from the start on."""
        first = self._corpus.passages_before[place]
        scores = self._passage_scores[first : first + self._columns.passages[place]]
        if wanted > 1:
            scores = spread(scores)
        best_first: list[int] = np.argsort(-scores, kind="stable")[:wanted].tolist()
        return best_first

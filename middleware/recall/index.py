"""A search index over one conversation's turns.

Turns are ranked by BM25. Each word of the question also counts for the turns beside its match, because
an answer seldom repeats the words of what it answers. The words that mark the best turns then lift
other turns on the same subject (pseudo-relevance feedback).
"""

import sys
from array import array
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..history.records import Turn
from ..messages.tokens import count
from .postings import Postings, keys_of
from .quotation import (
    CLOSING,
    DATE_TOKENS,
    FRAME_TOKENS,
    MESSAGE_OVERHEAD,
    OPENING,
    excerpt,
    render,
    share_of,
    sought_by,
)
from .scoring import Numbers, Scores, best_of, rarity_of, spread
from .terms import Sought, terms_of

MAX_TOKENS = 4_000_000

_TURN_KEYS = 64
_BATCH_CELLS = 32_768  # Words times turns that are scored at once: few calls, yet within the CPU's cache.

_K1, _B = 1.2, 0.75  # BM25's customary constants.
_THRIFT = 0.3  # At 0 turns are taken by score, at 1 by score per token.
_THRIFT_RANGE = 40, 160  # Tokens. Narrow enough that thrift alone puts no neighbour above its lender.
_FEEDBACK_TURNS, _FEEDBACK_WORDS = 5, 10
_FEEDBACK_SPAN = 1000  # Turns either side of the best one that suffice to tell which words are rare.
_FEEDBACK = 0.2  # The most that feedback adds, as a part of the best score.


class _Held(NamedTuple):
    seq: int
    day: int  # Counts changes of date, which a skewed clock can also turn back.
    date: str  # This and `text` are whole lines, so that their token counts add up.
    text: str
    tokens: int
    languages: list[str]
    keys: Numbers  # Its first terms, for feedback.

    @property
    def weight(self) -> int:
        """Its part of MAX_TOKENS, with floors so that neither padding nor tiny turns escape the bound."""
        return max(self.tokens, len(self.text) // 8, 64)

    @property
    def size(self) -> int:
        return sys.getsizeof(self.text) + sys.getsizeof(self.keys) + 300


class Index:
    """Consecutive turns of a conversation. For one thread at a time."""

    def __init__(self) -> None:
        self._first = 0
        self._turns: list[_Held] = []
        self._tokens = array("i")  # Of each turn, in a form that numpy reads at once.
        self._postings = Postings()
        self._languages: set[str] = set()
        self._weight = self._size = 0

    @property
    def size(self) -> int:
        """Roughly the bytes held."""
        return self._size + self._postings.size

    def holds(self, turn: Turn) -> bool:
        held = self._get(turn.number)
        return held is not None and held.seq == turn.seq

    def update(self, turns: Sequence[Turn]) -> None:
        """Index consecutive turns, in place of all that is held from the first of them on."""
        if not turns:
            return
        kept = turns[0].number - self._first
        if not 0 < kept <= len(self._turns):
            kept, self._first, self._postings = 0, turns[0].number, Postings()
        self._forget(slice(kept, None))
        self._postings.drop_from(turns[0].number)
        for turn in turns:
            self._append(turn)
            while self._weight > MAX_TOKENS:
                self._forget(slice(1))
                self._first += 1
                self._postings.drop_before(self._first)

    def search(self, question: str, below: int, budget: int, exclude: Collection[int] = ()) -> list[int]:
        """The turns before `below` that bear on the question, ascending, and that `budget` can quote."""
        tokens = np.array(self._tokens[: max(0, below - self._first)])
        sought = sought_by(question, self._languages)
        if not (sought and len(tokens)):
            return []
        room = budget - MESSAGE_OVERHEAD - FRAME_TOKENS
        costs = np.minimum(tokens, share_of(budget))
        barred = costs + DATE_TOKENS > room
        barred[[place for number in exclude if 0 <= (place := number - self._first) < len(tokens)]] = True
        merits = self._score(sought, tokens, barred) / costs.clip(*_THRIFT_RANGE) ** _THRIFT
        return sorted(self._pack(merits, costs, room))

    def quote(self, numbers: Sequence[int], question: str = "", budget: int = 0) -> tuple[str, int]:
        """The message that carries these turns, and its tokens.

        A long turn is cut down. Given the search's question and budget, it keeps the passages that match,
        in up to a third of the budget; without them, only the start of its messages.
        """
        parts, date, share = [(OPENING, FRAME_TOKENS)], "", share_of(budget)
        for held in filter(None, map(self._get, sorted(set(numbers)))):
            if held.date != date:
                parts.append((date := held.date, DATE_TOKENS))
            fits = held.tokens <= share
            parts.append(
                (held.text, held.tokens) if fits else excerpt(held.text, held.languages, question, share)
            )
        texts, tokens = zip(*parts, strict=True)
        return "".join(texts) + CLOSING, sum(tokens)

    def _get(self, number: int) -> _Held | None:
        place = number - self._first
        return self._turns[place] if 0 <= place < len(self._turns) else None

    def _append(self, turn: Turn) -> None:
        text, said = render(turn)
        terms, languages = terms_of(said)
        date = f"{datetime.fromtimestamp(turn.at, UTC).date()}\n"
        day = self._turns[-1].day + (self._turns[-1].date != date) if self._turns else 0
        keys = keys_of(terms)
        held = _Held(turn.seq, day, date, text, max(1, count(text)), languages, keys[:_TURN_KEYS].copy())
        self._turns.append(held)
        self._tokens.append(held.tokens)
        self._postings.add(turn.number, keys)
        self._languages.update(languages)
        self._weight += held.weight
        self._size += held.size

    def _forget(self, places: slice) -> None:
        for held in self._turns[places]:
            self._weight -= held.weight
            self._size -= held.size
        del self._turns[places], self._tokens[places]

    def _score(self, sought: list[Sought], tokens: Numbers, barred: NDArray[np.bool_]) -> Scores:
        """BM25, spread word by word. A barred turn neither scores nor lends to its neighbours."""
        total, batch = len(tokens), max(1, _BATCH_CELLS // len(tokens))
        span = range(self._first, self._first + total)
        terms = [term for word in sought for term in word.terms]
        found = dict(zip(terms, self._postings.find(keys_of(terms), span), strict=True))
        damping = (_K1 * (1 - _B + _B / tokens.mean() * tokens)).astype(np.float32)
        scores = np.zeros(total)
        for words in (sought[start : start + batch] for start in range(0, len(sought), batch)):
            frequency = np.zeros((len(words), total), np.float32)
            for row, word in zip(frequency, words, strict=True):
                for places in filter(len, map(found.__getitem__, word.terms)):
                    np.maximum(row, np.bincount(places, minlength=total).astype(np.float32), out=row)
            frequency *= ~barred
            weights = rarity_of((frequency > 0).sum(1), total) * [word.weight for word in words]
            scores += (spread(frequency / (frequency + damping)) * weights[:, None]).sum(0)
        scores[barred] = 0
        if scores.any() and (echo := spread(self._echo(scores, span) * ~barred / (1 + damping))).any():
            # Feedback only reorders what the question found, so it cannot drift to another subject.
            scores += (scores > 0) * echo * (_FEEDBACK * scores.max() / echo.max())
        return scores

    def _echo(self, scores: Scores, span: range) -> Scores:
        """How much each turn has of the terms that set the best turns apart and also occur elsewhere."""
        best = best_of(scores, _FEEDBACK_TURNS)
        held = [self._turns[place].keys for place in best]
        keys, which = np.unique(np.concatenate(held), return_inverse=True)
        support = np.bincount(which, scores[best].repeat([len(each) for each in held]))
        sample = span[max(0, best[0] - _FEEDBACK_SPAN) : best[0] + _FEEDBACK_SPAN]
        occurrences = self._postings.count(keys, sample)
        rarity = rarity_of(occurrences, len(sample))
        chosen = best_of(support * rarity * (occurrences > np.bincount(which)), _FEEDBACK_WORDS)
        echo = np.zeros(len(span))
        for weight, places in zip(rarity[chosen], self._postings.find(keys[chosen], span), strict=True):
            echo[places] += weight
        return echo

    def _pack(self, merits: Scores, costs: Numbers, room: int) -> list[int]:
        """The numbers of the best turns that fit, best first."""
        places = best_of(merits, max(1, room // 8))  # Hardly more can fit.
        chosen, days = [], set()
        for place, tokens in zip(places.tolist(), costs[places].tolist(), strict=True):
            day = self._turns[place].day
            if (cost := tokens if day in days else tokens + DATE_TOKENS) <= room:
                room -= cost
                days.add(day)
                chosen.append(self._first + place)
        return chosen

"""A search index over one conversation's turns.

A search has four steps.

1. Each turn is scored against the question's words by BM25.
2. A word's score spreads to the turns beside its match, fading with distance, because an answer seldom
   repeats the words of what it answers.
3. Rare words of the best turns raise other turns that have them too (pseudo-relevance feedback).
4. Scores are discounted by length, and the best turns are taken until the budget is full.

A turn's "number" counts from the start of the conversation. Its "place" counts from the oldest turn that
the index still holds.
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

_FEEDBACK_KEYS = 64  # How many of a turn's first terms are kept for feedback.
_BATCH_CELLS = 32_768  # Words times turns that are scored at once: few calls, yet within the CPU's cache.

_K1, _B = 1.2, 0.75  # BM25's customary constants.
_LENGTH_DISCOUNT = 0.3  # At 0 turns are taken by score, at 1 by score per token.
# Lengths are clamped to this range of tokens. It is narrow enough that a short turn that is only beside a
# match never outranks the long turn that matched.
_DISCOUNTED_LENGTHS = 40, 160
_FEEDBACK_TURNS, _FEEDBACK_WORDS = 5, 10
_FEEDBACK_SPAN = 1000  # Turns either side of the best one that suffice to tell which words are rare.
_FEEDBACK_SHARE = 0.2  # The most that feedback adds, as a part of the best score.


class _IndexedTurn(NamedTuple):
    """What the index keeps of a turn."""

    seq: int
    day: int  # Goes up at each change of date, even one that a skewed clock makes backwards.
    date: str  # This and `text` are whole lines, so that their token counts add up.
    text: str
    tokens: int
    languages: list[str]
    keys: Numbers  # The hashes of its first terms, for feedback.

    @property
    def weight(self) -> int:
        """What it counts towards MAX_TOKENS. The floors keep padding and tiny turns within the bound."""
        return max(self.tokens, len(self.text) // 8, 64)

    @property
    def size(self) -> int:
        """Roughly its bytes in memory."""
        return sys.getsizeof(self.text) + sys.getsizeof(self.keys) + 300


class Index:
    """A searchable run of a conversation's consecutive turns. For one thread at a time."""

    def __init__(self) -> None:
        self._first = 0
        self._turns: list[_IndexedTurn] = []
        self._tokens = array("i")  # Of each turn, in a form that numpy reads at once.
        self._postings = Postings()
        self._languages: set[str] = set()
        self._weight = self._size = 0

    @property
    def size(self) -> int:
        """Roughly the bytes held."""
        return self._size + self._postings.size

    def holds(self, turn: Turn) -> bool:
        """Whether this very turn is indexed, and not another that once had its number."""
        held = self._get(turn.number)
        return held is not None and held.seq == turn.seq

    def update(self, turns: Sequence[Turn]) -> None:
        """Index consecutive turns, in place of all that is held from the first of them on."""
        if not turns:
            return
        kept = turns[0].number - self._first
        continues_what_is_held = 0 < kept <= len(self._turns)
        if not continues_what_is_held:
            kept = 0
            self._first = turns[0].number
            self._postings = Postings()
        self._forget(slice(kept, None))
        self._postings.drop_from(turns[0].number)
        for turn in turns:
            self._append(turn)
            while self._weight > MAX_TOKENS:
                self._forget(slice(1))
                self._first += 1
                self._postings.drop_before(self._first)

    def search(self, question: str, below: int, budget: int, exclude: Collection[int] = ()) -> list[int]:
        """The numbers, ascending, of the best turns before `below` that can be quoted in `budget` tokens."""
        tokens = np.array(self._tokens[: max(0, below - self._first)])
        sought = sought_by(question, self._languages)
        if not sought or len(tokens) == 0:
            return []
        room = budget - MESSAGE_OVERHEAD - FRAME_TOKENS
        costs = np.minimum(tokens, share_of(budget))
        barred = costs + DATE_TOKENS > room
        excluded = [number - self._first for number in exclude]
        barred[[place for place in excluded if 0 <= place < len(tokens)]] = True
        discounts = costs.clip(*_DISCOUNTED_LENGTHS) ** _LENGTH_DISCOUNT
        merits = self._score(sought, tokens, barred) / discounts
        return sorted(self._pack(merits, costs, room))

    def quote(self, numbers: Sequence[int], question: str = "", budget: int = 0) -> tuple[str, int]:
        """The message that carries these turns, and its tokens.

        A long turn is cut down. Given the search's question and budget, it keeps the passages that match,
        in up to a third of the budget; without them, only the start of its messages.
        """
        share = share_of(budget)
        texts, total = [OPENING], FRAME_TOKENS
        date = ""
        for number in sorted(set(numbers)):
            held = self._get(number)
            if held is None:
                continue
            if held.date != date:
                date = held.date
                texts.append(date)
                total += DATE_TOKENS
            text, tokens = held.text, held.tokens
            if tokens > share:
                text, tokens = excerpt(text, held.languages, question, share)
            texts.append(text)
            total += tokens
        return "".join(texts) + CLOSING, total

    def _get(self, number: int) -> _IndexedTurn | None:
        place = number - self._first
        return self._turns[place] if 0 <= place < len(self._turns) else None

    def _append(self, turn: Turn) -> None:
        text, said = render(turn)
        terms, languages = terms_of(said)
        date = f"{datetime.fromtimestamp(turn.at, UTC).date()}\n"
        day = self._day_of(date)
        keys = keys_of(terms)
        first_keys = keys[:_FEEDBACK_KEYS].copy()
        held = _IndexedTurn(turn.seq, day, date, text, max(1, count(text)), languages, first_keys)
        self._turns.append(held)
        self._tokens.append(held.tokens)
        self._postings.add(turn.number, keys)
        self._languages.update(languages)
        self._weight += held.weight
        self._size += held.size

    def _day_of(self, date: str) -> int:
        """The `day` of a turn with this date that comes next."""
        if not self._turns:
            return 0
        last = self._turns[-1]
        return last.day if last.date == date else last.day + 1

    def _forget(self, places: slice) -> None:
        for held in self._turns[places]:
            self._weight -= held.weight
            self._size -= held.size
        del self._turns[places], self._tokens[places]

    def _score(self, sought: list[Sought], tokens: Numbers, barred: NDArray[np.bool_]) -> Scores:
        """Each turn's score. A barred turn scores nothing, and its matches do not spread."""
        total = len(tokens)
        batch = max(1, _BATCH_CELLS // total)
        span = range(self._first, self._first + total)
        terms = [term for word in sought for term in word.terms]
        found = dict(zip(terms, self._postings.find(keys_of(terms), span), strict=True))
        damping = (_K1 * (1 - _B + _B / tokens.mean() * tokens)).astype(np.float32)
        allowed = ~barred  # A mask: multiplying by it is quicker than indexing.
        scores = np.zeros(total)
        for start in range(0, len(sought), batch):
            words = sought[start : start + batch]
            frequency = np.zeros((len(words), total), np.float32)
            for row, word in zip(frequency, words, strict=True):
                for term in word.terms:
                    if len(found[term]):
                        counts = np.bincount(found[term], minlength=total).astype(np.float32)
                        np.maximum(row, counts, out=row)
            frequency *= allowed
            weights = rarity_of((frequency > 0).sum(1), total) * [word.weight for word in words]
            scores += (spread(frequency / (frequency + damping)) * weights[:, None]).sum(0)
        scores[barred] = 0
        if not scores.any():
            return scores
        feedback = spread(self._echo(scores, span) * allowed / (1 + damping))
        if feedback.any():
            scale = _FEEDBACK_SHARE * scores.max() / feedback.max()
            # Feedback only reorders what the question found, so it cannot drift to another subject.
            scores += np.where(scores > 0, feedback, 0) * scale
        return scores

    def _echo(self, scores: Scores, span: range) -> Scores:
        """Each turn's feedback score: the summed rarity of the best turns' telling terms that it has."""
        best = best_of(scores, _FEEDBACK_TURNS)
        keys_by_turn = [self._turns[place].keys for place in best]
        keys, key_indexes = np.unique(np.concatenate(keys_by_turn), return_inverse=True)
        # A term's support is the sum of the scores of the best turns that have it.
        turn_scores = scores[best].repeat([len(each) for each in keys_by_turn])
        support = np.bincount(key_indexes, turn_scores)
        sample = span[max(0, best[0] - _FEEDBACK_SPAN) : best[0] + _FEEDBACK_SPAN]
        occurrences = self._postings.count(keys, sample)
        rarity = rarity_of(occurrences, len(sample))
        occurs_elsewhere = occurrences > np.bincount(key_indexes)
        chosen = best_of(np.where(occurs_elsewhere, support * rarity, 0), _FEEDBACK_WORDS)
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
            cost = tokens if day in days else tokens + DATE_TOKENS
            if cost <= room:
                room -= cost
                days.add(day)
                chosen.append(self._first + place)
        return chosen

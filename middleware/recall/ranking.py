"""How likely each message is to hold what a question needs.

A message's score is a weighted sum of a few features, and is the log of its odds. Only the messages around
the best matches are scored, so a long conversation costs little more than a short one.

`python -m bench.recall_fit` fits the weights, and must be run again after any change to a feature.
"""

from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .corpus import Corpus
from .index import Columns
from .matching import K1, Matches
from .question import Question
from .scoring import Mask, Numbers, Scores, best_of, of_next, of_previous, relative, spread, summed_around


class Weight(NamedTuple):
    words_alone: float
    with_embeddings: float


WEIGHTS = {
    "words": Weight(3.60, 2.02),
    "words_nearby": Weight(1.87, 1.51),
    "best_passage": Weight(1.90, 1.09),
    "next_matches": Weight(1.29, 0.32),
    "answers_a_match": Weight(2.15, 1.30),
    "speaker_is_named": Weight(1.24, 1.21),
    "day_is_named": Weight(2.91, 2.64),
    "tells_when": Weight(1.42, 1.39),
    "is_a_question": Weight(-0.35, -0.28),
    "first_person": Weight(0.64, 0.59),
    "proper_names": Weight(0.72, 0.76),
    "new_words": Weight(0.86, 0.78),
    "length": Weight(-0.68, -0.61),
    "wordy_reply": Weight(-2.43, -2.39),
    "reply_is_sought": Weight(1.67, 1.79),
    "may_explain": Weight(2.44, 2.41),
    "meaning": Weight(0.00, 0.50),
    "meaning_of_next": Weight(0.00, 0.23),
    "meaning_of_wordy_next": Weight(0.00, 0.36),
    "meaning_nearby": Weight(0.00, 0.57),
}

_LEADS = 100  # The best matches, around which messages are scored.
_NEARBY = 8  # Messages on each side.
_NEAR_IN_MEANING = 4
_STANDS_OUT = 1  # Standard deviations of closeness from which a meaning counts as a match.
_TOLD_WITHIN = 7  # Days. People also tell of a day soon after it.
_SAMPLE = 2000  # Messages that suffice to tell the kind of conversation.
_TERSE, _WORDY = 40, 200  # Tokens in the mean reply.

Features = dict[str, NDArray[Any]]


class Candidates(NamedTuple):
    """The messages that may be quoted. Each feature has a value for each place."""

    places: Numbers
    features: Features

    def scores(self, weights: dict[str, Weight] = WEIGHTS) -> Scores:
        total = np.zeros(len(self.places))
        for name, values in self.features.items():
            total += values * self.value_of(weights[name])
        return total

    def value_of(self, weight: Weight) -> float:
        return weight.with_embeddings if "meaning" in self.features else weight.words_alone


def candidates_for(
    question: Question, matches: Matches, corpus: Corpus, allowed: Mask, closeness: Scores | None
) -> Candidates:
    """There are none unless something matches. `closeness` is of meaning, in standard deviations."""
    columns = corpus.columns
    is_match = matches.of_messages > 0
    promise = relative(matches.of_messages)
    if question.days:
        is_of_the_day = _within(columns.day, question.days)
        is_match |= is_of_the_day
        promise += is_of_the_day / 2
    if closeness is not None:
        is_match |= closeness > _STANDS_OUT
        promise += closeness / 5
    matched = np.flatnonzero(is_match & allowed)
    if len(matched) == 0:
        return Candidates(matched, {})

    leads = matched[best_of(promise[matched], _LEADS)]
    # Each lead keeps its whole neighbourhood, so little is lost by closing up the gaps between them.
    places = corpus.around(leads, _NEARBY)
    wordiness = _wordiness(columns)
    near = columns.part(places)
    features = _of_matches(matches, places, near, wordiness) | _of_messages(question, near, wordiness)
    if closeness is not None:
        features |= _of_meaning(closeness[places], wordiness)
    is_allowed = allowed[places]
    return Candidates(places[is_allowed], {name: values[is_allowed] for name, values in features.items()})


def _of_matches(matches: Matches, places: Numbers, near: Columns, wordiness: float) -> Features:
    """Short lines lean on those around them for their subject. Long messages name their own."""
    counts = matches.counts_at(places)
    nearby = summed_around(counts, _NEARBY)
    own = counts / (counts + matches.damping(near.tokens).astype(np.float32))
    worth = matches.worth[:, None].astype(np.float32)
    best_passage = relative(matches.of_best_passages[places])
    return {
        "words": relative((spread(own) * worth).sum(0)),
        "words_nearby": relative((nearby / (nearby + K1) * worth).sum(0)) * (1 - wordiness),
        "best_passage": best_passage,
        "next_matches": of_next(best_passage),
        "answers_a_match": of_previous(relative(matches.of_messages[places]) * near.asks) * (1 - wordiness),
    }


def _of_messages(question: Question, near: Columns, wordiness: float) -> Features:
    is_reply = 1 - near.is_user
    features: Features = {
        "is_a_question": near.asks * (1 - wordiness),
        "first_person": near.is_personal,
        "proper_names": np.log1p(near.capitals) * (1 - wordiness),
        "new_words": np.log1p(near.new_words) * (1 - wordiness),
        "length": np.log(near.tokens),
        "wordy_reply": is_reply * wordiness,
    }
    if question.speakers:
        features["speaker_is_named"] = np.where(np.isin(near.speaker, question.speakers), 1, -1)
    if days := question.days:
        soon_after = range(days.stop, days.stop + _TOLD_WITHIN)
        features["day_is_named"] = _within(near.day, days) + _within(near.day, soon_after) * 0.75
    if question.asks_when:
        features["tells_when"] = near.tells_time
    if question.asks_how:
        features["may_explain"] = is_reply * wordiness
    if question.is_about_a_reply:
        features["reply_is_sought"] = is_reply
    return features


def _of_meaning(closeness: Scores, wordiness: float) -> Features:
    nearby = summed_around(closeness, _NEAR_IN_MEANING) / (2 * _NEAR_IN_MEANING + 1)
    return {
        "meaning": closeness,
        "meaning_of_next": of_next(closeness),
        "meaning_of_wordy_next": of_next(closeness) * wordiness,
        "meaning_nearby": nearby * (1 - wordiness),
    }


def _wordiness(columns: Columns) -> float:
    """From 0, where replies are short lines, to 1, where they are essays."""
    latest = columns.part(slice(-_SAMPLE, None))
    replies = latest.tokens[latest.is_user == 0]
    mean = replies.mean() if len(replies) else _TERSE
    return min(1, max(0, log(mean / _TERSE, _WORDY / _TERSE)))


def _within(days: Numbers, span: range) -> Mask:
    return (days >= span.start) & (days < span.stop)

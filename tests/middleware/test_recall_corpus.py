"""Several conversations, searched as one."""

import random

import pytest

from middleware.messages.tokens import count
from middleware.recall import postings
from middleware.recall.corpus import Corpus, Part
from middleware.recall.index import Index
from middleware.recall.question import read_question
from middleware.recall.quotation import quotation
from middleware.recall.search import Search
from tests.middleware.searching import DAY, index_of, numbered, turn


def corpus_of(*others, own=None, below=100):
    parts = [Part(index, generation=number) for number, index in enumerate(others, 1)]
    return Corpus(own or Index(), below, parts)


def search_of(corpus, question):
    return Search(corpus, read_question([question], corpus, today=40))


def test_a_match_lends_nothing_to_the_next_conversation():
    def features(neighbour):
        corpus = corpus_of(index_of([turn(1, "hmm", neighbour)]), index_of(numbered("hmm", "hmm", "pears")))
        places, values = search_of(corpus, "apples pears").candidates()
        return {name: each[places >= 2].tolist() for name, each in values.items()}

    beside_a_match, beside_none = features("apples?"), features("plums?")
    assert beside_a_match["answers_a_match"] == [0] * 6
    assert beside_a_match["words"][0] == pytest.approx(beside_none["words"][0])


@pytest.mark.parametrize("seed", range(20))
def test_the_right_messages_are_quoted_in_order_and_within_the_budget(seed, monkeypatch):
    monkeypatch.setattr(postings, "_RUN_POSTINGS", 10)
    rng = random.Random(seed)

    def conversation():
        """Some are empty, and some have lost their oldest turns."""
        index = Index(max_tokens=rng.choice([300, 10_000]))
        for number, at in enumerate(sorted(rng.sample(range(2 * DAY), rng.choice([0, 1, 9]))), 1):
            index.update([turn(number, f"w{rng.randrange(5)} w{rng.randrange(5)}", at=at)])
        return index

    corpus = corpus_of(*(conversation() for _ in range(8)), own=conversation(), below=rng.randint(1, 10))
    search = search_of(corpus, "w1")
    candidates = search.candidates()
    matched = candidates.places[candidates.features["best_passage"] > 0]
    assert matched.tolist() == [place for place in range(corpus.length) if "w1" in corpus.said(place).text]
    for budget in 60, 150, 400, 3000:
        quotes = search.pack(candidates, candidates.scores(), budget)
        times = [corpus.said(place).at for place in corpus.places_of(quotes)]
        text, tokens = quotation(corpus, quotes)
        assert quotes
        assert times == sorted(times)
        assert count(text) <= tokens <= budget - 11

"""Fits the weights of recall's ranker, and shows how they do on conversations that they were not fitted on.

    python -m bench.recall_fit LOCOMO BEAM [--embeddings URL MODEL]

It prints the table for middleware/recall/ranking.py. The figures come from recall's own code, with no server.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np

from middleware.history.records import group, tokens_in
from middleware.prompt import Policy
from middleware.prompt.cut import cut_for
from middleware.recall.corpus import Corpus
from middleware.recall.index import Index
from middleware.recall.meaning.vectors import Vectors, compact, cosines, standardised
from middleware.recall.question import read_question
from middleware.recall.quotation import quotation
from middleware.recall.ranking import WEIGHTS, Candidates, Weight
from middleware.recall.scoring import Scores
from middleware.recall.search import Search
from middleware.recall.utterances import DAY

from . import datasets
from .datasets import Question, Sample
from .evidence import RECALLED_TOKENS, RECENT_TOKENS, Outcome, outcome_of, shares
from .report import Table, percent

_PENALTY = 0.002  # On the squares of the weights.

_client = httpx.Client()


class Trial(NamedTuple):
    """A question, and the messages that recall has to choose from."""

    dataset: str
    sample: Sample
    question: Question
    corpus: Corpus
    recent: str
    search: Search
    candidates: Candidates

    def outcome(self, weights: dict[str, Weight]) -> Outcome:
        quotes = self.search.pack(self.candidates, self.candidates.scores(weights), RECALLED_TOKENS)
        return outcome_of(self.sample, self.question, quotation(self.corpus, quotes)[0] + self.recent)

    def features(self) -> Scores:
        """A row for each candidate, and a column for each weight."""
        absent = np.zeros(len(self.candidates.places))
        return np.column_stack([self.candidates.features.get(name, absent) for name in WEIGHTS])

    def wanted(self) -> Scores:
        """Each candidate's part of the evidence. Whole replies that are to be summarised could never fit."""
        evidence = self.question.evidence
        if self.question.is_summary:
            evidence = [place for place in evidence if self.sample.messages[place]["role"] == "user"]
        return np.isin(self.candidates.places, evidence) / len(self.question.evidence)


def trials_of(dataset: str, sample: Sample, embeddings: list[str] | None) -> Iterator[Trial]:
    turns = group(sample.entries())
    index = Index()
    index.update(turns)
    assert len(index.utterances) == len(sample.messages)  # So a place is a position in the sample.
    kept = cut_for(Policy("token_budget", max_tokens=RECENT_TOKENS), turns[-1], None).apply(turns)
    # A turn that is over the budget would be shortened.
    whole = kept if tokens_in(kept) <= RECENT_TOKENS else []
    recent = "\n".join(message["content"] for turn in whole for message in turn.messages)
    corpus = Corpus(index, below=kept[0].number)
    older = range(corpus.length)
    vectors = _embed(embeddings, list(map(index.gist, older))) if embeddings else None
    for question in sample.questions:
        read = read_question([question.text], corpus, today=sample.times[-1] // DAY)
        search = Search(corpus, read)
        closeness = None
        if embeddings and vectors is not None:
            closeness = standardised(cosines(vectors, _embed(embeddings, [read.gist])[0]))
        yield Trial(dataset, sample, question, corpus, recent, search, search.candidates(closeness))


def fit(trials: list[Trial]) -> Scores:
    """The weights under which a softmax over each question's candidates best predicts its evidence."""
    sizes = Counter(trial.dataset for trial in trials)  # Each set counts the same, however large.
    cases = [
        (trial.features(), trial.wanted() / sizes[trial.dataset]) for trial in trials if trial.wanted().any()
    ]
    weights = np.zeros(len(WEIGHTS))
    for _ in range(100):  # Newton's method.
        slope, curvature = _PENALTY * weights, _PENALTY * np.eye(len(weights))
        for features, wanted in cases:
            odds = np.exp(features @ weights)
            chances = odds / odds.sum()
            centred = features - chances @ features
            slope -= wanted @ centred
            curvature += wanted.sum() * (centred.T * chances) @ centred
        step = np.linalg.solve(curvature, slope)
        if abs(step).max() < 0.001:
            return weights
        weights -= step / max(1, abs(step).max())  # A long step would overshoot.
    raise ArithmeticError("The weights do not settle.")


def report(title: str, trials: list[Trial], fitted: Scores) -> Table:
    on_all = [trial.outcome(_named(fitted)) for trial in trials]
    unseen = []
    for sample in {id(trial.sample): trial.sample for trial in trials}.values():
        weights = _named(fit([trial for trial in trials if trial.sample is not sample]))
        unseen += [trial.outcome(weights) for trial in trials if trial.sample is sample]

    table = Table(title, ["Evidence in the prompt", "Fitted on all", "Fitted on the other conversations"])
    for name in dict.fromkeys(trial.dataset for trial in trials):
        columns = [
            shares([outcome for outcome, trial in zip(each, trials, strict=True) if trial.dataset == name])
            for each in (on_all, unseen)
        ]
        for measure in columns[0]:
            table.add(f"{name}: {measure}", *(percent(column[measure]) for column in columns))
    return table


def _named(weights: Scores) -> dict[str, Weight]:
    return {name: Weight(value, value) for name, value in zip(WEIGHTS, weights.tolist(), strict=True)}


def _embed(embeddings: list[str], texts: list[str]) -> Vectors:
    url, model = embeddings
    rows = []
    for start in range(0, len(texts), 16):
        body = {"model": model, "input": texts[start : start + 16]}
        reply = _client.post(f"{url}/embeddings", json=body, timeout=60)
        rows += [row["embedding"] for row in reply.raise_for_status().json()["data"]]
    return compact(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.recall_fit", description=__doc__.splitlines()[0])
    parser.add_argument("locomo", type=Path, help="LoCoMo's JSON file")
    parser.add_argument("beam", type=Path, help="BEAM's chats, in the form that bench/datasets.py describes")
    parser.add_argument(
        "--embeddings", nargs=2, metavar=("URL", "MODEL"), help="also fit the weights for recall with a model"
    )
    options = parser.parse_args()
    samples = {"LoCoMo": datasets.locomo(options.locomo), "BEAM": datasets.beam(options.beam)}
    methods = {"Words alone": None} | ({"With embeddings": options.embeddings} if options.embeddings else {})
    fitted = []
    for title, embeddings in methods.items():
        trials = [
            trial for name in samples for each in samples[name] for trial in trials_of(name, each, embeddings)
        ]
        fitted.append(fit(trials))
        print(report(title, trials, fitted[-1]), flush=True)
    for name, *values in zip(WEIGHTS, *fitted, strict=True):
        print(f'    "{name}": Weight({", ".join(f"{value:.2f}" for value in values)}),')


if __name__ == "__main__":
    main()

"""Judges how much of a question's evidence a prompt holds. It says nothing of the answer that would come."""

import re
from functools import cache
from statistics import mean
from typing import NamedTuple

from .datasets import Question, Sample

RECENT_TOKENS, RECALLED_TOKENS = 500, 1500

WHOLE = "whole messages, mean for a question"
POOLED = "whole messages, pooled"
PASSAGE = "a passage of a long reply"
TEXT = "part of a long reply's text"
STALE = "only the stale value of a changed fact"

_LONG = 700  # Characters.
_RUN = 12  # Words in a row that show a passage to be from a reply.


class Outcome(NamedTuple):
    question: Question
    is_whole: list[bool]  # For each message of its evidence.
    parts: list[float]  # For each long reply among them, the part of it that is there.


def outcome_of(sample: Sample, question: Question, prompt: str) -> Outcome:
    given = _words(prompt)
    messages = [sample.messages[place] for place in question.evidence]
    is_whole = [_words(message["content"]) in given for message in messages]
    replies = [message["content"] for message in messages if message["role"] == "assistant"]
    long = [reply for reply in replies if len(reply) > _LONG and not question.is_summary]
    return Outcome(question, is_whole, [mean(run in given for run in _runs(reply)) for reply in long])


def shares(outcomes: list[Outcome]) -> dict[str, float]:
    """Each measure that these questions have cases for."""
    parts = [part for outcome in outcomes for part in outcome.parts]
    changes = [outcome.is_whole for outcome in outcomes if outcome.question.is_about_change]
    cases = {
        WHOLE: [mean(outcome.is_whole) for outcome in outcomes],
        POOLED: [is_whole for outcome in outcomes for is_whole in outcome.is_whole],
        PASSAGE: [part > 0 for part in parts],
        TEXT: parts,
        STALE: [is_whole[0] and not is_whole[-1] for is_whole in changes],
    }
    return {measure: mean(values) for measure, values in cases.items() if values}


def _words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text))


@cache
def _runs(text: str) -> list[str]:
    words = _words(text).split()
    return [" ".join(words[start : start + _RUN]) for start in range(max(1, len(words) - _RUN + 1))]

"""What a question is after: its words, and the speakers and days that it names."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from . import cues
from .corpus import Corpus
from .dates import days_named
from .index import hash_of
from .terms import Sought, sought_in, words_in
from .utterances import without_middle

EARLIER_QUESTIONS = 3  # How far back a chain of follow-ups is traced.

_CHARACTERS = 8_000
_SURELY_FOLLOWED = 0.5  # An earlier question of less weight lends only its words.
_LEAST_MESSAGES = 3  # Of a speaker: "Note: …" may well open one or two.
_MOST_SPEAKERS = 200
# A speaker's name says whose messages to prefer. As a word, it mostly finds the others addressing them.
_NAME_WEIGHT = 0.05
_GIST_HALF = 400  # Bytes that are embedded from each end of a long question.
_WORD = re.compile(r"(\w+)(?:['’]s)? ?")
_HOW = re.compile(
    r"\b(?:how (?:did|do|does|can|could|should|would|was|were)|steps|approach)\b", re.IGNORECASE
)
_ABOUT_A_REPLY = re.compile(
    r"\b(?:(?:did|had|have) you|you(?:'ve| have| had)? (?:\w+ed|said|gave|told|wrote|made|sent))\b",
    re.IGNORECASE,
)


class Question(NamedTuple):
    gist: str  # What an embedding model is given.
    sought: list[Sought]
    speakers: list[int]  # The hashes of their names.
    days: range | None
    asks_when: bool
    asks_how: bool
    is_about_a_reply: bool


class _Asked(NamedTuple):
    text: str
    weight: float


def read_question(questions: Sequence[str], corpus: Corpus, today: int) -> Question:
    """The last of these questions. The others came just before it, and it may follow them up."""
    thread = _thread_of(questions)
    sought = {
        word.word: word._replace(weight=word.weight * asked.weight)
        for asked in thread
        for word in sought_in(asked.text, corpus.languages)
    }
    speakers = _speakers_among(sought, corpus)
    names = {word for speaker in speakers for word in words_in(speaker)} & sought.keys()
    for name in names:
        sought[name] = sought[name]._replace(weight=_NAME_WEIGHT)
    texts = [asked.text for asked in thread if asked.weight >= _SURELY_FOLLOWED]
    text = "\n".join(texts)
    latest = corpus.latest_day
    return Question(
        _gist(text, names),
        list(sought.values()),
        list(map(hash_of, speakers)),
        days=next(filter(None, (days_named(each, today, latest) for each in reversed(texts))), None),
        asks_when=cues.WHEN.is_in(text, words_in(text)),
        asks_how=bool(_HOW.search(text)),
        is_about_a_reply=bool(_ABOUT_A_REPLY.search(text)),
    )


def _gist(text: str, names: set[str]) -> str:
    """Without the speakers' names, which would bring it close to all that they say, whatever the subject."""
    nameless = _WORD.sub(lambda word: "" if word[1].lower() in names else word[0], text) if names else text
    data = (nameless.strip(" ") or text).encode(errors="replace")
    start, rest = data[:_GIST_HALF], data[_GIST_HALF:]
    return (start + rest[-_GIST_HALF:]).decode(errors="ignore")


def _thread_of(asked: Sequence[str]) -> list[_Asked]:
    """The last question, after those that it follows up."""
    thread: list[_Asked] = []
    weight = 1.0
    for whole in reversed(asked):
        text = without_middle(whole, _CHARACTERS)
        thread.insert(0, _Asked(text, weight))
        weight *= _reliance(text)
        if not weight:
            break
    return thread


def _reliance(text: str) -> float:
    """How much the question before counts, from 0 to 1. The more words of its own, the less."""
    subjects = len(sought_in(text, ()))
    words = words_in(text)
    asks = cues.asks(text)
    if cues.THANKS.is_in(text, words) and not asks:
        return 0
    if cues.POINTS_BACK.is_in(text, words):
        return {0: 1, 1: 1, 2: 1, 3: 0.5}.get(subjects, 0)
    return {0: 1, 1: 0.4}.get(subjects, 0) if asks else 0


def _speakers_among(sought: dict[str, Sought], corpus: Corpus) -> list[str]:
    """Those whose first name is one of these words."""
    regulars = [name for name, messages in corpus.speakers.items() if messages >= _LEAST_MESSAGES]
    return [name for name in regulars[:_MOST_SPEAKERS] if sought.keys() & words_in(name)[:1]]

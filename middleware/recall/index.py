"""A search index over one conversation's messages.

A turn's "number" counts from the start of the conversation. A message's "place" counts from the oldest
message that the index still holds.
"""

import re
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from hashlib import blake2b
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..history.records import Turn
from . import cues
from .postings import Postings
from .scoring import Numbers
from .terms import Vocabulary
from .utterances import Utterance, utterances_of

MAX_TOKENS = 4_000_000

_BATCH_TOKENS = 100_000  # Indexed at once. Their keys are Python objects until then.
_LEAST_WEIGHT = 64  # Tokens that a message counts for, so that tiny ones too stay within the bound.
_OPENING = 600  # Characters of a message in which capitals are counted.
# Bytes of the message before, and of its own, that are embedded. Small models read only 512 tokens.
_LEAD_IN, _GIST = 160, 600
_BRIEF = 40  # Tokens. A longer correction names its own subject, and is found as any other message is.
_FIRST_KEYS = 32
_LATELY = 20  # Messages, after which a term is new again.
_address = attrgetter("turn", "position")
_CAPITAL = re.compile(r"[a-z,] [A-Z][a-z]")


class Columns(NamedTuple):
    """What is known of the messages, in a form that numpy reads at once. Each has a value for each place."""

    turn: Numbers
    first_passage: Numbers
    passages: Numbers
    tokens: Numbers
    day: Numbers
    moment: Numbers  # When it was said. It never goes back, though a clock may.
    speaker: Numbers  # The hash of a name, or 0.
    gist: Numbers  # The hash of the text that an embedding model is given.
    capitals: Numbers  # Capitalised words within sentences.
    new_words: Numbers  # Terms that the messages just before it lack.
    is_user: Numbers
    is_result: Numbers  # Of a tool.
    asks: Numbers  # It has a question mark. The rest are `cues`.
    is_personal: Numbers
    tells_time: Numbers
    corrects: Numbers

    def part(self, places: slice | Numbers) -> "Columns":
        return Columns(*(column[places] for column in self))


class Index:
    """The messages of consecutive turns, and where their terms occur. For one thread at a time."""

    def __init__(self, max_tokens: int = MAX_TOKENS) -> None:
        self.max_tokens = max_tokens
        self.utterances: list[Utterance] = []
        self.postings = Postings()
        self.languages: set[str] = set()
        self.speakers: dict[str, int] = {}  # How many messages each has.
        self._table = np.zeros((len(Columns._fields), 0), np.int64)  # With room to grow.
        self.table = self._table  # The part of that which is in use. Each of its rows is one of `Columns`.
        self._first = 0
        self._seqs: list[int] = []  # The last record of each turn, from `_first` on.
        self._weight = self._size = 0

    @property
    def size(self) -> int:
        """Roughly the bytes held."""
        return self._size + self._table.nbytes + self.postings.size + 40 * len(self._seqs)

    @property
    def columns(self) -> Columns:
        return Columns(*self.table)

    def holds(self, turn: Turn) -> bool:
        """Whether this very turn is indexed, and not another that once had its number."""
        position = turn.number - self._first
        return 0 <= position < len(self._seqs) and self._seqs[position] == turn.seq

    def place_of(self, turn: int, position: int = 0) -> int:
        """The place of a turn's message, or of the next one that is held."""
        return bisect_left(self.utterances, (turn, position), key=_address)

    def find(self, turn: int, position: int) -> int | None:
        """The place of a turn's message, if it is held."""
        place = self.place_of(turn, position)
        is_held = place < len(self.utterances) and _address(self.utterances[place]) == (turn, position)
        return place if is_held else None

    def gist(self, place: int) -> str:
        """What an embedding model is given: the start of a message, after the end of the one before."""
        gist = _utf8(self.utterances[place].signed[:_GIST])[:_GIST]
        if place:
            gist = _utf8(self.utterances[place - 1].signed[-_LEAD_IN:])[-_LEAD_IN:] + b"\n" + gist
        return gist.decode(errors="ignore")

    def update(self, turns: Sequence[Turn]) -> None:
        """Index consecutive turns, in place of all that is held from the first of them on."""
        if not turns:
            return
        self.drop_from(turns[0].number)
        vocabulary = Vocabulary()
        batch: list[Utterance] = []
        tokens = 0
        for turn in turns:
            self._seqs.append(turn.seq)
            for said in utterances_of(turn):
                batch.append(said)
                tokens += said.tokens
            is_due = tokens > _BATCH_TOKENS or turn is turns[-1]
            if batch and is_due:
                self._append(batch, vocabulary)
                self._drop_excess()
                batch, tokens = [], 0

    def _append(self, batch: list[Utterance], vocabulary: Vocabulary) -> None:
        start, first_passage = len(self.utterances), self._next_passage()
        self.utterances += batch
        keys: list[list[int]] = []
        rows = []
        lately = range(max(0, start - _LATELY), start)
        last_said = {key: place for place in lately for key in self.utterances[place].keys}
        for place, said in enumerate(batch, start):
            terms = vocabulary.terms_of(_searched(said))
            first_keys = list(dict.fromkeys(chain.from_iterable(terms.keys[:3])))[:_FIRST_KEYS]
            said.keys = array("q", first_keys)
            new_words = len([key for key in first_keys if last_said.get(key, -_LATELY) <= place - _LATELY])
            last_said.update(dict.fromkeys(first_keys, place))
            rows.append(self._row(place, first_passage + len(keys), new_words, terms.words))
            keys += terms.keys
            self.languages.update(terms.languages)
            self._tally(said, 1)
        self.postings.add(first_passage, keys)
        if len(self.utterances) > self._table.shape[1]:
            self._table = np.pad(self._table[:, :start], [(0, 0), (0, len(batch) + start // 4)])
        self._fit_table()
        self.table[:, start:] = np.array(rows).T
        moments = self.columns.moment[max(0, start - 1) :]
        np.maximum.accumulate(moments, out=moments)

    def _row(self, place: int, first_passage: int, new_words: int, words: set[str]) -> tuple[int, ...]:
        """A message's values, in the order of `Columns`."""
        said = self.utterances[place]
        text, speaker = said.text, said.speaker
        may_correct = said.role != "tool" and said.tokens <= _BRIEF
        return (
            said.turn,
            first_passage,
            len(said.cuts) - 1,
            said.tokens,
            said.day,
            said.at,
            hash_of(speaker) if speaker else 0,
            hash_of(self.gist(place)),
            len(_CAPITAL.findall(text, 0, _OPENING)),
            new_words,
            said.role == "user",
            said.role == "tool",
            cues.asks(text),
            cues.FIRST_PERSON.is_in(text, words),
            cues.TIME.is_in(text, words),
            may_correct and cues.CORRECTS.is_in(text, words),
        )

    def _next_passage(self) -> int:
        columns = self.columns
        return int(columns.first_passage[-1] + columns.passages[-1]) if self.utterances else 0

    def drop_from(self, number: int) -> None:
        """Forget this turn and all later ones. After a gap, forget everything."""
        kept = number - self._first
        if not 0 < kept <= len(self._seqs):
            kept, self._first = 0, number
        place = self.place_of(number) if kept else 0
        for said in self.utterances[place:]:
            self._tally(said, -1)
        del self.utterances[place:], self._seqs[kept:]
        self._fit_table()
        self.postings.drop_from(self._next_passage())

    def _drop_excess(self) -> None:
        """Forget the oldest turns, until the rest are within `max_tokens`."""
        dropped = 0
        while self._weight > self.max_tokens and self._first < self.utterances[-1].turn:
            self._first += 1
            del self._seqs[0]
            while self.utterances[dropped].turn < self._first:
                self._tally(self.utterances[dropped], -1)
                dropped += 1
        if dropped:
            del self.utterances[:dropped]
            self._table = self._table[:, dropped:].copy()
            self._fit_table()
            self.postings.drop_before(self.columns.first_passage[0])

    def _fit_table(self) -> None:
        self.table = self._table[:, : len(self.utterances)]

    def _tally(self, said: Utterance, change: int) -> None:
        self._weight += change * max(said.tokens, _LEAST_WEIGHT)
        self._size += change * said.size
        if speaker := said.speaker:
            self.speakers[speaker] = self.speakers.get(speaker, 0) + change
            if not self.speakers[speaker]:
                del self.speakers[speaker]


def hash_of(text: str) -> int:
    return int.from_bytes(blake2b(_utf8(text), digest_size=8).digest(), signed=True)


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def _searched(said: Utterance) -> list[str]:
    """The passages with their speaker's name, and without the labels that no question should match."""
    passages = [passage.replace("[calls ", "") for passage in said.passages]
    if said.name:
        passages[0] = f"{said.name} {passages[0]}"
    return passages

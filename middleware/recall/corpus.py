"""All that one search looks through: the open conversation, and perhaps its user's others.

Their messages are laid end to end, the open conversation's last, and a "place" counts along that row.
Nothing is indexed again for this, so a corpus is made anew for each search.
"""

import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from msgspec import Struct

from ..history.records import Quote
from ..stores import Key
from .index import Columns, Index
from .postings import Finder
from .scoring import Mask, Numbers
from .utterances import Utterance

# It ends a corpus of several conversations, and stands in for all that lies beyond the edge of one.
_BLANK = np.zeros((len(Columns._fields), 1), np.int64)
Columns(*_BLANK).tokens.fill(1)  # Its logarithm is taken.


class Part(Struct):
    """One conversation of a corpus. The open one needs no more than its index."""

    index: Index
    key: Key = Key("", "")
    generation: int = 0
    updated: int = 0
    edition: int = 0  # The latest record that changed or erased any of its older messages.


class Corpus:
    """The turns of `own` before `below`, and all of the `others`. No index may change while it is in use."""

    def __init__(self, own: Index, below: int = sys.maxsize, others: Sequence[Part] = ()) -> None:
        self.parts = [*others, Part(own)]
        self.has_others = bool(others)
        indexes = [part.index for part in self.parts]
        tables = [index.table for index in indexes]
        tables[-1] = tables[-1][:, : own.place_of(below)]
        *self._starts, self.length = accumulate([table.shape[1] for table in tables], initial=0)
        self.own = slice(self._starts[-1], self.length)  # The places of the open conversation.
        self.columns = Columns(*(np.concatenate([*tables, _BLANK], axis=1) if others else tables[0]))
        self.passages_before = self.columns.passages.cumsum() - self.columns.passages  # For each place.
        self.languages = set[str]().union(*[index.languages for index in indexes])
        self.latest_day = int(max(self.columns.day.max(initial=0), own.columns.day.max(initial=0)))
        self.speakers: Counter[str] = Counter()  # How many messages each has.
        for index in indexes:
            if index.speakers:
                self.speakers.update(index.speakers)

    def finder(self) -> Finder:
        """Of the terms in all parts, with the passages numbered along the corpus. It must not be empty."""
        starts = np.array(self._starts)
        shifts = self.passages_before[starts] - self.columns.first_passage[starts]
        return Finder([part.index.postings for part in self.parts], shifts)

    def allowed(self, exclude: Sequence[int]) -> Mask:
        """What may be quoted: not these turns of the open conversation, nor any other's tool results."""
        allowed: Mask = self.columns.is_result == 0
        allowed[self.own] = ~np.isin(self.columns.turn[self.own], exclude)
        allowed[self.length :] = False
        return allowed

    def part_at(self, place: int) -> int:
        """The position in `parts` of a message's conversation."""
        return bisect_right(self._starts, place) - 1

    def said(self, place: int) -> Utterance:
        part = self.part_at(place)
        return self.parts[part].index.utterances[place - self._starts[part]]

    def when(self, place: int) -> tuple[int, int]:
        """Sorts messages into the order in which they were said."""
        return self.columns.moment.item(place), place

    def said_after(self, place: int, places: Numbers) -> Numbers:
        """Those of some ascending places that were said after this one, in that order."""
        moments, moment = self.columns.moment[places], self.columns.moment[place]
        is_later = (moments > moment) | (moments == moment) & (places > place)
        later: Numbers = places[is_later]
        return later[np.argsort(moments[is_later], kind="stable")]

    def are_together(self, place: int, other: int) -> bool:
        """Whether two messages are of one conversation."""
        return self.part_at(place) == self.part_at(other)

    def around(self, places: Numbers, reach: int) -> Numbers:
        """These messages and their neighbours, in order. Between two conversations come `reach` blanks."""
        edges = np.array([*self._starts, self.length])
        parts = edges.searchsorted(places, "right")[:, None] - 1
        first, last = edges[parts], edges[parts + 1] - 1  # Of each one's conversation.
        neighbours = places[:, None] + np.arange(-reach, reach + 1)
        is_near = np.zeros(self.length, bool)
        is_near[neighbours.clip(first, last)] = True
        near = np.flatnonzero(is_near)
        if not self.has_others:
            return near
        return np.insert(near, np.unique(near.searchsorted(edges)).repeat(reach), self.length)

    def quote(self, place: int, start: int, end: int) -> Quote:
        said = self.said(place)
        if place >= self.own.start:
            return Quote(said.turn, said.position, start, end)
        part = self.parts[self.part_at(place)]
        return Quote(said.turn, said.position, start, end, part.generation, _version(said, part))

    def places_of(self, quotes: Sequence[Quote]) -> list[int | None]:
        """Where each one's message is, or None if it has gone or may have changed."""
        by_generation = {part.generation: number for number, part in enumerate(self.parts)}
        return [self._place_of(quote, by_generation.get(quote.source)) for quote in quotes]

    def _place_of(self, quote: Quote, number: int | None) -> int | None:
        if number is None:
            return None
        part = self.parts[number]
        place = part.index.find(quote.turn, quote.position)
        if place is None or self._starts[number] + place >= self.length:
            return None
        if quote.source and quote.version != _version(part.index.utterances[place], part):
            return None
        return self._starts[number] + place


def _version(said: Utterance, part: Part) -> int:
    """It grows whenever another text may have taken this message's turn and position."""
    return max(said.record, part.edition)

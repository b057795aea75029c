"""A stored message as recall sees it: who said what, and when, in passages."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from msgspec import Struct

from ..history.records import Turn
from ..messages import ERASED, said_in
from .terms import ends

GAP = " […] "
DAY = 86_400
PASSAGE_TOKENS = 75  # At most.

_TURN_CHARACTERS = 128_000
_TURN_MESSAGES = 400
_BYTES_A_TOKEN = 4.4
_BREAKS = ("\n", ". ", "。", " ")  # Where a passage may end, best first.
_NOT_IN_NAME = re.compile(r"[^\w .@'-]")
_SIGNED = re.compile(r"(\w[\w.'-]{1,23}(?: \w[\w.'-]{0,23})?): ")  # As group chats write it: "Ada: Hello".

Spans = tuple[tuple[int, int], ...]
"""Parts of a text, in order: the character at which each starts, and the one before which it ends."""


class Utterance(Struct, gc=False):
    """One message that has any words."""

    turn: int
    position: int  # Among its turn's messages.
    record: int  # The one that holds it, or 0 if it is not stored.
    role: str
    name: str
    at: int  # When its turn began.
    text: str
    tokens: int  # An estimate. Counting is left until it is quoted.
    cuts: tuple[int, ...]  # Where each passage starts, and where the last one ends.
    keys: Sequence[int] = ()  # Of its first few distinct terms. The index sets them.
    counted: tuple[Spans, int] = ((), 0)  # The last quotation of it, and that one's tokens.

    @property
    def day(self) -> int:
        """Since 1970, in UTC."""
        return self.at // DAY

    @property
    def passages(self) -> list[str]:
        return [self.text[start:end] for start, end in pairwise(self.cuts)]

    @property
    def whole(self) -> Spans:
        return ((0, len(self.text)),)

    @property
    def signed(self) -> str:
        """The text, after the message's name if it has one."""
        return f"{self.name}: {self.text}" if self.name else self.text

    @property
    def speaker(self) -> str:
        """The name of who said it, if there is one."""
        if self.role == "tool":
            return ""
        if self.name:
            return self.name
        signed = _SIGNED.match(self.text)
        return signed[1] if signed else ""

    @property
    def size(self) -> int:
        """Roughly its bytes in memory."""
        return sys.getsizeof(self.text) + 40 * len(self.cuts) + 8 * len(self.keys) + 500

    def spans_of(self, passages: Iterable[int]) -> Spans:
        """Passages that follow one another make one span."""
        bounds: set[int] = set()
        for passage in passages:
            bounds ^= set(self.cuts[passage : passage + 2])  # A cut between two of them cancels out.
        in_order = sorted(bounds)
        return tuple(zip(in_order[::2], in_order[1::2], strict=True))


def utterances_of(turn: Turn) -> Iterator[Utterance]:
    """In a huge turn, the middle messages are left out, and the longest lose their middles."""
    messages = ends(list(enumerate(turn.messages)), _TURN_MESSAGES)
    texts = ["" if ERASED in message else said_in(message) for _, message in messages]
    limit = _TURN_CHARACTERS
    while sum(min(len(text), limit) for text in texts) > _TURN_CHARACTERS:
        limit = limit * 7 // 8
    records = {id(message): entry.seq for entry in turn.entries for message in entry.record.messages}
    for (position, message), whole in zip(messages, texts, strict=True):
        if text := without_middle(whole, limit):
            name = _NOT_IN_NAME.sub("", str(message.get("name") or "")[:64])
            tokens = 1 + int(len(text.encode(errors="replace")) / _BYTES_A_TOKEN)
            record, cuts = records.get(id(message), 0), _cuts(text, tokens)
            yield Utterance(turn.number, position, record, message["role"], name, turn.at, text, tokens, cuts)


def without_middle(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    return text[: characters // 2] + GAP + text[-characters // 2 :]


def _cuts(text: str, tokens: int) -> tuple[int, ...]:
    cuts = [0]
    longest = len(text) * PASSAGE_TOKENS // tokens
    while cuts[-1] + longest < len(text):
        cuts.append(_break_within(text, cuts[-1] + longest // 2, cuts[-1] + longest))
    return (*cuts, len(text))


def _break_within(text: str, earliest: int, latest: int) -> int:
    for mark in _BREAKS:
        if (found := text.rfind(mark, earliest, latest)) >= 0:
            return found + len(mark)
    return latest

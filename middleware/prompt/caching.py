"""Marks the places at which a provider is to cache a prompt, for those that cache nowhere else.

A mark is worth making where the next prompt will start the same way: after the system prompt, at the end, and
before recalled turns, which the next prompt will lack.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from ..support import Json, dumps, dumps_elements, loads
from ..wire import CacheMarks


class Pieces(Struct):
    """A body before it is joined. Each piece is some encoded messages, without the brackets of a list."""

    fields: Json
    system: bytes
    lasting: list[bytes]  # A piece for each turn that the next prompt will have too.
    recalled: list[bytes]
    rounds: list[bytes]  # The start of the open turn, if that is a long tool loop.
    open: bytes

    def in_order(self) -> list[bytes]:
        return [self.system, *self.lasting, *self.recalled, *self.rounds, self.open]


class Places(NamedTuple):
    """Where a prompt gets marks, beside the one after its system prompt."""

    last_turns: int  # How many of the lasting turns, counted from the last, end with one.
    end: bool


def cache_places(marks: CacheMarks, encoded: Iterable[bytes], has_recalled: bool) -> Places | None:
    """None if the client has made marks of its own, in any of the `encoded` parts of the body."""
    if any(marks.sign in part for part in encoded):
        return None
    if marks.looks_back:
        return Places(last_turns=1 if has_recalled else 0, end=True)
    # It marks the end by itself. The turn before the last is where the last prompt had a mark.
    return Places(last_turns=2, end=False)


def mark(pieces: Pieces, marks: CacheMarks) -> None:
    places = cache_places(marks, (dumps(pieces.fields), *pieces.in_order()), bool(pieces.recalled))
    if places is None:
        return
    if system := marks.marked(pieces.fields.get("system")):
        pieces.fields["system"] = system
    else:
        pieces.system = _marked(pieces.system, marks)
    if places.end:
        pieces.open = _marked(pieces.open, marks)
    if turns := places.last_turns:
        pieces.lasting[-turns:] = [_marked(piece, marks) for piece in pieces.lasting[-turns:]]


def _marked(piece: bytes, marks: CacheMarks) -> bytes:
    messages = loads(b"".join((b"[", piece, b"]")))
    marks.mark(messages)
    return dumps_elements(messages)

"""Marks the places at which a provider is to cache a prompt, for those that cache nowhere else.

A mark is worth making where the next prompt will start the same way: after the system prompt, at the end, and
before recalled turns, which the next prompt will lack.
"""

from msgspec import Struct

from ..support import Json, dumps, loads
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


def mark(pieces: Pieces, marks: CacheMarks) -> None:
    """Does nothing if the client has made marks of its own."""
    if any(marks.sign in piece for piece in (dumps(pieces.fields), *pieces.in_order())):
        return
    if system := marks.marked(pieces.fields.get("system")):
        pieces.fields["system"] = system
    else:
        pieces.system = _marked(pieces.system, marks)
    if marks.looks_back:
        pieces.open = _marked(pieces.open, marks)
        turns = 1 if pieces.recalled else 0
    else:  # It marks the end by itself. The turn before the last is where the last prompt had a mark.
        turns = 2
    if turns:
        pieces.lasting[-turns:] = [_marked(piece, marks) for piece in pieces.lasting[-turns:]]


def _marked(piece: bytes, marks: CacheMarks) -> bytes:
    messages = loads(b"[%b]" % piece)
    marks.mark(messages)
    return dumps(messages)[1:-1]

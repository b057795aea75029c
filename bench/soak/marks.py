"""Each question and note has a mark of its own, by which its text is found in any prompt, export or file."""

import re
from typing import NamedTuple

_MARK = re.compile(rb"\[\[([a-z0-9-]+)/([a-z0-9-]+)/(\d+)\]\]")


class Mark(NamedTuple):
    number: int  # Marks are numbered in the order that they are made.
    owner: str  # A user, or a conversation that has none.
    place: str  # A conversation, or "note".

    def __str__(self) -> str:
        return f"[[{self.owner}/{self.place}/{self.number}]]"


def marks_in(data: bytes) -> list[Mark]:
    found = _MARK.findall(data)
    return [Mark(int(number), owner.decode(), place.decode()) for owner, place, number in found]

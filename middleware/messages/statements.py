"""Shortens a text of facts by whole statements: its lines and sentences. Half of one may be a wrong fact."""

import re
from functools import partial
from itertools import groupby

from .tokens import clip

_LINE_END = re.compile(r"\n")
_SENTENCE_END = re.compile(r"[.!?;] |[。！？；।؟] ?")
_CLAUSE_END = re.compile(r", |[，、]")
_WORD_END = re.compile(r" ")
_ENDS_BEST_FIRST = _LINE_END, _SENTENCE_END, _CLAUSE_END, _WORD_END
_LONGEST_STATEMENT = 300  # Characters.
_BULLET = re.compile(r"^\W+")
_HEADING = re.compile(r"^(?:#.{1,60}|.{1,60}[:\N{FULLWIDTH COLON}][* \r]*)$", re.MULTILINE)


def clip_statements(text: str, tokens: int) -> str:
    """The text within `tokens`, keeping its first statements and its last."""
    return clip(text, tokens, join=partial(_around_gap, text))


def without_loose_end(text: str) -> str:
    """A text that was cut off, up to its last whole statement, unless that would take half of it."""
    ends = _ends_between(text, len(text) - _reach(text), len(text))
    return text[: ends[-1]].rstrip() if ends else text


def without_repeats(text: str) -> str:
    """Each line once in its list. Under another heading, the same line may be about someone else.

    A line keeps its last place, since a fact may change and then change back.
    """
    lines = [line for line in text.splitlines() if line.strip()]
    kept: list[str] = []
    for _, siblings in groupby(lines, key=_form_of):
        last_first = dict.fromkeys(reversed(list(siblings)))
        kept += reversed(last_first)
    return "\n".join(kept)


def _around_gap(text: str, start: str, end: str) -> str:
    """The start and the end of a text. The end keeps its heading, or it would seem to have the start's."""
    start, end = without_loose_end(start), _without_loose_start(end)
    headings = _HEADING.findall(text, len(start), len(text) - len(end))
    heading = [] if _HEADING.match(end) else headings[-1:]
    return "\n".join([start, "[…]", *heading, end])


def _without_loose_start(text: str) -> str:
    ends = _ends_between(text, 0, _reach(text))
    return text[ends[0] :] if ends else text


def _reach(text: str) -> int:
    """How far from its edge a text may be cut."""
    return min(len(text) // 2, _LONGEST_STATEMENT)


def _ends_between(text: str, first: int, last: int) -> list[int]:
    """The best places to cut in a stretch of text. Lines come first, since a full stop may follow "Dr"."""
    for pattern in _ENDS_BEST_FIRST:
        if ends := [found.end() for found in pattern.finditer(text, first, last)]:
            return ends
    return []


def _form_of(line: str) -> tuple[list[str], bool]:
    """A line's indent and bullet, if it has any, and whether it is a heading."""
    return _BULLET.findall(line), bool(_HEADING.match(line))

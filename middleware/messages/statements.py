"""Shortens a text of facts by whole statements: its lines and sentences. Half of one may be a wrong fact."""

import re
from itertools import groupby

from .tokens import clip

_STATEMENT_END = re.compile(r"\n|\. |。")
_BULLET = re.compile(r"^\W+")


def clip_statements(text: str, tokens: int) -> str:
    """The text within `tokens`, keeping its first statements and its last."""
    return clip(text, tokens, join=_around_gap)


def without_loose_end(text: str) -> str:
    """A text that was cut off, up to its last whole statement, unless that would take half of it."""
    ends = [found.end() for found in _STATEMENT_END.finditer(text, len(text) // 2)]
    return text[: ends[-1]].rstrip() if ends else text


def without_repeats(text: str) -> str:
    """Each line once in its list. Under another heading, the same line may be about someone else.

    A line keeps its last place, since a fact may change and then change back.
    """
    kept: list[str] = []
    for _, siblings in groupby(text.splitlines(), key=_form_of):
        last_first = dict.fromkeys(reversed(list(siblings)))
        kept += reversed(last_first)
    return "\n".join(kept)


def _around_gap(start: str, end: str) -> str:
    return f"{without_loose_end(start)}\n[…]\n{_without_loose_start(end)}"


def _without_loose_start(text: str) -> str:
    found = _STATEMENT_END.search(text, 0, len(text) // 2)
    return text[found.end() :] if found else text


def _form_of(line: str) -> tuple[list[str], bool]:
    """A line's indent and bullet, if it has any, and whether it ends as a heading does."""
    return _BULLET.findall(line), line.rstrip("* ").endswith((":", "\N{FULLWIDTH COLON}"))

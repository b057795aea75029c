"""The days that a question names."""

import re
from contextlib import suppress
from datetime import date, timedelta

from .cues import MONTHS

_EPOCH = date(1970, 1, 1)
_MONTHS = [name[:3] for name in MONTHS.split()]
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in MONTHS.split())
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4})"
_FORMS = [  # The more exact come first.
    re.compile(rf"(?<![\da-z-]){form}(?![\da-z])")
    for form in (
        rf"{_YEAR}[-/年](?P<month>\d\d?)(?:[-/月]{_DAY}|月)",
        rf"{_DAY}\.(?P<month>\d\d?)\.{_YEAR}",
        rf"{_DAY} (?:of )?(?P<month>{_MONTH})(?:,? {_YEAR})?",
        rf"(?P<month>{_MONTH}) {_DAY}(?:[, ] ?{_YEAR})?",
        rf"(?P<month>{_MONTH}),? (?:of )?{_YEAR}",
        rf"(?:in|last|during) (?P<month>{_MONTH})",
    )
]
# How many days ago each began and ended.
_RELATIVE = {"yesterday": (1, 1), "last week": (13, 1), "last month": (61, 1)}


def days_named(question: str, today: int, latest: int) -> range | None:
    """The first day or month that it names. Days count from 1970.

    With no year, it is the last that had begun by the `latest` day on which anything was said.
    """
    text = question.lower()
    for form in _FORMS:
        if found := form.search(text):
            with suppress(ValueError, OverflowError):  # There is no such date.
                return _days(found.groupdict(), _EPOCH + timedelta(latest))
    for phrase, (began, ended) in _RELATIVE.items():
        if phrase in text:
            return range(today - began, today - ended + 1)
    return None


def _days(parts: dict[str, str | None], latest: date) -> range:
    name, day, year = parts["month"] or "", parts.get("day"), parts.get("year")
    month = int(name) if name.isdigit() else 1 + _MONTHS.index(name[:3])
    first = date(int(year or latest.year), month, int(day or 1))
    if first > latest and not year:
        first = first.replace(year=first.year - 1)
    after = first + timedelta(1) if day else (first + timedelta(31)).replace(day=1)
    return range((first - _EPOCH).days, (after - _EPOCH).days)

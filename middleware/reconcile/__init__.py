"""Compares a request with its conversation, since most clients resend what is already stored.

All of it is pure. Two questions are kept apart, so that a wrong guess about one cannot spoil the other:

- plain.py     the quick way, for the usual requests
- pairing.py   which stored turns the request holds (with splitter.py, shape.py, align.py and obscured.py)
- collate.py   for each, which messages are the same, reworded, hidden or new
- erased.py    what stands in the place of an erased message
- reader.py    what that means, as a `Reading` (with anchor.py, compaction.py, notes.py and attempts.py)
- plan.py      so, what is stored
- outline.py   and what the model is given (with sections.py, preamble.py and asides.py)
"""

from ..messages.likeness import same_but_for_digits
from .asides import Aside
from .collate import size_of_copy
from .erased import kept_erased
from .notes import MAX_FINGERPRINTS
from .outline import Outline, outline_for
from .pairing import MAX_EXAMPLES, common_start, pair_turns, pair_whole
from .plain import read_plain
from .plan import Plan, entries_after, plan_for, replaced_by
from .reader import read
from .reading import Reading, appended
from .shape import words_of
from .transcript import Transcript

__all__ = [
    "MAX_EXAMPLES",
    "MAX_FINGERPRINTS",
    "Aside",
    "Outline",
    "Plan",
    "Reading",
    "Transcript",
    "appended",
    "common_start",
    "entries_after",
    "kept_erased",
    "outline_for",
    "pair_turns",
    "pair_whole",
    "plan_for",
    "read",
    "read_plain",
    "replaced_by",
    "same_but_for_digits",
    "size_of_copy",
    "words_of",
]

"""Finds the later messages that may take back what one says, though they share no word with the question.

Such a message has a word like "actually" or "moved". It is either a brief remark just after the first, or
is largely about the same things.
"""

import numpy as np

from .index import Columns, Index
from .scoring import Mask
from .terms import ends

_JUST_AFTER = 4  # Messages.
_BRIEF = 25  # Tokens.
_SAME_SUBJECT = 0.2  # The least part of its terms that a correction shares with what it corrects.
_MOST_COMPARED = 100  # The nearest and the latest.
_MOST = 2


def corrections_of(place: int, index: Index, columns: Columns, allowed: Mask) -> list[int]:
    """Their places, latest first. A correction may itself be corrected."""
    after = slice(place + 1, None)
    suspects = place + 1 + np.flatnonzero(allowed[after] & (columns.corrects[after] > 0))
    subject = set(index.utterances[place].keys)
    chain = [place]
    for later in ends(suspects.tolist(), _MOST_COMPARED):
        said = index.utterances[later]
        is_afterthought = later - chain[-1] <= _JUST_AFTER and said.tokens <= _BRIEF
        shared = len(subject.intersection(said.keys))
        if is_afterthought or shared >= max(1, _SAME_SUBJECT * len(said.keys)):
            chain.append(later)
    return chain[:0:-1][:_MOST]

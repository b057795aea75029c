"""Finds the later messages that may take back what one says, though they share no word with the question.

Such a message has a word like "actually" or "moved". It is either a brief remark just after the first, or
is largely about the same things, in whichever conversation.
A user can correct anyone, and an assistant only itself.
"""

from .corpus import Corpus
from .scoring import Numbers
from .terms import ends, sought_in

_JUST_AFTER = 4  # Messages.
_BRIEF = 25  # Tokens.
_SAME_SUBJECT = 0.2  # The least part of its terms that a correction shares with what it corrects.
_MOST_COMPARED = 60  # The nearest and the latest.
_MOST = 2


def corrections_of(place: int, corpus: Corpus, correcting: Numbers) -> list[int]:
    """Their places, latest first, among those with such a word. A correction may itself be corrected."""
    suspects = corpus.said_after(place, correcting)
    if len(suspects) == 0:
        return []
    first = corpus.said(place)
    # A speaker's name is no subject: it comes with all that they say.
    name = sought_in(first.speaker, corpus.languages) if first.speaker else []
    name_keys = [key for word in name for key in word.keys]
    subject = set(first.keys).difference(name_keys)
    chain = [place]
    for later in ends(suspects.tolist(), _MOST_COMPARED):
        said = corpus.said(later)
        if said.role not in ("user", first.role):
            continue
        is_just_after = 0 < later - chain[-1] <= _JUST_AFTER and corpus.are_together(later, chain[-1])
        is_afterthought = is_just_after and said.tokens <= _BRIEF
        shared = len(subject.intersection(said.keys))
        if is_afterthought or (shared and shared >= _SAME_SUBJECT * len(said.keys)):
            chain.append(later)
    return chain[:0:-1][:_MOST]

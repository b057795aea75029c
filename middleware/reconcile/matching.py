"""How well one turn of a request matches one stored turn."""

from ..messages import text_of
from ..messages.likeness import DISTINCTIVE, resembles, same_but_for_digits
from .obscured import LIKELY, POSSIBLE, question_says, reply_says
from .shape import Shape, Stored, is_distinctive

WHOLE = 2  # The score of a turn that matches in both question and reply.

_MAX_SEARCHED = 100_000
_LAST_MESSAGES = 12  # Of a question, that are looked for in the stored one.


def is_over(ours: Stored, theirs: Shape) -> bool:
    """A finished turn reopens only at a reply of ours. A client may put its own under every question."""
    return ours.finished and not ours.wrote(theirs.last_key)


def match(theirs: Shape, ours: Stored, is_adjacent: bool, later: int, is_unique: bool = False) -> int:
    """How well two turns match. Half a match counts only where it is unlikely to be chance.

    `later` stored turns follow this one. `is_unique` says that no other has the client's reply.
    """
    if ours.is_obscured and theirs.rounds and (score := _match_obscured(theirs, ours, is_adjacent, later)):
        return score
    key = theirs.last_key
    same_question = _asks_the_same(theirs, ours)
    same_reply = bool(ours.find(key)) if key else ours.void
    is_answered_alike = same_reply or _continues_reply(theirs, ours)
    if is_answered_alike and (same_question or (key and _shares_a_message(theirs, ours))):
        return WHOLE
    if is_answered_alike and key and is_unique and ours.answered and _asks_about_the_same(theirs, ours):
        is_sure = is_distinctive(key) or _shares_calls(theirs, ours) or _only_a_clock_differs(theirs, ours)
        return WHOLE if is_sure else 1
    if same_question:
        is_trusted = is_adjacent or _question_suffices(theirs, ours, later)
    elif same_reply and key:
        is_trusted = is_adjacent or _reply_suffices(theirs, ours, later)
    else:
        is_trusted = _starts_alike(theirs, ours)
    return 1 if is_trusted else 0


def _match_obscured(theirs: Shape, ours: Stored, is_adjacent: bool, later: int) -> int:
    same_reply = bool(ours.find(theirs.last_key)) or _continues_reply(theirs, ours)
    evidence = question_says(theirs, ours, _asks_the_same(theirs, ours)) + reply_says(
        theirs, ours, same_reply
    )
    is_recent = later <= 1
    # Sizes alone may be chance, and a wrong pair could supersede the later turns.
    by_size_alone = ours.erased_question and ours.erased_reply and not _shares_calls(theirs, ours)
    if evidence >= LIKELY + LIKELY:
        return 0 if by_size_alone and not (is_adjacent or is_recent) else WHOLE
    if is_recent and evidence >= LIKELY + POSSIBLE and not (by_size_alone and later):
        return 1
    return 1 if is_adjacent and evidence >= POSSIBLE + POSSIBLE else 0


def _asks_the_same(theirs: Shape, ours: Stored) -> bool:
    """The client may since have taken out context that it had added."""
    if not theirs.question:
        return False
    text = theirs.words[0]
    return theirs.words == ours.words or (bool(text) and text in ours.words[0][:_MAX_SEARCHED])


def _shares_a_message(theirs: Shape, ours: Stored) -> bool:
    """Whether two questions are the same but for notes that have come or gone."""
    if len(theirs.question) < 2:
        return False
    stored_text = ours.words[0][:_MAX_SEARCHED]
    texts = (text_of(message).strip() for message in theirs.question[-_LAST_MESSAGES:])
    return any(text and text in stored_text for text in texts)


def _asks_about_the_same(theirs: Shape, ours: Stored) -> bool:
    return any(resembles(sent, stored) for sent in theirs.question[-2:] for stored in ours.question[-2:])


def _only_a_clock_differs(theirs: Shape, ours: Stored) -> bool:
    sent, stored = theirs.question[-1], ours.question[-1]
    return len(text_of(sent)) >= DISTINCTIVE and same_but_for_digits(sent, stored)


def _continues_reply(theirs: Shape, ours: Stored) -> bool:
    """Whether the client has joined our reply with what a "go on" added to it."""
    written, resent = ours.last_key, theirs.last_key
    if not (ours.finished and written and isinstance(written, str) and isinstance(resent, str)):
        return False
    return resent.startswith(written)


def _question_suffices(theirs: Shape, ours: Stored, later: int) -> bool:
    text, stored_text = theirs.words[0], ours.words[0]
    if len(text) >= DISTINCTIVE:
        return True
    is_at_an_edge = stored_text.startswith(text) or stored_text.endswith(text)
    return not later and ours.answered and is_at_an_edge


def _reply_suffices(theirs: Shape, ours: Stored, later: int) -> bool:
    key = theirs.last_key
    if not theirs.question:
        return later <= 1 or is_distinctive(key)
    if not ours.wrote(key):
        return False
    if ours.question and same_but_for_digits(theirs.question[-1], ours.question[-1]):
        return True
    # Some providers give every call the same id, so a call alone identifies only the latest turn.
    return is_distinctive(key) if isinstance(key, str) else not later


def _starts_alike(theirs: Shape, ours: Stored) -> bool:
    """Whether the client has our first calls under about the same question, and then an ending of its own."""
    return _shares_calls(theirs, ours) and not ours.finished and _asks_about_the_same(theirs, ours)


def _shares_calls(theirs: Shape, ours: Stored) -> bool:
    return bool(theirs.keys) and not isinstance(theirs.keys[0], str) and ours.wrote(theirs.keys[0])

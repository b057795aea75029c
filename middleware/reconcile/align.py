"""Pairs a request's turns with stored ones: a weighted longest common subsequence.

A pair scores 1 if the questions match, 1 if the client's last reply is in the stored turn, and ½ for
directly following the pair before. Only a few likely pairs are tried for each turn, so the work is linear.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable
from heapq import nlargest
from typing import NamedTuple

from ..messages import text_of
from ..messages.likeness import DISTINCTIVE, resembles, same_but_for_digits
from .obscured import LIKELY, POSSIBLE, Obscured, question_says, reply_says
from .shape import Shape, Stored, is_distinctive

WHOLE = 2  # The score of a turn that matches in both question and reply.

_ADJACENT = 0.5
_UNANSWERED = 0.01  # Taken off for a turn that we never answered, which may be a note that moves.
_KEPT_FIRST = 3  # Turns at the start that a client may keep while it drops those in the middle.
_TRIED = 12
_MAX_SEARCHED = 100_000


class Link(NamedTuple):
    """The last pair of an alignment, by the positions of its two turns."""

    score: float
    stored: int
    sent: int
    before: "Link | None"


def align(
    sent: list[Shape], stored: list[Stored], ends_open: bool, notes: Collection[int] = ()
) -> list[Link]:
    """The best alignment, oldest pair first. With `ends_open`, the last turn sent is the one to answer.

    `notes` are the fingerprints of those that the client moves.
    """
    holders: defaultdict[Hashable, list[int]] = defaultdict(list)
    for j, ours in enumerate(stored):
        for key in (ours.words, *ours.index):
            holders[key].append(j)
    obscured = Obscured(stored, notes) if any(ours.is_obscured for ours in stored) else None

    last = len(stored) - 1
    best: list[Link | None] = [None] * (len(stored) + 1)  # best[j] ends before stored turn j.
    latest: Link | None = None  # The best that ends with the last stored turn.
    row: dict[int, Link] = {}
    for i, theirs in enumerate(sent):
        above, row = row, {}
        likely = {*holders[theirs.words][-_TRIED:], *holders[theirs.last_key][-_TRIED:]}
        from_end = last + 1 - len(sent) + i
        likely |= {i, from_end, from_end - 1}
        if obscured:
            likely.update(obscured.candidates(theirs))
        is_unique = len(holders[theirs.last_key]) <= 1
        likely.update(link.stored + 1 for link in nlargest(_TRIED, above.values(), key=_rank))
        is_open = ends_open and i == len(sent) - 1
        for j in likely:
            if not 0 <= j <= last or (is_open and is_over(stored[j], theirs)):
                continue
            previous = above.get(j - 1)
            score = match(theirs, stored[j], previous is not None, last - j, is_unique)
            if obscured and stored[j].is_obscured:
                if i == j == 0 and match(theirs, stored[j], False, 0) == WHOLE:
                    score = WHOLE  # A turn that opens both is as well placed as the last.
                score = obscured.limited(score, theirs)
            if score:
                row[j] = _link(score, j, i, stored, best[j], previous)
        for j, link in sorted(row.items()):
            end = bisect_right(best, link.score, j + 1, key=_score)
            best[j + 1 : end] = [link] * (end - j - 1)
        if last in row and stored[last].wrote(theirs.last_key):
            latest = max(row[last], latest, key=_score)
        if obscured and not row and obscured.is_note(theirs):
            row = above

    anchor = best[-1]
    if anchor and latest and not stored[anchor.stored].answered:
        anchor = latest
    # "Yes", "OK" repeats, so a client that keeps its first and last turns can look like one that edits.
    if anchor and anchor.stored < last - 1 and last in row and _ends_alike(sent, stored):
        rounds = len(sent[-1].rounds)
        is_closer_copy = len(stored[anchor.stored].rounds) == rounds < len(stored[last].rounds)
        if not is_closer_copy:
            anchor = row[last]
    links = []
    while anchor:
        links.append(anchor)
        anchor = anchor.before
    return links[::-1]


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
    texts = (text_of(message).strip() for message in theirs.question[-_TRIED:])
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


def _link(
    score: float, j: int, i: int, stored: list[Stored], best: Link | None, previous: Link | None
) -> Link:
    """The better of going on from the best alignment so far, and from the turns just before these."""
    if not stored[j].answered:
        score -= _UNANSWERED
    link = Link(_score(best) + score, j, i, best)
    # Anything can follow turns that we never answered, since they may be examples.
    if previous and (stored[j - 1].answered or not stored[j].answered):
        return max(link, Link(previous.score + _ADJACENT + score, j, i, previous), key=_score)
    return link


def _ends_alike(sent: list[Shape], stored: list[Stored]) -> bool:
    ends = zip(reversed(sent[_KEPT_FIRST:] or sent[-1:]), reversed(stored), strict=False)
    return all(match(theirs, ours, False, 0) == WHOLE and not ours.is_obscured for theirs, ours in ends)


def _score(link: Link | None) -> float:
    return link.score if link else 0


def _rank(link: Link) -> tuple[float, int]:
    return link.score, link.stored

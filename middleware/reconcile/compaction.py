"""Recognises a client that has replaced old turns, or old rounds of a tool loop, with a recap.

The sign is a gap: the request leaves out several turns that the one before held, and has new text there.
A gap before the anchor can be nothing else. A gap at the end may also be an edit, so it takes more.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..messages import Message
from ..messages.likeness import resembles
from .collate import Collation
from .notes import without_notes
from .pairing import Pairing
from .shape import Shape, Stored, words_of
from .transcript import Transcript

_SEVERAL = 2


class _Gap(NamedTuple):
    """A place where the request leaves something out."""

    turns: range
    rounds: int
    instead: list[Message]  # What the request has there, that the stored turns do not.


def resumes(pairing: Pairing, transcript: Transcript) -> bool:
    """Whether a request holds the turn with which the client went on after it last compacted."""
    number = transcript.state.compacted
    if not number or not pairing.pairs:
        return False
    first = pairing.pairs[0]
    has_only_results = not (first.shape.question or first.passing or pairing.examples)
    return not has_only_results and any(pair.turn.number == number for pair in pairing.pairs)


def compacts_held_part(pairing: Pairing, collations: list[Collation], transcript: Transcript) -> bool:
    """Whether a request is compacted somewhere before its anchor, or continues one that was."""
    if resumes(pairing, transcript):
        return True
    is_expected = bool(transcript.state.compacted) or transcript.client_resends
    for gap in _gaps(pairing, collations, transcript):
        if (is_expected or _left_out(gap, transcript) >= _SEVERAL) and _has_new_text(gap, transcript):
            return True
    return False


def compacts_end(pairing: Pairing, transcript: Transcript) -> bool:
    """Whether a request has a recap in place of all the turns after its anchor, or of all that there are."""
    held = pairing.pairs or pairing.examples
    anchor = held[-1].turn.number if held else 0
    later = [turn for turn in transcript.turns if turn.number > anchor]
    if not later or not pairing.rest:
        return False
    if transcript.client_resends and not pairing.pairs:
        return True

    *finished, newest = without_notes(pairing.rest, transcript.state.passing)
    first_left_out = Stored.of(later[0])
    before_question = [message for shape in finished for message in shape.messages] + newest.question[:-1]
    instead = [message for message in before_question if words_of([message]) not in first_left_out.asked]
    if not instead:
        return False
    if _keeps_question_for_its_answer(newest, first_left_out) or _compacts_again(pairing, transcript):
        return True
    left_out = _left_out(_Gap(range(anchor + 1, later[-1].number + 1), 0, instead), transcript)
    if any(map(transcript.has_asked, instead)):
        return left_out >= _SEVERAL
    may_be_an_edit = bool(pairing.pairs) and not finished  # One with a document before its question.
    return left_out > _SEVERAL and not may_be_an_edit


def _keeps_question_for_its_answer(newest: Shape, left_out: Stored) -> bool:
    """Whether the request has an old question whole, then a recap where its answer was, then a new one."""
    has_old_question = bool(left_out.asked) and left_out.asked <= newest.asked
    return has_old_question and words_of(newest.question[-1:]) not in left_out.asked


def _compacts_again(pairing: Pairing, transcript: Transcript) -> bool:
    """A client that has compacted is believed sooner: when it repeats that request, or starts afresh."""
    compacted = transcript.state.compacted
    if compacted == transcript.turns[-1].number:
        return True
    return bool(compacted and transcript.held) and not pairing.pairs


def _left_out(gap: _Gap, transcript: Transcript) -> int:
    """How many of a gap's turns and rounds the previous request held."""
    if not transcript.held:
        return 0
    oldest_held = transcript.turns[-1].number - transcript.held + 1
    return len(range(max(gap.turns.start, oldest_held), gap.turns.stop)) + gap.rounds


def _gaps(pairing: Pairing, collations: list[Collation], transcript: Transcript) -> Iterator[_Gap]:
    newest = transcript.turns[-1]
    following = pairing.examples[-1].turn.number + 1 if pairing.examples else 1
    if pairing.unloaded:
        following = pairing.pairs[0].turn.number
    for pair, collation in zip(pairing.pairs, collations, strict=True):
        turns = range(following, pair.turn.number)
        following = pair.turn.number + 1
        # Many clients hide the tool traffic of a finished turn.
        is_under_way = pair.turn is newest and not Stored.of(newest).finished
        rounds = collation.rounds_left_out if is_under_way else 0
        if turns or rounds:
            instead = [message for shape in pair.passing for message in shape.messages]
            yield _Gap(turns, rounds, instead + _unknown_in(collation))


def _unknown_in(collation: Collation) -> list[Message]:
    """The client's own messages, up to the last that we know."""
    unknown: list[Message] = []
    confirmed = 0
    for sent, stored, reworded, _ in collation.slots:
        if not sent or sent["role"] == "tool":
            continue
        if not stored or (reworded and not resembles(sent, stored)):
            unknown.append(sent)
        if stored:
            confirmed = len(unknown)
    return unknown[:confirmed]


def _has_new_text(gap: _Gap, transcript: Transcript) -> bool:
    questions = [message for message in gap.instead if message["role"] == "user"]
    return not all(map(transcript.has_asked, questions or gap.instead))

"""Recognises a client that has replaced old turns, or old rounds of a tool loop, with a recap."""

from collections.abc import Iterator
from typing import NamedTuple

from ..messages import Message
from .collate import Collation
from .likeness import resembles
from .notes import without_notes
from .pairing import Pairing
from .shape import Stored, words_of
from .transcript import Transcript

_SEVERAL = 2


class _Gap(NamedTuple):
    """A place where the request leaves something out."""

    turns: range
    rounds: int
    instead: list[Message]  # What the request has there, that the stored turns do not.


def compacts_held_part(pairing: Pairing, collations: list[Collation], transcript: Transcript) -> bool:
    """Whether a request is compacted somewhere before its anchor, or continues one that was."""
    if resumes(pairing, transcript):
        return True
    for gap in _gaps(pairing, collations, transcript):
        is_expected = bool(transcript.state.compacted) or transcript.client_resends
        if (is_expected or _left_out(gap, transcript) >= _SEVERAL) and _has_new_text(gap, transcript):
            return True
    return False


def resumes(pairing: Pairing, transcript: Transcript) -> bool:
    """Whether a request holds the turn with which the client went on after it last compacted."""
    number = transcript.state.compacted
    return bool(number) and any(pair.turn.number == number for pair in pairing.pairs)


def compacts_end(pairing: Pairing, transcript: Transcript) -> bool:
    """Whether a request has a recap in place of the turns after its anchor. Otherwise it may edit them."""
    held = pairing.pairs or pairing.examples
    anchor = held[-1].turn.number if held else 0
    later = [turn for turn in transcript.turns if turn.number > anchor]
    if not later or not pairing.rest:
        return False
    if transcript.client_resends and not pairing.pairs:
        return True
    *finished, newest = without_notes(pairing.rest, transcript.state.passing)
    redone = Stored.of(later[0]).asked
    instead = [message for shape in finished for message in shape.messages] + newest.question[:-1]
    instead = [message for message in instead if words_of([message]) not in redone]
    gap = _Gap(range(anchor + 1, later[-1].number + 1), 0, instead)
    if not instead:
        return False
    if transcript.state.compacted == later[-1].number:  # The compacted request comes again.
        return True
    if not pairing.pairs and transcript.state.compacted and transcript.held:  # It compacts once more.
        return True
    if redone and redone <= newest.asked and words_of(newest.question[-1:]) not in redone:
        return True  # It keeps a question, and has a recap in place of the answer.
    # Two messages in a row are common. It takes more to believe in a recap, unless old questions are in it.
    repeats_questions = any(_is_known(message, transcript) for message in instead)
    return _left_out(gap, transcript) >= (_SEVERAL if repeats_questions else _SEVERAL + 1)


def _left_out(gap: _Gap, transcript: Transcript) -> int:
    """How many of a gap's turns and rounds the previous request held."""
    if not transcript.held:
        return 0
    oldest_held = transcript.turns[-1].number - transcript.held + 1
    return len(range(max(gap.turns.start, oldest_held), gap.turns.stop)) + gap.rounds


def _gaps(pairing: Pairing, collations: list[Collation], transcript: Transcript) -> Iterator[_Gap]:
    newest = transcript.turns[-1]
    following = pairing.examples[-1].turn.number + 1 if pairing.examples else 1
    if pairing.unread:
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
    questions = [message for message in gap.instead if message["role"] == "user"] or gap.instead
    return not all(_is_known(message, transcript) for message in questions)


def _is_known(message: Message, transcript: Transcript) -> bool:
    words = words_of([message])
    return any(words in Stored.of(turn).asked for turn in transcript.turns)

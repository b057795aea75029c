"""What to make of a request's anchor, which is the last stored turn that it holds.

In the examples, Q is a question and A an answer. The stored turns stand before the arrow, the request after.
"""

from ..messages import Message
from .pairing import Pairing
from .shape import Shape, Stored
from .transcript import Transcript


def goes_back(pairing: Pairing, transcript: Transcript) -> bool:
    """Whether the request supersedes all that is stored after its own copy of the anchor."""
    anchor = pairing.pairs[-1]
    later = len(transcript.after(anchor.turn))
    if not later:
        # Q1 call result A1 → Q1 call result: the answer is asked for again.
        return not _brings_late_result(anchor.shape, Stored.of(anchor.turn))
    if not any(Stored.of(pair.turn).answered for pair in reversed(pairing.pairs)):
        # examples Q1 A1 → examples Q2: anything may follow turns that we never answered.
        return False
    # Q1 A1 Q2 A2 → Q1 A1 Q9: an edit. Half a match can redo the last turn, but is too little to undo more.
    return pairing.is_sure or (later == 1 and bool(pairing.rest))


def is_better_appended(pairing: Pairing, transcript: Transcript) -> bool:
    """For an anchor that supersedes nothing: whether the client's copy should count as new after all."""
    anchor = pairing.pairs[-1]
    theirs, ours = anchor.shape, Stored.of(anchor.turn)
    is_newest = not transcript.after(anchor.turn)
    is_open = not pairing.rest
    if theirs.last_key and not ours.find(theirs.last_key):
        # Q1 A1 Q2 A2 Q3 A3 → Q1 A9 Q4: the same question with another answer is another turn.
        return is_open or not is_newest
    # Q1 call Q2 A2 → result: it comes too late to continue its turn.
    is_in_time = is_newest and ours.ends_with(theirs.last_key)
    return is_open and not _has_reply(theirs.messages) and not is_in_time


def _brings_late_result(theirs: Shape, ours: Stored) -> bool:
    """Q1 calls result1 A1 → result2: we have answered without it, and that answer stands."""
    if theirs.question or _has_reply(theirs.messages) or ours.ends_with(theirs.last_key):
        return False
    answered = {message.get("tool_call_id") for message in ours.messages}
    return any(message.get("tool_call_id") not in answered for message in theirs.messages)


def _has_reply(messages: list[Message]) -> bool:
    return any(message["role"] == "assistant" for message in messages)

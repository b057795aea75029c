"""Works out what is new in a request, given that most clients resend what is already stored."""

from ..history.records import Turn
from ..messages import Message, text_of
from .align import align
from .anchor import MAX_EXAMPLES, Alignment
from .merge import merge
from .plan import Plan, difference
from .shape import Stored, reply_key, split

__all__ = ["MAX_EXAMPLES", "Plan", "obvious", "reconcile", "replace_all"]

_MAX_ALIGNED = 4000
_MAX_UNANSWERED = 32


def obvious(sent: list[Message], turns: list[Turn]) -> Plan | None:
    """The plan for the usual requests: one with only new messages, or one that repeats the stored end."""
    if not turns or not sent:
        return Plan(sent)
    replied = next((i for i in range(len(sent), 0, -1) if sent[i - 1]["role"] == "assistant"), 0)
    if not replied and sent[0]["role"] == "user":
        return Plan(sent[_dropped_replies(sent, turns) :] if len(sent) > 1 else sent)
    return Plan(sent[replied:], anchored=True) if replied and _agrees(sent, replied, turns) else None


def reconcile(sent: list[Message], turns: list[Turn], given: list[Turn], exhaustive: bool) -> Plan:
    """The plan for a request that is not `obvious`.

    `turns` is the end of the transcript, and `given` any older turns that may be examples. `exhaustive`
    says that no older turns will be offered.
    """
    known = [turn for turn in given if turn.number < turns[0].number] + turns
    stored = [Stored.of(turn) for turn in known]
    unanswered = {text_of(ours.question[-1]) for ours in stored if ours.void and ours.question}
    theirs = split(sent, _MAX_ALIGNED if exhaustive else len(known) + 8, unanswered)
    aligned = theirs if theirs[-1].rounds else theirs[:-1]
    pairs = align(aligned, stored, [turn.number for turn in known], ends_open=aligned is theirs)
    plan = Alignment(theirs, known, stored, pairs, len(known) - len(turns)).plan() if pairs else Plan(sent)
    finished = len(theirs) - 1  # An open turn can only be a recent one, so it is no reason to look further.
    plan.look_further = not exhaustive and len(pairs) < min(finished, max(1, len(turns) - 2))
    return plan


def replace_all(sent: list[Message], turns: list[Turn]) -> Plan:
    """`sent` is the whole conversation and `turns` the whole transcript. Their common start is kept."""
    kept: list[Message] = []
    for turn, theirs in zip(turns, split(sent, len(sent), ()), strict=False):
        ours = Stored.of(turn)
        if ours.keys[: len(theirs.keys)] != theirs.keys or not theirs.question:
            break
        merged = merge(ours, theirs, is_open=True)
        if len(merged) != len(theirs.messages):
            break
        kept += merged
    return difference(turns, kept + sent[len(kept) :])


def _agrees(sent: list[Message], replied: int, turns: list[Turn]) -> bool:
    """Whether, up to its last reply, a request is word for word the stored end."""
    ours = [message for turn in turns[-replied:] for message in turn.messages][-replied:]
    if len(ours) < replied and turns[0].number == 1:
        return False
    theirs = sent[replied - len(ours) : replied]
    same_words = [m.get("content") or None for m in ours] == [m.get("content") or None for m in theirs]
    return same_words and reply_key(theirs[-1]) == reply_key(ours[-1])


def _dropped_replies(sent: list[Message], turns: list[Turn]) -> int:
    """How many leading messages are the last stored questions, resent without their empty replies."""
    asked: list[str] = []
    resent = 0
    texts = [text_of(message) for message in sent[:-1][:_MAX_UNANSWERED]]
    for turn in reversed(turns[-len(texts) :] if texts else ()):
        ours = Stored.of(turn)
        if not ours.void or len(ours.rounds) > 1:
            break
        asked[:0] = map(text_of, ours.question)
        if asked == texts[: len(asked)]:
            resent = len(asked)
    return resent

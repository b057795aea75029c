"""Where history starts.

Every turn knows its number and the tokens before it, so a cut is two lower bounds that follow from
the newest turn alone. It needs no state, and every replica picks the same one.
"""

from bisect import bisect_left
from typing import NamedTuple

from ..history.records import Summary, Turn
from .policy import Policy

STEP = 0.3


class Cut(NamedTuple):
    number: int = 1
    before: int = 0

    def reaches_past(self, turn: Turn) -> bool:
        """Whether turns older than this one may be inside the cut."""
        return turn.number > self.number and turn.before > self.before

    def apply(self, history: list[Turn]) -> list[Turn]:
        start = bisect_left(history, True, key=lambda t: t.number >= self.number and t.before >= self.before)
        return history[start:]


def stepped(newest: Turn, budget: int, step: int) -> int:
    """The `before` that keeps history within a budget, and moves by whole steps so that the prefix holds."""
    excess, step = newest.before + newest.tokens - budget, max(1, step)
    return min(newest.before, max(0, -(-excess // step) * step))


def cut_for(policy: Policy, newest: Turn, summary: Summary | None) -> Cut:
    turns, tokens = policy.turns, policy.max_tokens
    if policy.policy != "summary":
        return Cut(
            newest.number - turns + 1 if turns else 1,
            stepped(newest, tokens, int(tokens * STEP)) if tokens else 0,
        )
    # Turns wait for the summary until they pass twice the limit.
    number = summary.turn + 1 if summary else 1
    if turns:
        number = max(number, newest.number - 2 * turns + 1)
    if tokens and uncovered(newest, summary, tokens) > 2 * tokens:
        return Cut(number, stepped(newest, 2 * tokens + max(0, newest.tokens - tokens), int(tokens * STEP)))
    return Cut(number)


def uncovered(newest: Turn, summary: Summary | None, limit: int) -> int:
    """Tokens that the summary does not cover, with the newest turn shortened to the limit."""
    return newest.before + min(newest.tokens, limit) - (summary.total if summary else 0)


def summary_due(policy: Policy, newest: Turn, summary: Summary | None) -> bool:
    if policy.turns and newest.number - (summary.turn if summary else 0) > policy.turns:
        return True
    if not (limit := policy.max_tokens):
        return False
    # The newest turn is never folded in, so a long one must not cause a call for the little before it.
    foldable = newest.before - (summary.total if summary else 0)
    return uncovered(newest, summary, limit) > limit and foldable > limit // 8


def older_half(policy: Policy, turns: list[Turn]) -> list[Turn]:
    """Of the uncovered turns, those to fold in so that half the limit remains."""
    newest = turns[-1]
    keep = Cut(
        newest.number - max(1, policy.turns // 2) + 1 if policy.turns else 1,
        stepped(newest, policy.max_tokens // 2, 1) if policy.max_tokens else 0,
    )
    return turns[: -len(keep.apply(turns))]

"""Where history starts.

Every turn knows its number and the tokens before it, so a cut is two lower bounds that follow from
the newest turn alone. It needs no state, and every replica picks the same one.
"""

from bisect import bisect_left
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from ..history.records import Summary, Turn, before_of, number_of
from .policy import Policy

STEP = 0.3  # Of a budget.


class Cut(Struct, frozen=True):
    """Keeps the turns from this number on that have at least so many tokens before them."""

    number: int = 1
    before: int = 0

    def reaches_past(self, turn: Turn) -> bool:
        """Whether turns older than this one may be inside the cut."""
        return turn.number > self.number and turn.before > self.before

    def apply(self, history: list[Turn]) -> list[Turn]:
        start = bisect_left(history, self.number, key=number_of)
        return history[bisect_left(history, self.before, start, key=before_of) :]


def stepped(newest: Turn, budget: int, step: int) -> int:
    """The `before` that keeps history within a budget, and moves by whole steps so that the prefix holds."""
    step = max(1, step)
    excess = max(0, newest.before + newest.tokens - budget)
    return min(newest.before, ceil(excess / step) * step)


def cut_for(policy: Policy, newest: Turn, summary: Summary | None) -> Cut:
    if policy.policy == "summary":
        return _cut_for_summary(policy, newest, summary)
    if policy.turns:
        return Cut(newest.number - policy.turns + 1)
    if policy.max_tokens:
        return Cut(before=stepped(newest, policy.max_tokens, int(policy.max_tokens * STEP)))
    return Cut()


def _cut_for_summary(policy: Policy, newest: Turn, summary: Summary | None) -> Cut:
    """Turns wait for the summary until they pass twice the limit."""
    number = min(newest.number, summary.turn + 1) if summary else 1
    if policy.turns:
        number = max(number, newest.number - 2 * policy.turns + 1)
    limit = policy.max_tokens
    if not limit or _uncovered(newest, summary, limit) <= 2 * limit:
        return Cut(number)
    shortened_by = max(0, newest.tokens - limit)
    return Cut(number, stepped(newest, 2 * limit + shortened_by, int(limit * STEP)))


def _uncovered(newest: Turn, summary: Summary | None, limit: int) -> int:
    """Tokens that the summary does not cover, with the newest turn shortened to the limit."""
    return _foldable(newest, summary) + min(newest.tokens, limit)


def _foldable(newest: Turn, summary: Summary | None) -> int:
    """The uncovered tokens before the newest turn, which is never folded in."""
    return newest.before - summary.total if summary else newest.before


def summary_due(policy: Policy, newest: Turn, summary: Summary | None) -> bool:
    covered = summary.turn if summary else 0
    if policy.turns and newest.number - covered > policy.turns:
        return True
    if not (limit := policy.max_tokens):
        return False
    # A long newest turn must not cause a call for the little before it.
    return _uncovered(newest, summary, limit) > limit and _foldable(newest, summary) > limit // 8


def older_half(policy: Policy, turns: list[Turn]) -> list[Turn]:
    """Of the uncovered turns, those to fold in so that half the limit remains."""
    newest = turns[-1]
    remaining = Cut()
    if policy.turns:
        remaining = Cut(newest.number - max(1, policy.turns // 2) + 1)
    if policy.max_tokens:
        remaining = replace(remaining, before=stepped(newest, policy.max_tokens // 2, 1))
    return turns[: -len(remaining.apply(turns))]

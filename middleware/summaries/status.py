"""Whether a summary is due, being written or failing. It is all read from the log, so replicas agree."""

import time
from typing import Literal

from msgspec.structs import replace

from ..history.log import Log
from ..history.records import Failure
from ..prompt import MemoryPrompt, Policy
from ..prompt.cut import older_half, summary_due
from ..prompt.quoting import summary_size

LONGEST_PAUSE = 300
CAUSE_CHARACTERS = 500  # How much of a failure's message is kept.

Status = Literal["current", "due", "writing", "failing"]


def policy_within(policy: Policy, prompt: MemoryPrompt) -> Policy:
    """The policy, tightened so that turns are folded in before the context window pushes them out.

    Tools, the system prompt and recall all take from the window, so only a prompt shows what is left.
    """
    if (room := prompt.pin.room) is not None:
        for_history = room - min(summary_size(policy), room // 2)
        limit = max(1, for_history * 2 // 3)  # The rest is for the turns that come while it is written.
        if policy.max_tokens is None or limit < policy.max_tokens:
            policy = replace(policy, max_tokens=limit)
    if prompt.gap:
        sent = max(1, len(prompt.history))
        policy = replace(policy, turns=min(sent, policy.turns or sent))
    return policy


async def status_of(log: Log, policy: Policy, prompt: MemoryPrompt) -> tuple[Status, Failure | None]:
    """With the failure of the last attempt, if it failed."""
    failure = await last_failure(log)
    if _is_ahead(log.state.claim):
        return "writing", failure
    if failure:
        return "failing", failure
    if await _is_due(log, policy_within(policy, prompt)):
        return "due", None
    return "current", None


async def awaited_summary(log: Log, policy: Policy, prompt: MemoryPrompt) -> int | None:
    """If a request with this prompt would first wait for a summary, the last turn that it would cover."""
    if not prompt.gap or prompt.is_pinned:
        return None
    policy = policy_within(policy, prompt)
    if not (_is_ahead(log.state.claim) or await may_start(log, policy)):
        return None
    log = log.copy()
    await log.reach(lambda oldest: oldest.number >= prompt.pin.first)
    folded = older_half(policy, log.turns)
    return folded[-1].number if folded else None


async def may_start(log: Log, policy: Policy) -> bool:
    """Whether a summary is due, no one is writing it, and any pause after a failure is over."""
    if _is_ahead(log.state.claim) or not await _is_due(log, policy):
        return False
    failure = await last_failure(log)
    return failure is None or not _is_ahead(failure.retry_at)


async def last_failure(log: Log) -> Failure | None:
    return await log.note(log.state.failure, Failure) if log.state.failure else None


async def _is_due(log: Log, policy: Policy) -> bool:
    await log.reach_back(1)
    _, summary = await log.summary()
    return bool(log.turns) and summary_due(policy, log.turns[-1], summary)


def _is_ahead(moment: int) -> bool:
    """Nothing is set further ahead than the longest pause, so a moment beyond that shows a clock set back."""
    return 0 < moment - time.time() <= LONGEST_PAUSE

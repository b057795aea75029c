"""How a model's context window limits a policy."""

from typing import NamedTuple

from msgspec.structs import replace

from ..support.json import Json, dumps
from .policy import Policy


class Space(NamedTuple):
    free: int  # Tokens left for history and the open turn.
    step: int = 1  # Cuts that the window forces move by this much.


def space_in(window: int, body: Json, taken: int) -> Space:
    """`taken` is for the system prompt and the examples. The reply and the tools need their share too."""
    output = body.get("max_completion_tokens") or body.get("max_tokens") or body.get("max_output_tokens")
    reserve = min(output if isinstance(output, int) else min(4096, window // 8), window // 2)
    tools = len(dumps(body["tools"])) // 3 if body.get("tools") else 0
    # Other tokenizers than ours may count a little more.
    return Space(window * 19 // 20 - reserve - tools - taken, window // 8)


def fit_policy(policy: Policy, window: int | None) -> Policy:
    """A summary must fall due before the window pushes turns out, or they would be in neither."""
    if policy.policy == "summary" and window and (policy.max_tokens or window) > window // 2:
        return replace(policy, max_tokens=max(1, window // 2))
    return policy

"""How a model's context window limits a policy."""

from msgspec import Struct
from msgspec.structs import replace

from ..support import Json, dumps
from .policy import Policy

_OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")


class Space(Struct, frozen=True):
    """Tokens left for history and the open turn."""

    free: int  # With margins, for a prompt that we have a hand in.
    limit: float  # Without, for one that is all the client's.
    step: int = 1  # Cuts that the window forces move by this much.

    def within(self, other: "Space | None") -> "Space":
        if other is None:
            return self
        tighter = self if self.free <= other.free else other
        return replace(tighter, limit=min(self.limit, other.limit))


def space_in(window: int, body: Json, taken: int) -> Space:
    """`taken` is for system messages and the preamble. The reply and the tools need their share too."""
    asked = _output_limit(body)
    reply = min(asked or min(4096, window // 8), window // 2)
    tool_bytes = len(dumps(body["tools"])) if body.get("tools") else 0
    # Other tokenizers than ours may count a little more.
    free = window * 19 // 20 - reply - tool_bytes // 3 - taken
    return Space(free, window - min(asked, reply) - tool_bytes // 5 - taken, window // 8)


def _output_limit(body: Json) -> int:
    for limit in map(body.get, _OUTPUT_LIMITS):
        if isinstance(limit, int):
            return limit
    return 0


def fit_policy(policy: Policy, window: int | None) -> Policy:
    """A summary must fall due before the window pushes turns out, or they would be in neither."""
    if policy.policy == "summary" and window and (policy.max_tokens or window) > window // 2:
        return replace(policy, max_tokens=max(1, window // 2))
    return policy

"""What one upstream accepts in a prompt."""

import re

from msgspec import Struct

from ..messages import REASONING_FIELDS
from ..support import Json


class PromptRules(Struct, frozen=True, eq=False):
    """The defaults give a model back its own reasoning, and no other's."""

    model: str  # Tells this upstream's replies from those of others.
    reasoning: frozenset[str] = REASONING_FIELDS | {"extra_content"}
    signed: frozenset[str] = frozenset(("thinking_blocks",))  # Valid only in the open turn.
    call_id: re.Pattern[str] = re.compile(r"[!-~]{1,40}")  # Others' ids that don't match are replaced.
    hosted_calls: tuple[str, ...] = ()  # How the ids start of calls that a provider answers itself.
    takes_custom_calls: bool = True  # If not, an earlier one goes as a function's.
    reply_defaults: Json = {}
    open_call_defaults: Json = {}
    user_may_follow_result: bool = True
    cache_mark: str = ""  # The field that says where to cache, if it caches nowhere else.
    is_strict: bool = False  # It is known to refuse what breaks these rules, even from a client.

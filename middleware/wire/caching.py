"""The marks at which a provider caches a prompt. `prompt/caching.py` chooses their places."""

from typing import NamedTuple

from ..support import Json
from .blocks import THINKING


class CacheMarks(NamedTuple):
    """How one API spells a mark, and how its provider finds one again."""

    field: str
    value: tuple[str, str]
    sign: bytes  # A body with this in it has the client's own marks.
    text_type: str  # What the API calls a part of text.
    looks_back: bool  # From a mark it finds earlier ones. If not, it matches only the same place.

    def mark(self, messages: list[Json]) -> None:
        """Marks the last of these written messages that can take a mark, if any can."""
        for message in reversed(messages):
            if self._mark_message(message):
                return

    def marked(self, content: object) -> list[Json] | None:
        """Content with a mark on its last part. None if it has no part that can take one."""
        if isinstance(content, str):
            content = [{"type": self.text_type, "text": content}] if content.strip() else []
        if not isinstance(content, list) or not content:
            return None
        *earlier, last = content
        if not isinstance(last, dict) or last.get("type") in THINKING:
            return None
        return [*earlier, last | {self.field: dict([self.value])}]

    def _mark_message(self, message: Json) -> bool:
        is_result_item = message.get("type") == "function_call_output"
        is_input = is_result_item or message.get("role") in ("system", "developer", "user", "tool")
        if not (is_input or self.looks_back):  # OpenAI takes no mark on a reply.
            return False
        name = "output" if is_result_item else "content"
        content = self.marked(message.get(name))
        if content:
            message[name] = content
        return content is not None


CACHE_CONTROL = CacheMarks(
    "cache_control", ("type", "ephemeral"), b'"cache_control"', "text", looks_back=True
)
# `prompt_cache_options` has the same sign, when it says that the client chooses the places.
BREAKPOINTS = CacheMarks(
    "prompt_cache_breakpoint", ("mode", "explicit"), b'"mode":"explicit"', "text", looks_back=False
)

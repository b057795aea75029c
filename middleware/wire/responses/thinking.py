"""A chat reply's signed `thinking_blocks`, carried in a reasoning item's `encrypted_content`.

They are written there as a JSON list, as litellm writes them, so that either of us can read the other's.
"""

from typing import Any

from ...support import Json, dumps, loads


def is_signed(block: Any) -> bool:
    """Whether a provider would take this block back."""
    if not isinstance(block, dict):
        return False
    if block.get("type") == "redacted_thinking":
        return bool(block.get("data"))
    return block.get("type") == "thinking" and bool(block.get("signature"))


def as_encrypted_content(blocks: list[Json]) -> str:
    return dumps(blocks).decode()


def thinking_in(encrypted_content: str) -> list[Json]:
    """The blocks, or none if this is a provider's own encryption, which no other can read."""
    if not encrypted_content.startswith("["):
        return []
    try:
        return list(filter(is_signed, loads(encrypted_content)))
    except (ValueError, RecursionError):
        return []

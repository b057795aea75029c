"""Chat messages: the one form in which every API's conversation is stored and compared.

What we know about a message beyond what was said travels inside it, under keys that no client can set.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

Message = dict[str, Any]

MODEL = "@model"  # The upstream that wrote this reply. Replies that a client supplied have none.
INTERRUPTED = "@interrupted"
ITEMS = "@items"  # The Responses items that this message stands for.
RESPONSE = "@response"  # The id of the response that carried them.
_OURS = frozenset((MODEL, INTERRUPTED, ITEMS, RESPONSE))

SYSTEM_ROLES = ("system", "developer")


def text_of(message: Message) -> str:
    """The words of a message, without its media, calls or reasoning."""
    content = message.get("content")
    if isinstance(content, list):
        content = "\n".join(
            part.get("text") or part.get("refusal") or "" for part in content if is_text(part)
        )
    return content or message.get("refusal") or (message.get("audio") or {}).get("transcript") or ""


def is_text(part: dict[str, Any]) -> bool:
    return part.get("type") in ("text", "refusal")


def is_link(part: dict[str, Any]) -> bool:
    """Whether a provider has to fetch this media, rather than finding it in the message."""
    inner = part.get(part["type"])
    fields = inner if isinstance(inner, dict) else {"url": inner}
    return "file_id" in fields or str(fields.get("url"))[:4].lower() == "http"


def media_of(message: Message) -> list[dict[str, Any]]:
    content = message.get("content")
    return [part for part in content if not is_text(part)] if isinstance(content, list) else []


def calls_of(message: Message) -> list[dict[str, Any]]:
    return message.get("tool_calls") or []


def signature_of(call: dict[str, Any]) -> tuple[str, str]:
    """The name and the arguments of a function call or a custom tool call."""
    inner = call.get("function") or call.get("custom") or {}
    return inner.get("name") or "", inner.get("arguments") or inner.get("input") or ""


def bare_id(call_id: str | None) -> str:
    """A call's id without the Gemini signature that litellm adds to it and some clients cut off."""
    return (call_id or "").partition("__thought__")[0]


def is_blank(message: Message) -> bool:
    return not (
        text_of(message).strip() or calls_of(message) or media_of(message) or message.get("function_call")
    )


def public(message: Message) -> Message:
    return {key: value for key, value in message.items() if key not in _OURS}


def is_public(messages: Iterable[Message]) -> bool:
    return _OURS.isdisjoint(chain.from_iterable(messages))


def as_lines(messages: Iterable[Message]) -> list[str]:
    """A plain-text transcript, for quoting to a model."""
    lines = []
    for message in messages:
        words = [text_of(message).strip(), *(f"[{part.get('type')}]" for part in media_of(message))]
        words += ["[calls {}({})]".format(*signature_of(call)) for call in calls_of(message)]
        if line := " ".join(filter(None, words)):
            lines.append(f"{message['role']}: {line}")
    return lines

"""Chat messages: the one form in which every API's conversation is stored and compared.

What we know about a message beyond what was said travels inside it, under keys that no client can set.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

Message = dict[str, Any]

# Stored with a message.
MODEL = "@model"  # The upstream that wrote this reply. Replies that a client supplied have none.
INTERRUPTED = "@interrupted"
ITEMS = "@items"  # The Responses items that this message stands for.
BLOCKS = "@blocks"  # Anthropic's content blocks, where they hold more than this message does.
SETTINGS = "@settings"  # The other fields of a system message in Anthropic's list, such as its effort.
RESPONSE = "@response"  # The id of the response that carried them.
PREFILL = "@prefill"  # How many of this reply's first characters the client supplied.
REWORDED = "@reworded"  # How often the client has changed this message.
ERASED = "@erased"  # Marks a placeholder. `erased.py` says what it holds.
# For the length of one request.
WIRE = "@wire"  # The Responses items exactly as the client wrote them.
WRITTEN = "@written"  # Its share of an Anthropic message, exactly as the client wrote it.
SENT = "@sent"  # In a prompt, marks the client's own message. The value is our stored copy, or None.
NEVER_STORED = frozenset((WIRE, WRITTEN, SENT))
_OURS = NEVER_STORED | {MODEL, INTERRUPTED, ITEMS, BLOCKS, SETTINGS, RESPONSE, PREFILL, REWORDED, ERASED}

NO_TEXT = "[Empty]"  # Sent in place of an empty message, which some providers refuse.

SYSTEM_ROLES = ("system", "developer")
# Where OpenAI-compatible servers put a reply's reasoning.
REASONING_FIELDS = frozenset(
    ("reasoning_content", "reasoning", "reasoning_details", "reasoning_items", ITEMS, BLOCKS)
)

_PLAIN_ITEMS = ("message", "reasoning", None)
_PLAIN_BLOCKS = ("text", "thinking", "redacted_thinking", "tool_use")


def text_of(message: Message) -> str:
    """The words of a message, without its media, calls or reasoning fields."""
    content = message.get("content")
    if content and isinstance(content, str):
        return content
    if isinstance(content, list):
        content = "\n".join(_text_of_part(part) for part in content if is_text(part))
    if content:
        return str(content)
    audio = message.get("audio") or {}
    return message.get("refusal") or audio.get("transcript") or ""


def _text_of_part(part: dict[str, Any]) -> str:
    return part.get("text") or part.get("refusal") or ""


def spoken_text(message: Message) -> str:
    """Like `text_of`, without the <think> block that may open a reply."""
    text = text_of(message)
    if message["role"] == "assistant" and text.lstrip().startswith("<think>"):
        return text.partition("</think>")[2].lstrip()
    return text


def is_text(part: dict[str, Any]) -> bool:
    return part.get("type") in ("text", "refusal")


def is_link(part: dict[str, Any]) -> bool:
    """Whether a provider has to fetch this media, rather than finding it in the message."""
    source = part.get(part["type"])
    if isinstance(source, dict):
        if "file_id" in source:
            return True
        source = source.get("url")
    return str(source)[:4].lower() == "http"


def media_of(message: Message) -> list[dict[str, Any]]:
    """The parts of a message that are not text, and the pictures that a reply made."""
    content = message.get("content")
    media = [part for part in content if not is_text(part)] if isinstance(content, list) else []
    if isinstance(pictures := message.get("images"), list):
        media += [part for part in pictures if isinstance(part, dict) and isinstance(part.get("type"), str)]
    return media


def calls_of(message: Message) -> list[dict[str, Any]]:
    return message.get("tool_calls") or []


def signature_of(call: dict[str, Any]) -> tuple[str, str]:
    """The name and the arguments of a function call or a custom tool call."""
    inner = call.get("function") or call.get("custom") or {}
    arguments = inner.get("arguments") or inner.get("input")
    return inner.get("name") or "", arguments or ""


def short_id(call_id: str | None) -> str:
    """A call's id without what was attached after a double underscore, which some clients cut off."""
    return (call_id or "").partition("__")[0]


def answers(result: Message, call_id: str | None) -> bool:
    """Whether a message is the result of the call with this id."""
    if result["role"] != "tool":
        return False
    return (result.get("tool_call_id") or "") in (call_id or "", short_id(call_id))


def actions_of(message: Message) -> list[dict[str, Any]]:
    """A message's items or blocks other than words and reasoning, such as a search or a picture made."""
    if BLOCKS in message:
        return [block for block in message[BLOCKS] if block["type"] not in _PLAIN_BLOCKS]
    return [item for item in message.get(ITEMS, ()) if item.get("type") not in _PLAIN_ITEMS]


def is_blank(message: Message) -> bool:
    """Whether a chat model would find nothing in this message."""
    if spoken_text(message).strip():
        return False
    return not any((calls_of(message), media_of(message), message.get("function_call"), message.get("audio")))


def is_prefill(last: Message) -> bool:
    """Whether a request's last message is the start of a reply, for the model to go on with."""
    return last["role"] == "assistant" and not calls_of(last) and not actions_of(last)


def join_prefill(prefill: Message, reply: Message) -> Message:
    """One message of a prefill and its continuation. Some servers repeat the prefill, and some do not."""
    start, rest = text_of(prefill), text_of(reply)
    if not start:
        return reply
    if rest.startswith(start):
        return reply | {PREFILL: len(start)}
    joined = reply | {"content": start + rest, PREFILL: len(start)}
    if ITEMS in reply:
        joined[ITEMS] = [{"type": "message", "role": "assistant", "content": start}, *reply[ITEMS]]
    if BLOCKS in reply:
        joined[BLOCKS] = [{"type": "text", "text": start}, *reply[BLOCKS]]
    return joined


def opens_turn(role: str, previous_role: str | None) -> bool:
    """Whether a message starts a turn. A screenshot or a reminder that follows a tool result does not."""
    return previous_role is None or (role == "user" and previous_role == "assistant")


def public(message: Message) -> Message:
    """A message without our own keys."""
    shown = dict(message)
    for key in _OURS.intersection(message):
        del shown[key]
    return shown


def is_public(messages: Iterable[Message]) -> bool:
    return _OURS.isdisjoint(chain.from_iterable(messages))


def storable(message: Message) -> Message:
    """A message without what lasts for one request only."""
    if NEVER_STORED.isdisjoint(message):
        return message
    return {key: value for key, value in message.items() if key not in NEVER_STORED}


def said_in(message: Message) -> str:
    """A message as plain text, with its media and calls in brackets."""
    words = [spoken_text(message).strip()]
    words += [f"[{part.get('type')}]" for part in media_of(message)]
    words += ["[calls {}({})]".format(*signature_of(call)) for call in calls_of(message)]
    return " ".join(filter(None, words))


def as_lines(messages: Iterable[Message]) -> list[str]:
    """A plain-text transcript, for quoting to a model."""
    return [f"{message['role']}: {said}" for message in messages if (said := said_in(message))]

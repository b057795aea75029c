"""Turns a message of OpenAI's, Anthropic's or Ollama's into chat messages.

History is replayed from `content` and tool calls alone. So content that stands anywhere else is either
moved there, or refused by its name. Reasoning is kept for the transcript: it is valid only for the model
that wrote it, which a file does not tell.
"""

import re
from typing import Any

from msgspec import convert

from middleware.messages import Message, is_text, public
from middleware.support import Json, dumps

from ..verify import require
from .parts import describe, picture_part, text_part, to_parts, unusable

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_ALIASES = {"human": "user", "ai": "assistant"}
_LISTED = ("id", "created_at", "status", "turn", "tokens", "model", "type")  # What a listing adds.

_CONTENT_FIELDS = frozenset(("content", "tool_calls", "function_call", "refusal", "audio", "images"))
_REPLY_FIELDS = ("tool_calls", "function_call", "audio")
# Fields that are about a message, and are not what it said.
_DESCRIPTIVE = re.compile(
    r"""meta | usage | reasoning | thinking | annotations | citations | logprobs | timings | _at$
    | time_?stamp | ^(tags|author|sender|user|stop_\w+|container|context_management|extra_content)$
    | ^(cache_control|provider_specific_fields|prompt_cache_breakpoint|children_?ids|models|feedback)$""",
    re.IGNORECASE | re.VERBOSE,
)
_NAMES_CONTENT = re.compile(
    r"(text|content|body|message|output|result|image|audio|video|file|document|attachment)s?(_?(url|data))?",
    re.IGNORECASE,
)
_REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_content")


def to_chat(value: Json) -> list[Message]:
    """One message, or several: Anthropic's tool results are blocks, and in chat each is a message."""
    message = {key: item for key, item in public(value).items() if key not in _LISTED}
    message["role"] = _role(value["role"])
    _check_fields(message)
    if message["role"] == "assistant":
        return [_reply(message)]
    return _inputs(message)


def tool_result(call_id: str | None, content: Any) -> Message:
    if not isinstance(content, str):
        content = to_parts(content) or ""
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def function_call(call_id: str | None, name: str | None, arguments: Any) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": _as_text(arguments)}}


def reasoning_in(block: Json) -> str:
    """The readable text of a reasoning block or item."""
    parts = [part for name in ("summary", "content") for part in convert(block.get(name) or [], list[Json])]
    texts = [block.get("thinking"), block.get("reasoning"), *(part.get("text") for part in parts)]
    return "\n".join(text for text in texts if isinstance(text, str))


def _role(given: Any) -> str:
    role = str(given).strip().lower()
    role = _ALIASES.get(role, role)
    require(role in _ROLES, f"The role `{role[:40]}` is unknown. Use one of: {', '.join(_ROLES)}")
    return role


def _check_fields(message: Message) -> None:
    strays = [name[:60] for name, value in message.items() if _is_stray_content(name, value)]
    if _CONTENT_FIELDS.isdisjoint(message):
        hint = f". Give `{strays[0]}` as that" if strays else ""
        raise ValueError(f"It has no `content`{hint}")
    if strays:
        raise unusable(f"The field `{strays[0]}`")
    misplaced = ("images",) if message["role"] == "assistant" else _REPLY_FIELDS
    for name in misplaced:
        if message.get(name):
            raise unusable(f"With the role {message['role']}, the field `{name}`")


def _is_stray_content(name: str, value: Any) -> bool:
    """Whether a field that chat lacks seems to hold content. A number or a plain label does not."""
    if not value or name in _CONTENT_FIELDS or _DESCRIPTIVE.search(name):
        return False
    if isinstance(value, str):
        return value.startswith("data:") or _NAMES_CONTENT.fullmatch(name) is not None
    return isinstance(value, list | dict)


def _inputs(message: Message) -> list[Message]:
    """What a user, a tool or the system said: first any tool results among it, and then the rest."""
    images = convert(message.pop("images", None) or [], list[Any])
    content = message.get("content")
    if not images and not isinstance(content, list):
        return [message]
    blocks: list[Any] = content if isinstance(content, list) else [content]
    results = [_anthropic_result(block) for block in blocks if _type_of(block) == "tool_result"]
    parts = to_parts([block for block in blocks if _type_of(block) != "tool_result"])
    parts += map(picture_part, images)
    if results and not parts:
        return results
    return [*results, message | {"content": parts}]


def _anthropic_result(block: Json) -> Message:
    content = block.get("content")
    if block.get("is_error"):
        content = [text_part("[Error]"), content]
    return tool_result(block.get("tool_use_id"), content)


def _reply(message: Message) -> Message:
    match message.get("audio"):
        case None | {"transcript": str()}:
            pass
        case _:
            raise unusable("`audio` with no `transcript`")
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [_call(call) for call in convert(calls, list[Json])]
    if legacy_call := message.get("function_call"):
        message["function_call"] = _function(convert(legacy_call, Json))
    if isinstance(message.get("content"), list):
        _sort_blocks(message)
    return message


def _sort_blocks(reply: Message) -> None:
    """Leaves a reply's text in its content, and moves its calls and reasoning to their own fields."""
    parts: list[Json] = []
    calls = reply.get("tool_calls") or []
    listed_ids = [call.get("id") for call in calls]  # LangChain has each call in both places.
    thoughts = []
    for block in reply["content"]:
        kind = _type_of(block)
        if kind in _REASONING_BLOCKS:
            thoughts.append(reasoning_in(block))
        elif kind != "tool_use":
            parts += _text_parts(block)
        elif block.get("id") not in listed_ids:
            calls.append(function_call(block.get("id"), block.get("name"), block.get("input")))
    reply["content"] = parts or None
    if calls:
        reply["tool_calls"] = calls
    if any(thoughts):
        reply.setdefault("reasoning_content", "\n".join(filter(None, thoughts)))


def _text_parts(block: Any) -> list[Json]:
    parts = to_parts(block)
    if not all(map(is_text, parts)):
        name = describe(block) if isinstance(block, dict) else "A block that is not text"
        raise unusable(f"{name}, in a reply,")
    return parts


def _call(call: Json) -> Json:
    if isinstance(call.get("function"), dict):
        return {"type": "function"} | call | {"function": _function(call["function"])}
    require(call.get("custom"), "Each of `tool_calls` needs a `function`, with its `name` and `arguments`")
    return call


def _function(function: Json) -> Json:
    return function | {"arguments": _as_text(function.get("arguments"))}


def _as_text(arguments: Any) -> str:
    if isinstance(arguments, str):
        return arguments
    return "{}" if arguments is None else dumps(arguments).decode()


def _type_of(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None

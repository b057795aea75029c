"""LangChain's saved messages, as `messages_to_dict` writes them, to chat messages."""

from typing import Any

from msgspec import Struct, convert

from middleware.messages import Message
from middleware.support import Json

from .chat_form import function_call

_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "invalid_tool_call", "function_call", "custom_tool_call")
# What models' integrations put in `additional_kwargs` that is content.
_EXTRA_CONTENT = ("tool_calls", "function_call", "refusal", "audio", "images", "tool_outputs", "attachments")


class _Call(Struct):
    name: str | None = None
    args: Any = None
    id: str | None = None


class _Data(Struct):
    content: str | list[str | Json] | None
    role: str | None = None
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[_Call] | None = None
    invalid_tool_calls: list[_Call] | None = None
    additional_kwargs: Json | None = None


class _Saved(Struct):
    type: str
    data: _Data


def to_message(value: Json) -> Message:
    """The message with OpenAI's fields. Its role and its blocks may still be in LangChain's words."""
    saved = convert(value, _Saved)
    data = saved.data
    extra = data.additional_kwargs or {}
    kind = saved.type.strip().lower().removesuffix("messagechunk")
    role = data.role if kind == "chat" else extra.get("__openai_role__", kind)

    fields = {name: extra.get(name) for name in _EXTRA_CONTENT}
    fields |= {"name": data.name, "tool_call_id": data.tool_call_id}
    content = data.content
    if calls := _calls(data):
        fields["tool_calls"] = calls
        if isinstance(content, list):
            content = [block for block in content if not _repeats_a_call(block)]
    return {"role": role, "content": content} | {name: field for name, field in fields.items() if field}


def _calls(data: _Data) -> list[Json]:
    calls = [*(data.tool_calls or ()), *(data.invalid_tool_calls or ())]
    return [function_call(call.id, call.name, call.args) for call in calls]


def _repeats_a_call(block: str | Json) -> bool:
    return isinstance(block, dict) and block.get("type") in _CALL_BLOCKS

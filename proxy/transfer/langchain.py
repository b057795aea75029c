"""LangChain's saved messages, as `messages_to_dict` writes them, to chat messages."""

from typing import Any

from msgspec import Struct, convert

from middleware.messages import Message, is_text
from middleware.support.json import Json, dumps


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
    """The role may still be LangChain's word for it."""
    saved = convert(value, _Saved)
    data, extra = saved.data, saved.data.additional_kwargs or {}
    kind = saved.type.strip().lower().removesuffix("messagechunk")
    content: Any = data.content
    if isinstance(content, list):
        parts = [_part(block) for block in content]
        # A reply's other blocks are one provider's reasoning, and copies of its tool calls.
        content = [part for part in parts if kind != "ai" or is_text(part)] or ""
    calls = [_call(call) for call in (data.tool_calls or []) + (data.invalid_tool_calls or [])]
    optional = {
        "name": data.name,
        "tool_call_id": data.tool_call_id,
        "tool_calls": calls or extra.get("tool_calls"),
        "function_call": extra.get("function_call"),
        "refusal": extra.get("refusal"),
    }
    role = data.role if kind == "chat" else extra.get("__openai_role__", kind)
    return {"role": role, "content": content} | {key: item for key, item in optional.items() if item}


def _call(call: _Call) -> Json:
    arguments = call.args if isinstance(call.args, str) else dumps(call.args or {}).decode()
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _part(block: Any) -> Json:
    """A block that chat has no form for is kept as it is."""
    match block:
        case str(text) | {"type": "text" | "text-plain", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "image", "source": {"media_type": mime, "data": data}}:
            return _part({"type": "image", "mime_type": mime, "base64": data})
        case {"source_type": "base64", "data": data, **rest}:
            return _part(rest | {"base64": data})
        case {"type": "image", "url": url} | {"type": "image", "source": {"url": url}}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image", "base64": data, "mime_type": mime}:
            return {"type": "image_url", "image_url": {"url": f"data:{mime};base64,{data}"}}
        case {"type": "audio", "base64": data, "mime_type": str(mime)}:
            return {"type": "input_audio", "input_audio": {"data": data, "format": mime.rpartition("/")[2]}}
        case {"type": "file", "base64": data, "mime_type": mime}:
            file = {"file_data": f"data:{mime};base64,{data}", "filename": block.get("filename", "file")}
            return {"type": "file", "file": file}
        case {"type": "file", "file_id": id} | {"type": "file", "source_type": "id", "id": id}:
            return {"type": "file", "file": {"file_id": id}}
    return convert(block, Json)

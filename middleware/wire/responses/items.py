"""Responses items to chat messages and back.

A message keeps the items that it stands for, so that what chat cannot express (encrypted reasoning,
built-in tools) goes back unchanged to the model that wrote it.
"""

from typing import Any

from msgspec import Struct

from ...messages import INTERRUPTED, ITEMS, Message, calls_of, is_text, signature_of, text_of
from ...support.json import Json, dumps
from ..chat.schema import Part


class Item(Struct, gc=False):
    """The parts of an item that we rely on."""

    type: str | None = None
    id: str | None = None
    role: str | None = None
    content: str | list[Part] | None = None
    call_id: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        is_message = self.type == "message" or (self.type is None and self.id is None)
        if (is_message or self.role) and self.role not in (
            "system",
            "developer",
            "user",
            "assistant",
            "tool",
        ):
            raise ValueError("a message needs a role of system, developer, user or assistant")


def kind_of(item: Json) -> str:
    return item.get("type") or ("message" if item.get("role") else "item_reference")


def to_messages(items: list[Json]) -> list[Message]:
    """Items that a model wrote one after another are one message."""
    messages: list[Message] = []
    run: list[Json] = []
    for item in items:
        if (message := _input(item)) is None:
            run.append(item)
            continue
        if run:
            messages.append(to_reply(run))
            run = []
        messages.append(message)
    return [*messages, to_reply(run)] if run else messages


def to_reply(items: list[Json]) -> Message:
    texts, refusals, calls = [], [], []
    for item in items:
        if kind_of(item) == "message":
            content = item.get("content") or ""
            for part in [{"text": content}] if isinstance(content, str) else content:
                texts.append(part.get("text") or "")
                refusals.append(part.get("refusal") or "")
        elif item.get("call_id") and item.get("execution") != "server":
            arguments = item.get("arguments")
            if not isinstance(arguments, str):
                arguments = _json(
                    {key: item[key] for key in ("arguments", "input", "action", "operation") if key in item}
                )
            function = {"name": item.get("name") or item["type"], "arguments": arguments}
            calls.append({"id": item["call_id"], "type": "function", "function": function})
    extras = {"refusal": "".join(refusals), "tool_calls": calls}
    reply = {"role": "assistant", "content": "".join(texts) or None, ITEMS: items}
    return reply | {key: value for key, value in extras.items() if value}


def _input(item: Json) -> Message | None:
    """The message for an item that the client's side wrote."""
    kind = kind_of(item)
    if kind == "message" and item["role"] != "assistant":
        content = item.get("content") or ""
        if item["role"] == "user" and isinstance(content, str):
            return {"role": "user", "content": content}
        return {"role": item["role"], "content": _chat_content(content), ITEMS: [item]}
    if kind.endswith("_output") and item.get("execution") != "server":
        output = item.get("output", "")
        result = {"role": "tool", "tool_call_id": item.get("call_id"), "content": _output_text(output)}
        return (
            result if kind == "function_call_output" and isinstance(output, str) else result | {ITEMS: [item]}
        )
    if kind.endswith("_response"):
        return {"role": "user", "content": f"[{kind}]", ITEMS: [item]}
    return None


def _output_text(output: Any) -> str:
    if isinstance(output, str):
        return output
    parts = output if isinstance(output, list) else [output]
    return "\n".join(
        str(part.get("text") or f"[{part['type']}]")
        if isinstance(part, dict) and "type" in part
        else _json(part)
        for part in parts
    )


def _chat_content(content: str | list[Json]) -> str | list[Json]:
    if isinstance(content, str):
        return content
    parts = [_chat_part(part) for part in content]
    return parts[0]["text"] if len(parts) == 1 and is_text(parts[0]) else parts


def _chat_part(part: Json) -> Json:
    if part["type"] == "input_image" and part.get("image_url"):
        detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
        return {"type": "image_url", "image_url": {"url": part["image_url"], **detail}}
    if part["type"] == "input_file" and not part.get("file_url"):
        return {"type": "file", "file": {key: value for key, value in part.items() if key != "type"}}
    if part["type"] == "input_audio":
        return part
    return {"type": "text", "text": part["text"] or "" if "text" in part else f"[{part['type']}]"}


def to_items(message: Message) -> list[Json]:
    if ITEMS in message:
        return list(message[ITEMS])
    role, content = message["role"], message.get("content")
    if role == "tool":
        return [
            {
                "type": "function_call_output",
                "call_id": message.get("tool_call_id"),
                "output": text_of(message),
            }
        ]
    if role != "assistant":
        content = [_item_part(part) for part in content] if isinstance(content, list) else content or ""
        return [{"role": "user" if role == "function" else role, "content": content}]
    # OpenAI lets a message leave out its type, but llama.cpp refuses a reply without one.
    items: list[Json] = (
        [{"type": "message", "role": role, "content": text}] if (text := text_of(message)) else []
    )
    for call in calls_of(message):
        name, arguments = signature_of(call)
        items.append(
            {"type": "function_call", "call_id": call.get("id"), "name": name, "arguments": arguments}
        )
    return items


def _item_part(part: Json) -> Json:
    inner = part.get(part["type"])
    if is_text(part):
        return {"type": "input_text", "text": inner or ""}
    if part["type"] == "image_url":
        image = inner if isinstance(inner, dict) else {"url": inner}
        return {"type": "input_image", "image_url": image.get("url"), "detail": image.get("detail") or "auto"}
    return {"type": "input_file", **inner} if part["type"] == "file" and isinstance(inner, dict) else part


def _json(value: Any) -> str:
    return dumps(value).decode()


def listed_items(message: Message, message_id: str) -> list[Json]:
    """A message in the fuller form that the Conversations API lists."""
    items = []
    for position, item in enumerate(to_items(message)):
        kind = kind_of(item)
        listed = {"status": "incomplete" if INTERRUPTED in message else "completed", **item, "type": kind}
        listed["id"] = item.get("id") or f"{message_id}_{position}"
        if kind == "message" and isinstance(text := item.get("content"), str):
            part = (
                {"type": "output_text", "annotations": []}
                if item["role"] == "assistant"
                else {"type": "input_text"}
            )
            listed["content"] = [part | {"text": text}]
        items.append(listed)
    return items

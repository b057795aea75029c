"""Responses items to chat messages and back.

A message keeps the items that it stands for, so that what chat cannot express (encrypted reasoning,
built-in tools, kinds that we do not know) goes back unchanged.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from ...messages import INTERRUPTED, ITEMS, WIRE, Message, calls_of, is_text, signature_of, text_of
from ...messages.erased import ERASED_TEXT
from ...support import Json, dumps
from ..chat.schema import Part

_ROLES = ("system", "developer", "user", "assistant", "tool")


class Item(Struct, gc=False):
    """The parts of an item that we rely on."""

    type: str | None = None
    id: str | None = None
    role: str | None = None
    content: str | list[Part] | None = None
    call_id: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.role in _ROLES:
            return
        is_message = self.type == "message" or (self.type is None and self.id is None)
        if is_message or self.role:
            raise ValueError("a message needs a role of system, developer, user or assistant")


def input_items(body: Json) -> list[Json]:
    sent = body.get("input") or []
    return [{"role": "user", "content": sent}] if isinstance(sent, str) else sent


def kind_of(item: Json) -> str:
    kind: str = item.get("type") or ("message" if item.get("role") else "item_reference")
    return kind


def client_calls(items: list[Json]) -> list[Json]:
    """The calls that the client has to answer. The provider runs the others itself."""
    answered = {item.get("call_id") for item in items if kind_of(item).endswith("_output")}
    calls = (item for item in items if kind_of(item).endswith("_call") and item.get("call_id"))
    return [call for call in calls if call["call_id"] not in answered and not _ran_on_server(call)]


def to_messages(items: list[Json]) -> list[Message]:
    return [to_message(group) for group in by_message(items)]


def by_message(items: list[Json]) -> Iterator[list[Json]]:
    """The items of each message. Those that a model wrote one after another are one message."""
    run: list[Json] = []
    for item in items:
        if not _is_input(item):
            run.append(item)
            continue
        if run:
            yield run
            run = []
        yield [item]
    if run:
        yield run


def to_message(items: list[Json]) -> Message:
    """The message for one of the groups of `by_message`."""
    if not (items and _is_input(items[0])):
        return to_reply(items)
    (item,) = items
    kind = kind_of(item)
    if kind == "message":
        content = item.get("content") or ""
        message = {"role": item["role"], "content": _chat_content(content)}
        chat_says_it_all = item["role"] == "user" and isinstance(content, str)
    elif _is_result(item):
        output = item.get("output", "")
        message = {"role": "tool", "tool_call_id": item.get("call_id"), "content": _output_text(output)}
        chat_says_it_all = kind == "function_call_output" and isinstance(output, str)
    else:
        message = {"role": "user", "content": f"[{kind}]"}
        chat_says_it_all = False
    return message if chat_says_it_all else message | {ITEMS: items}


def to_reply(items: list[Json]) -> Message:
    text = refusal = ""
    may_have_calls = False
    for item in items:
        if kind_of(item) != "message":
            may_have_calls = True
            continue
        for part in _parts_of(item):
            text += part.get("text") or ""
            refusal += part.get("refusal") or ""
    reply: Message = {"role": "assistant", "content": text or None, ITEMS: items}
    if refusal:
        reply["refusal"] = refusal
    if may_have_calls and (calls := client_calls(items)):
        reply["tool_calls"] = [_chat_call(call) for call in calls]
    return reply


def _is_input(item: Json) -> bool:
    """Whether the client's side wrote an item."""
    kind = kind_of(item)
    if kind == "message":
        return bool(item["role"] != "assistant")
    return _is_result(item) or kind.endswith("_response")


def _is_result(item: Json) -> bool:
    kind = kind_of(item)
    return (kind.endswith("_call_output") or kind == "tool_search_output") and not _ran_on_server(item)


def _ran_on_server(item: Json) -> bool:
    return item.get("execution") == "server"


def _parts_of(item: Json) -> list[Json]:
    content = item.get("content") or ""
    return [{"text": content}] if isinstance(content, str) else content


def _chat_call(item: Json) -> Json:
    arguments = item.get("arguments")
    if not isinstance(arguments, dict | str):
        arguments = {key: item[key] for key in ("arguments", "input", "action", "operation") if key in item}
    if not isinstance(arguments, str):
        arguments = dumps(arguments).decode()
    function = {"name": item.get("name") or item["type"], "arguments": arguments}
    return {"id": item["call_id"], "type": "function", "function": function}


def _output_text(output: Any) -> str:
    if isinstance(output, str):
        return output
    if isinstance(output, list):
        return "\n".join(map(_output_text, output))
    if isinstance(output, dict) and "type" in output:
        return str(output.get("text") or f"[{output['type']}]")
    return dumps(output).decode()


def _chat_content(content: str | list[Json]) -> str | list[Json]:
    if isinstance(content, str):
        return content
    parts = [_chat_part(part) for part in content]
    if len(parts) == 1 and is_text(parts[0]):
        return str(parts[0]["text"])
    return parts


def _chat_part(part: Json) -> Json:
    kind = part["type"]
    if kind == "input_image" and part.get("image_url"):
        image = {"url": part["image_url"]}
        if part.get("detail") in ("low", "high"):
            image["detail"] = part["detail"]
        return {"type": "image_url", "image_url": image}
    if kind == "input_file" and not part.get("file_url"):
        return {"type": "file", "file": {key: value for key, value in part.items() if key != "type"}}
    if kind == "input_audio":
        return part
    return {"type": "text", "text": part.get("text", f"[{kind}]") or ""}


def to_items(message: Message) -> list[Json]:
    if WIRE in message:
        return list(message[WIRE])
    if ITEMS in message:
        return list(message[ITEMS])
    role = message["role"]
    if role == "tool":
        call_id = message.get("tool_call_id")
        return [{"type": "function_call_output", "call_id": call_id, "output": text_of(message)}]
    if role == "assistant":
        return _reply_items(message)
    content = message.get("content") or ""
    if isinstance(content, list):
        content = [_item_part(part) for part in content]
    return [{"role": "user" if role == "function" else role, "content": content}]


def _reply_items(reply: Message) -> list[Json]:
    items: list[Json] = []
    if text := text_of(reply):
        # OpenAI lets a message leave out its type, but some servers refuse a reply without one.
        items.append({"type": "message", "role": "assistant", "content": text})
    for call in calls_of(reply):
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
    if part["type"] == "file" and isinstance(inner, dict):
        return {"type": "input_file", **inner}
    return part


def listed_items(message: Message, message_id: str) -> list[Json]:
    """A message in the fuller form that the Conversations API lists."""
    status = "incomplete" if INTERRUPTED in message else "completed"
    items = []
    for position, item in enumerate(to_items(message)):
        listed = {"status": status, **item, "type": kind_of(item)}
        listed["id"] = item.get("id") or f"{message_id}_{position}"
        if listed["type"] == "message" and isinstance(item.get("content"), str):
            listed["content"] = [_text_part(item["role"], item["content"])]
        items.append(listed)
    return items


def emptied_item(listed: Json) -> Json:
    """What a reference to an erased item stands for. Like a placeholder, it is plain and holds no words."""
    named = {"id": listed["id"], "status": "completed"}
    if _is_result(listed):
        return named | {
            "type": "function_call_output",
            "call_id": listed.get("call_id"),
            "output": ERASED_TEXT,
        }
    if client_calls([listed]):
        call = {"call_id": listed["call_id"], "name": listed.get("name") or listed["type"], "arguments": "{}"}
        return named | {"type": "function_call", **call}
    if listed["type"] == "message" or _is_input(listed):
        role = listed.get("role", "user")
        return named | {"type": "message", "role": role, "content": [_text_part(role, ERASED_TEXT)]}
    return named | {"type": "reasoning", "summary": []}  # Reasoning that is only an id is never sent.


def _text_part(role: str, text: str) -> Json:
    if role == "assistant":
        return {"type": "output_text", "annotations": [], "text": text}
    return {"type": "input_text", "text": text}

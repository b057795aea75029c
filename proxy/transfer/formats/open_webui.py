"""Open WebUI's export. A chat's `history` is a tree, and `currentId` ends the branch on screen.

A reply's calls and reasoning are Responses items in `output`. Older versions wrote them into its text,
as `<details>` elements.
"""

import html
import re
from contextlib import suppress
from typing import Any

from msgspec import Struct, convert

from middleware.support import Json, dumps, loads

from ..messages import picture_part, reasoning_in, text_part
from .chat import Chat

_DETAILS = re.compile(
    r'<details type="(reasoning|tool_calls|code_interpreter)"((?:\s+\w+="[^"]*")*)\s*>'
    r"\s*(?:<summary>[^<]*</summary>)?((?:(?!<details type=).)*?)</details>",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')
_QUOTE_MARK = re.compile(r"^> ?", re.MULTILINE)


class _Message(Struct, rename="camel"):
    role: str
    parent_id: str | None = None
    content: str | list[Any] | None = None
    output: list[Json] | None = None
    timestamp: Any = None
    files: list[Json] | None = None
    sources: list[Any] | None = None
    error: Any = None
    merged: Json | None = None  # One reply made of several models' replies.


class _History(Struct, rename="camel"):
    messages: dict[str, _Message] = {}
    current_id: str | None = None


class _Saved(Struct):
    history: _History | None = None
    messages: list[_Message] | None = None  # A copy of one branch.
    params: Json | None = None
    system: str | None = None
    title: str | None = None
    timestamp: Any = None


def recognises(item: Json) -> bool:
    match item:
        case {"chat": dict()} | {"history": {"messages": dict()}}:
            return True
    return False


def read(item: Json, chat: Chat) -> None:
    saved = convert(item.get("chat", item), _Saved)
    created = item.get("created_at") or saved.timestamp
    title = item.get("title") or saved.title
    chat.describe(item.get("id"), created, item.get("updated_at"), title=title, user_id=item.get("user_id"))
    chat.user = str(item.get("user_id") or "")
    chat.say("system", convert((saved.params or {}).get("system") or saved.system or "", str))
    messages = saved.messages or []
    if saved.history and (tree := saved.history.messages):
        parents = {id: message.parent_id for id, message in tree.items()}
        messages = [tree[id] for id in chat.branch(parents, saved.history.current_id)]
    for message in messages:
        chat.date(message.timestamp)
        _read_message(message, chat)


def _read_message(message: _Message, chat: Chat) -> None:
    files = [_file(file, chat) for file in message.files or ()]
    content = convert((message.merged or {}).get("content") or "", str) or message.content or ""
    if isinstance(content, list):
        chat.add({"role": message.role, "content": content + files})
    elif message.role != "assistant":
        chat.say(message.role, [text_part(content), *files])
    else:
        if message.output and not message.merged:
            _read_output(message.output, chat)
        else:
            _read_details(content, chat)
        chat.say("assistant", files)
    chat.leave_out("citations", len(message.sources or ()))
    if message.error:
        chat.leave_out("error notices")


def _file(file: Json, chat: Chat) -> Json:
    name = str(file.get("name") or "file")
    match file:
        case {"url": str(url)} if url.startswith("data:image/"):
            return picture_part(url)
        case {"file": {"data": {"content": str(text)}}} | {"content": str(text)}:
            return chat.attachment(name, text)
    return chat.attachment(name)


def _read_output(items: list[Json], chat: Chat) -> None:
    for item in items:
        match item:
            case {"type": "message", "content": content}:
                chat.say("assistant", _parts(content, chat))
            case {"type": "reasoning"}:
                chat.think(reasoning_in(item))
            case {"type": "function_call", "name": str(name), "call_id": str(id)}:
                chat.call(name, item.get("arguments"), id)
            case {"type": "function_call_output", "call_id": str(id), "output": output}:
                chat.result(None, _parts(output, chat), id)
            case {"type": "open_webui:code_interpreter", "code": code}:
                chat.call("code_interpreter", {"code": code})
                chat.result("code_interpreter", _as_text(item.get("output") or ""))
            case _:
                chat.leave_out_kind(item.get("type"))


def _parts(content: Any, chat: Chat) -> list[Json]:
    if isinstance(content, str):
        return [text_part(content)]
    return [
        text_part(_as_text(part["text"])) if "text" in part else _file({"url": part.get("image_url")}, chat)
        for part in convert(content or [], list[Json])
    ]


def _read_details(text: str, chat: Chat) -> None:
    end = 0
    for match in _DETAILS.finditer(text):
        chat.say("assistant", text[end : match.start()].strip())
        end = match.end()
        kind, attributes, body = match.groups()
        call = dict(_ATTRIBUTE.findall(attributes))
        if kind == "reasoning":
            chat.think(_QUOTE_MARK.sub("", html.unescape(body)))
        elif kind == "code_interpreter":
            chat.call(kind, {"code": body.strip()})
            chat.result(kind, _unwrapped(call.get("output", "")))
        else:
            chat.call(call.get("name", ""), _unwrapped(call.get("arguments", "")))
            chat.result(call.get("name"), _unwrapped(call.get("result") or body))
            if call.get("files"):
                chat.leave_out("pictures and files in replies")
    chat.say("assistant", text[end:].strip() if end else text)


def _unwrapped(escaped: str) -> str:
    """A value that was written as JSON, and then escaped for HTML."""
    text = html.unescape(escaped).strip()
    with suppress(ValueError):
        return _as_text(loads(text))
    return text


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value).decode()

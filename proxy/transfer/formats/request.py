"""An object that holds messages as a request does. A line of a fine-tuning file is one."""

import re
from collections.abc import Iterable
from typing import Any

from middleware.support import Json

from ..messages import unusable
from ..verify import require
from .chat import Chat

_SYSTEM_FIELDS = ("system", "instructions")
_MESSAGE_FIELDS = ("messages", "input", "output", "preferred_output")
_DATE_FIELDS = ("created_at", "createdAt", "timestamp")
# Where other requests and replies keep content, or refer to some.
_OTHER_CONTENT = re.compile(
    r"documents|images|files|attachments|choices|message|history|chat_?history|context|preamble|prompt"
    r"|system_?(prompt|instruction|message)|previous_response_id|instruction|chosen|completion",
    re.IGNORECASE,
)


def recognises(item: Json) -> bool:
    if "messages" in item:
        return True
    return "input" in item and item.keys().isdisjoint(("role", "call_id"))


def read(item: Json, chat: Chat) -> None:
    if isinstance(item.get("input"), dict):  # A pair of replies, for tuning by preference.
        item = item | {"input": []} | item["input"]
    for name, value in item.items():
        if value and _OTHER_CONTENT.fullmatch(name):
            raise unusable(f"The field `{name}`")
    chat.describe(item.get("id"), _date_of(item), title=item.get("title"))
    messages = []
    for name in _MESSAGE_FIELDS:
        value = item.get(name, [])
        if name == "input" and isinstance(value, str):
            value = [{"role": "user", "content": value}]
        require(isinstance(value, list), f"`{name}` must be a list of messages")
        messages += value
    system = [
        (f"`{name}`", {"role": "system", "content": item[name]}) for name in _SYSTEM_FIELDS if item.get(name)
    ]
    read_messages(system + [(f"message {number}", value) for number, value in enumerate(messages, 1)], chat)
    if item.get("non_preferred_output"):
        chat.leave_out("messages on other branches")
    if item.get("tools") or item.get("functions"):
        chat.leave_out("lists of tool definitions")


def read_messages(messages: Iterable[tuple[str, Any]], chat: Chat) -> None:
    """Each comes with the name of its place."""
    for chat.place.name, message in messages:
        if isinstance(message, dict):
            chat.date(_date_of(message))
        chat.add(message)


def _date_of(value: Json) -> Any:
    return next(filter(None, map(value.get, _DATE_FIELDS)), None)

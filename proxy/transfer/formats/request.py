"""The messages of one conversation: on their own, or in an object such as a request's body."""

import re
from collections.abc import Iterable
from typing import Any

from middleware.support import Json

from ..messages import unusable
from ..verify import require
from .chat import Chat

_SYSTEM_FIELDS = ("system", "instructions")
_MESSAGE_FIELDS = ("messages", "input", "output")
_DATE_FIELDS = ("created_at", "createdAt", "timestamp")
# Where other requests and replies keep content, or refer to some.
_OTHER_CONTENT = re.compile(
    r"documents|images|files|attachments|choices|message|history|chat_?history|context|preamble|prompt"
    r"|system_?(prompt|instruction|message)|previous_response_id|instruction|chosen\w*|videos|audios",
    re.IGNORECASE,
)


def recognises(item: Json) -> bool:
    if "messages" in item:
        return True
    return "input" in item and item.keys().isdisjoint(("role", "call_id"))


def read(item: Json, chat: Chat) -> None:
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


def read_messages(messages: Iterable[tuple[str, Any]], chat: Chat) -> None:
    """Each comes with the name of its place."""
    for chat.place.name, message in messages:
        if isinstance(message, dict):
            chat.date(_date_of(message))
        chat.add(message)


def _date_of(value: Json) -> Any:
    return next(filter(None, map(value.get, _DATE_FIELDS)), None)

"""Reads a file of messages: a JSON list, an object that holds one, or one message on each line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from middleware.messages import Message
from middleware.support import Json, dumps, loads

from . import langchain, responses
from .chat_form import to_chat
from .parts import unusable
from .sequence import MessageSequence
from .verify import BadFile, Place, check_messages, require

Entry = tuple[str, Any]  # A place in the file, and what should be a message.

_SYSTEM_FIELDS = ("system", "instructions")
_MESSAGE_FIELDS = ("messages", "input", "output")
# Where other requests and replies keep content, or refer to some.
_OTHER_CONTENT = re.compile(
    r"documents|images|files|attachments|choices|message|history|chat_?history|context|preamble|prompt"
    r"|system_?(prompt|instruction|message)|previous_response_id",
    re.IGNORECASE,
)
_NOT_SPACE = re.compile(r"\S")


def read_messages(text: str) -> list[Message]:
    """The file as chat messages. Raises BadFile, with the place, for anything that cannot be one."""
    sequence = MessageSequence()
    with Place() as place:
        for name, value in _entries(text, place):
            place.name = name
            require(isinstance(value, dict), "Expected a message, which is a JSON object")
            if value.get("status") not in ("superseded", "erased"):
                _add(value, sequence)
    return sequence.finish()


def _add(value: Json, sequence: MessageSequence) -> None:
    if "role" not in value and "data" in value:
        value = langchain.to_message(value)
    if "role" in value:
        for message in to_chat(value):
            sequence.add(_checked(message))
        return
    is_item = value.get("type") not in (None, "message", "human", "ai", "system", "tool")
    require(is_item, "A message needs `role`, or LangChain's `type` and `data`")
    message = _checked(responses.to_message(value))
    if message["role"] == "assistant":
        sequence.add_piece(message)
    else:
        sequence.add(message)


def _checked(message: Message) -> Message:
    check_messages([loads(dumps(message))])  # As it will be read back.
    return message


def _entries(text: str, place: Place) -> list[Entry]:
    values = list(_values(text, place))
    if not values:
        raise BadFile("It is empty.")
    if len(values) > 1:
        return values
    _, whole = values[0]
    if isinstance(whole, list):
        return _numbered(whole)
    if isinstance(whole, dict) and _holds_messages(whole):
        return _held_entries(whole)
    return values


def _holds_messages(value: Json) -> bool:
    """Whether this is a request or a response, and not one message or item."""
    if "messages" in value:
        return True
    return "input" in value and value.keys().isdisjoint(("role", "call_id"))


def _held_entries(holder: Json) -> list[Entry]:
    for name, value in holder.items():
        if value and _OTHER_CONTENT.fullmatch(name):
            raise unusable(f"The field `{name}`")
    system = [
        (f"`{name}`", {"role": "system", "content": holder[name]})
        for name in _SYSTEM_FIELDS
        if holder.get(name)
    ]
    messages = []
    for name in _MESSAGE_FIELDS:
        value = holder.get(name, [])
        if name == "input" and isinstance(value, str):
            value = [{"role": "user", "content": value}]
        require(isinstance(value, list), f"`{name}` must be a list of messages")
        messages += value
    return system + _numbered(messages)


def _numbered(values: list[Any]) -> list[Entry]:
    return [(f"message {number}", value) for number, value in enumerate(values, 1)]


def _values(text: str, place: Place) -> Iterator[Entry]:
    """The JSON values that follow one another in the text, each with its line."""
    decode = json.JSONDecoder().raw_decode
    start, end, line = 0, 0, 1
    while match := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        place.name = f"line {line}"
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            place.name = f"line {error.lineno}, column {error.colno}"
            raise ValueError(f"It is not valid JSON: {error.msg.removesuffix(' at')}") from None
        yield place.name, value

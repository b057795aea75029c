"""Reads a file of messages: a JSON list, `{"messages": [...]}`, or one message on each line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from middleware.messages import Message, public
from middleware.support.json import dumps, loads

from . import langchain
from .verify import BadFile, Place, check_messages, require

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_ALIASES = {"human": "user", "ai": "assistant"}
_LISTED = ("id", "created_at", "status", "turn", "tokens", "model")  # What our transcripts add to a message.
_next_value = re.compile(r"\S").search


def read_messages(text: str) -> list[Message]:
    messages = []
    with Place() as place:
        for place.name, value in _entries(text, place):  # noqa: B020
            require(isinstance(value, dict), "Expected a message, which is a JSON object")
            if value.get("status") != "superseded":
                messages.append(_message(value))
    return messages


def _message(value: dict[str, Any]) -> Message:
    if "role" not in value:
        require("data" in value, "A message needs `role`, or LangChain's `type` and `data`")
        value = langchain.to_message(value)
    role = str(value["role"]).strip().lower()
    role = _ALIASES.get(role, role)
    require(role in _ROLES, f"The role `{role[:40]}` is unknown. Use one of: {', '.join(_ROLES)}")
    require(
        value.keys() & {"content", "tool_calls", "function_call", "refusal", "audio"}, "It has no `content`"
    )
    message = {key: item for key, item in public(value).items() if key not in _LISTED} | {"role": role}
    check_messages([loads(dumps(message))])  # As it will be read back.
    return message


def _entries(text: str, place: Place) -> Iterator[tuple[str, Any]]:
    """What should be messages, each with its place."""
    values = list(_values(text, place))
    if not values:
        raise BadFile("It is empty.")
    whole = values[0][1] if len(values) == 1 else None
    if isinstance(whole, dict) and "messages" in whole:
        if system := whole.get("system"):
            yield "`system`", {"role": "system", "content": system}
        whole = whole["messages"]
    if isinstance(whole, list):
        values = [(f"message {number}", value) for number, value in enumerate(whole, 1)]
    yield from values


def _values(text: str, place: Place) -> Iterator[tuple[str, Any]]:
    decode = json.JSONDecoder().raw_decode
    start, end, line = 0, 0, 1
    while match := _next_value(text, end):
        line += text.count("\n", start, match.start())
        start, place.name = match.start(), f"line {line}"
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            place.name = f"line {error.lineno}, column {error.colno}"
            raise ValueError(f"It is not valid JSON: {error.msg.removesuffix(' at')}") from None
        yield place.name, value

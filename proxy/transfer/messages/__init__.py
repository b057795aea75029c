"""Turns the messages of the APIs and of LangChain into chat messages."""

from typing import Any

from middleware.messages import Message
from middleware.support import dumps, loads

from ..verify import check_messages, require
from . import langchain, responses
from .chat_form import function_call, reasoning_in, to_chat
from .parts import file_part, picture_part, text_part, unusable
from .sequence import MessageSequence

__all__ = [
    "MessageSequence",
    "add_message",
    "file_part",
    "function_call",
    "picture_part",
    "reasoning_in",
    "text_part",
    "unusable",
]


def add_message(sequence: MessageSequence, value: Any) -> None:
    """Adds a message in any of the forms. Raises ValueError for what no model would be given."""
    require(isinstance(value, dict), "Expected a message, which is a JSON object")
    if value.get("status") in ("superseded", "erased"):
        return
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

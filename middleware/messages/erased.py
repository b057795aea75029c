"""What stands in the place of an erased message.

A placeholder keeps only what holds the rest together: its role, the ids that calls, results and responses
refer to, and the names of its tools. Of the words it keeps only how many tokens they had, which the log's
running totals show anyway. A hash would let a short secret be guessed.
"""

from collections.abc import Iterable
from typing import Any

from . import ERASED, INTERRUPTED, MODEL, RESPONSE, REWORDED, Message, calls_of, signature_of, spoken_text
from .tokens import count

ERASED_TEXT = "[Erased]"

_KEPT = ("role", "tool_call_id", MODEL, RESPONSE, INTERRUPTED, REWORDED)
_NAMED_AFTER_A_TOOL = ("tool", "function")


def placeholder(message: Message, sizes: Iterable[int], items: Iterable[dict[str, Any]] = ()) -> Message:
    """`sizes` are those of its wordings. `items` stand for its Responses items, which clients refer to."""
    kept = {key: message[key] for key in _KEPT if key in message}
    if message["role"] in _NAMED_AFTER_A_TOOL and "name" in message:
        kept["name"] = message["name"]
    if calls := calls_of(message):
        kept["tool_calls"] = list(map(_emptied_call, calls))
    if isinstance(function := message.get("function_call"), dict):
        kept["function_call"] = {"name": function.get("name"), "arguments": "{}"}
    return kept | {"content": ERASED_TEXT, ERASED: {"sizes": sorted(set(sizes)), "items": list(items)}}


def size_of(message: Message) -> int:
    return count(spoken_text(message).strip())


def sizes_of(erased: Message) -> list[int]:
    sizes: list[int] = erased[ERASED]["sizes"]
    return sizes


def fits(message: Message, erased: Message) -> bool:
    """Whether a message has the role and the size of one that was erased."""
    return message["role"] == erased["role"] and size_of(message) in sizes_of(erased)


def _emptied_call(call: dict[str, Any]) -> dict[str, Any]:
    name, _ = signature_of(call)
    if call.get("custom"):
        return {"id": call.get("id"), "type": "custom", "custom": {"name": name, "input": ""}}
    return {"id": call.get("id"), "type": "function", "function": {"name": name, "arguments": "{}"}}

"""The Responses API's items that are not messages, to chat messages."""

from middleware.messages import Message, public
from middleware.support import Json
from middleware.wire import to_messages

from ..verify import require
from .chat_form import reasoning_in, tool_result
from .parts import unusable


def to_message(item: Json) -> Message:
    """A result, or a piece of a reply. Only the provider that made them can read the other items."""
    match item["type"]:
        case "function_call" | "custom_tool_call":
            for field in ("call_id", "name"):
                require(item.get(field), f"A `{item['type']}` item needs a `{field}`")
            return public(to_messages([item])[0])
        case "function_call_output" | "custom_tool_call_output":
            require("output" in item, f"A `{item['type']}` item needs an `output`")
            return tool_result(item.get("call_id"), item["output"])
        case "reasoning":
            return {"role": "assistant", "content": None, "reasoning_content": reasoning_in(item)}
    raise unusable(f"The `{str(item['type'])[:60]}` item")

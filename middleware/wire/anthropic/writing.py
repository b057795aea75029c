"""Chat messages as Anthropic's messages.

A reply's thinking goes out only while the message has `thinking_blocks`. `prompt/` takes those away wherever
their signatures would not hold.
"""

from ...messages import (
    BLOCKS,
    NO_TEXT,
    SENT,
    SETTINGS,
    SYSTEM_ROLES,
    WRITTEN,
    Message,
    calls_of,
    signature_of,
    text_of,
)
from ...support import Json, loads
from ..blocks import THINKING, block_of

_THINKING_FIELDS = ("type", "thinking", "signature", "data")


def write_messages(messages: list[Message]) -> list[Json]:
    outgoing: list[Json] = []
    previous: Message = {}
    for message in messages:
        written = _written(message)
        if outgoing and outgoing[-1]["role"] == "user" and _continues(previous, message):
            content = as_blocks(outgoing[-1]["content"]) + as_blocks(written["content"])
            outgoing[-1] = outgoing[-1] | {"content": content}
        else:
            outgoing.append(written)
        previous = message
    return outgoing


def content_of(message: Message) -> str | list[Json]:
    """The content of one message. Plain text stays a string."""
    if WRITTEN in message:
        content: str | list[Json] = message[WRITTEN].get("content", [])
    elif BLOCKS in message:
        content = message[BLOCKS]
    elif _is_only_text(message):
        content = message["content"]
    else:
        return blocks_for(message)
    if message["role"] == "assistant":
        return _with_valid_thinking(message, content)
    return content


def blocks_for(message: Message) -> list[Json]:
    """The blocks that follow from a message's chat form alone."""
    content = message.get("content")
    if message["role"] == "tool":
        inner = _blocks_of_parts(content) if isinstance(content, list) else content or ""
        return [{"type": "tool_result", "tool_use_id": message.get("tool_call_id"), "content": inner}]
    blocks = _blocks_of_parts(content) if isinstance(content, list) else as_blocks(text_of(message))
    if message["role"] != "assistant":
        return blocks
    return [*thinking_of(message), *blocks, *map(_tool_use, calls_of(message))]


def as_blocks(content: str | list[Json]) -> list[Json]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _written(message: Message) -> Json:
    role = message["role"]
    if role in SYSTEM_ROLES:
        role = "system"
    elif role != "assistant":
        role = "user"
    fields = message.get(WRITTEN) or message.get(SETTINGS, {})
    return {"role": role, **fields, "content": content_of(message)}


def _continues(previous: Message, message: Message) -> bool:
    """Whether two messages are one for Anthropic: as the client wrote them, or a result and what follows."""
    if message["role"] not in ("user", "tool"):
        return False
    if WRITTEN in message:
        return "role" not in message[WRITTEN]
    return previous["role"] == "tool" and SENT not in message


def _is_only_text(message: Message) -> bool:
    if message["role"] == "tool" or calls_of(message):
        return False
    return isinstance(message.get("content"), str)


def _blocks_of_parts(parts: list[Json]) -> list[Json]:
    return [block for block in map(block_of, parts) if block != {"type": "text", "text": ""}]


def thinking_of(reply: Message) -> list[Json]:
    blocks = reply.get("thinking_blocks")
    if not isinstance(blocks, list):
        return []
    return [
        {key: block[key] for key in _THINKING_FIELDS if key in block}
        for block in blocks
        if isinstance(block, dict)
    ]


def _with_valid_thinking(reply: Message, content: str | list[Json]) -> str | list[Json]:
    """Content without thinking that is no longer valid, or with that which the client has dropped."""
    blocks = as_blocks(content)
    others = [block for block in blocks if block["type"] not in THINKING]
    has_thinking = len(others) < len(blocks)
    if not reply.get("thinking_blocks"):
        return (others or as_blocks(NO_TEXT)) if has_thinking else content
    return content if has_thinking else thinking_of(reply) + blocks


def _tool_use(call: Json) -> Json:
    name, arguments = signature_of(call)
    return {"type": "tool_use", "id": call.get("id"), "name": name, "input": parse_input(arguments)}


def parse_input(arguments: str) -> Json:
    """A call's arguments as an object, which is all that this API takes. Broken ones are an empty one."""
    try:
        parsed = loads(arguments)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}

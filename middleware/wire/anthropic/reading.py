"""Anthropic's messages as chat messages.

Each tool result becomes a message of its own. The chat form is plain chat, fit for any provider. Where it
cannot say all that the blocks do (server tools, citations, media in a result), the message keeps them too,
as `BLOCKS`. `WRITTEN` has a client's message exactly as it came, with its cache markers.
"""

from itertools import groupby

from ...messages import BLOCKS, SETTINGS, WRITTEN, Message
from ...support import Json, dumps
from ..blocks import THINKING, parts_of, text_of_result
from .schema import HOLD_BLOCKS, OUR_SIGNATURE
from .writing import blocks_for

_DEFAULTS = {"is_error": False, "citations": [], "caller": {"type": "direct"}}
_MAY_MEAN_NOTHING = frozenset(("cache_control", *_DEFAULTS))


def read_request(body: Json) -> list[Message]:
    messages: list[Message] = []
    if system := body.get("system"):
        messages.append(_system_prompt(system))
    for written in body["messages"]:
        if _is_plain(written):
            messages.append(written)
        else:
            messages += _read_message(written)
    return messages


def to_reply(blocks: list[Json]) -> Message:
    blocks = _essentials(blocks)
    text = "".join([block.get("text") or "" for block in blocks if block["type"] == "text"])
    reply: Message = {"role": "assistant", "content": text or None}
    if calls := [_chat_call(block) for block in blocks if block["type"] == "tool_use"]:
        reply["tool_calls"] = calls
    thinking = [block for block in blocks if block["type"] in THINKING]
    if thought := "".join([block.get("thinking") or "" for block in thinking]):
        reply["reasoning_content"] = thought
    if signed := [block for block in thinking if not is_signed_by_us(block)]:
        reply["thinking_blocks"] = signed
    return _keeping(reply, [block for block in blocks if not is_signed_by_us(block)])


def is_signed_by_us(block: Json) -> bool:
    return block.get("signature") == OUR_SIGNATURE


def _is_plain(written: Json) -> bool:
    """Whether a message is the same in both APIs."""
    return len(written) == 2 and isinstance(written.get("content"), str) and written["role"] != "system"


def _system_prompt(system: str | list[Json]) -> Message:
    if isinstance(system, str):
        return {"role": "system", "content": system}
    return _to_input("system", system) | {WRITTEN: {"content": system}}


def _read_message(written: Json) -> list[Message]:
    role, content = written["role"], written.get("content") or []
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if role == "assistant":
        return [to_reply(blocks) | {WRITTEN: written}]
    if role == "system":
        return [_to_aside(written, blocks)]
    if not any(map(_is_result, blocks)):
        return [_to_input(role, blocks) | {WRITTEN: written}]

    messages: list[Message] = []
    for is_results, group in groupby(blocks, _is_result):
        if is_results:
            messages += [_to_result(block) | {WRITTEN: {"content": [block]}} for block in group]
        else:
            share = list(group)
            messages.append(_to_input(role, share) | {WRITTEN: {"content": share}})
    messages[0][WRITTEN] = written | messages[0][WRITTEN]  # The others have no role, and so continue it.
    return messages


def _to_aside(written: Json, blocks: list[Json]) -> Message:
    aside = _to_input("system", blocks) | {BLOCKS: _essentials(blocks), WRITTEN: written}
    if settings := {name: value for name, value in written.items() if name not in ("role", "content")}:
        aside[SETTINGS] = settings
    return aside


def _is_result(block: Json) -> bool:
    return bool(block["type"] == "tool_result")


def _to_input(role: str, blocks: list[Json]) -> Message:
    blocks = _essentials(blocks)
    parts = [part for block in blocks for part in parts_of(block)]
    if len(parts) == 1 and parts[0]["type"] == "text":
        return _keeping({"role": role, "content": parts[0]["text"]}, blocks)
    return _keeping({"role": role, "content": parts or ""}, blocks)


def _to_result(block: Json) -> Message:
    result = {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text_of_result(block)}
    (block,) = _essentials([block])
    content = block.get("content") or ""
    if content == [{"type": "text", "text": result["content"]}]:
        content = result["content"]
    return _keeping(result, [block | {"content": content}])


def _chat_call(block: Json) -> Json:
    function = {"name": block["name"], "arguments": dumps(block.get("input") or {}).decode()}
    return {"id": block["id"], "type": "function", "function": function}


def _keeping(message: Message, blocks: list[Json]) -> Message:
    """The message, with its blocks unless they follow from it."""
    return message if blocks_for(message) == blocks else message | {BLOCKS: blocks}


def _essentials(blocks: list[Json]) -> list[Json]:
    """Blocks without empty text, which Anthropic writes and then refuses, or fields of no meaning."""
    return [_essence(block) for block in blocks if block["type"] != "text" or block.get("text")]


def _essence(block: Json) -> Json:
    kept = dict(block)
    if None in block.values() or not _MAY_MEAN_NOTHING.isdisjoint(block):  # Few do, and agents resend many.
        kept = {key: value for key, value in block.items() if not _means_nothing(key, value)}
    if kept["type"] == "document" and "source" in kept:
        kept["source"] = _with_essential_content(kept["source"])
    return _with_essential_content(kept) if kept["type"] in HOLD_BLOCKS else kept


def _with_essential_content(holder: Json) -> Json:
    """The blocks inside have cache markers of their own, which would add up in a history."""
    content = holder.get("content")
    return holder | {"content": _essentials(content)} if isinstance(content, list) else holder


def _means_nothing(key: str, value: object) -> bool:
    return value is None or key == "cache_control" or value == _DEFAULTS.get(key)

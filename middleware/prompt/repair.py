"""Makes the outgoing copy of a turn one that a strict provider accepts.

Stored messages are never touched, and a turn comes out the same every time, so that prefixes hold.
"""

import re
from collections import defaultdict, deque
from collections.abc import Collection
from hashlib import blake2b
from typing import Any

from msgspec import Struct

from ..messages import (
    ITEMS,
    MODEL,
    SYSTEM_ROLES,
    Message,
    bare_id,
    calls_of,
    is_blank,
    is_link,
    is_text,
    signature_of,
    text_of,
)
from ..support.json import Json, dumps, loads

NO_RESULT = "[No result]"
NO_TEXT = "[Empty]"

_MARKERS = ("cache_control", "prompt_cache_breakpoint")


class Target(Struct, frozen=True, eq=False):
    """What one upstream accepts. The defaults give a model back its own reasoning, and no other's."""

    name: str
    reasoning: frozenset[str] = frozenset(
        ("reasoning_content", "reasoning", "reasoning_details", "reasoning_items", "extra_content", ITEMS)
    )
    signed: frozenset[str] = frozenset(("thinking_blocks",))  # Valid only in the open turn.
    call_id: re.Pattern[str] = re.compile(r"[!-~]{1,40}")  # Others' ids that don't match are replaced.
    reply_defaults: Json = {}
    open_call_defaults: Json = {}
    user_may_follow_result: bool = True


class Open(Struct):
    """Positions in the open turn."""

    signed: int  # From here on, signatures are still valid.
    fresh: int  # From here on, messages came with this request and keep all their fields.


def repair(
    messages: list[Message], target: Target, open: Open | None = None, without: Collection[str] = ()
) -> list[Message]:
    """`open` is None for a turn of history. `without` has the kinds of `Stale` content to leave out."""
    out: list[Message] = []
    round: _Round | None = None
    for position, message in enumerate(messages):
        fresh = open is not None and position >= open.fresh and not is_blank(message)
        if message["role"] != "assistant":
            sent = dict(message) if fresh else _input(message, without)
            round.add(sent) if round else out.append(_unasked(sent))
            continue
        if round:
            out += round.close(target)
        if fresh and position == len(messages) - 1 and not calls_of(message):
            reply = message  # A prefill.
        else:
            allowed = frozenset() if "items" in without else _replayable(message, target, open, position)
            reply = _reply(message, target, allowed, open is not None)
        round = _Round(reply, calls_of(message)) if calls_of(reply) else None
        if not round:
            out.append(reply)
    if round:
        out += round.close(target, followed=open is None)
    if next((m["role"] for m in out if m["role"] not in SYSTEM_ROLES), None) == "assistant":
        out.insert(0, {"role": "user", "content": NO_TEXT})
    return out


class _Round:
    """A reply with calls, then a result for each, then whatever else came before the next reply."""

    def __init__(self, reply: Message, stored_calls: list[Json]) -> None:
        self.reply = reply
        self.results: list[Message] = []
        self.rest: list[Message] = []
        self.unanswered: defaultdict[str, deque[str]] = defaultdict(deque)
        for stored, sent in zip(filter(_is_clients, stored_calls), calls_of(reply), strict=True):
            self.unanswered[bare_id(stored.get("id"))].append(sent["id"])

    def add(self, message: Message) -> None:
        if message["role"] == "tool" and (waiting := self.unanswered[bare_id(message.get("tool_call_id"))]):
            self.results.append(message | {"tool_call_id": waiting.popleft()})
        else:
            self.rest.append(_unasked(message))

    def close(self, target: Target, followed: bool = False) -> list[Message]:
        missing = (call_id for waiting in self.unanswered.values() for call_id in waiting)
        results = self.results + [
            {"role": "tool", "tool_call_id": id, "content": NO_RESULT} for id in missing
        ]
        # As items, a call and its result must be of one kind. Any pair can be a function's.
        if _special_ids([self.reply]) != _special_ids(results) or ITEMS not in self.reply:
            self.reply.pop(ITEMS, None)
            results = [_as_function_output(result) for result in results]
        if (self.rest or followed) and not target.user_may_follow_result:
            results.append({"role": "assistant", "content": NO_TEXT})
        return [self.reply, *results, *self.rest]


def _unasked(message: Message) -> Message:
    """A result that does not follow its call can only be quoted."""
    if message["role"] != "tool":
        return message
    return {"role": "user", "content": f"[Result of an earlier tool call]\n{text_of(message)}"}


def _special_ids(messages: list[Message]) -> set[str]:
    items = (
        item for message in messages for item in message.get(ITEMS, ()) if item.get("execution") != "server"
    )
    return {item["call_id"] for item in items if item.get("call_id") and "function" not in item["type"]}


def _as_function_output(result: Message) -> Message:
    if ITEMS in result and (item := result.pop(ITEMS)[0]).get("type") == "function_call_output":
        result[ITEMS] = [item | {"call_id": result["tool_call_id"]}]
    return result


def _replayable(reply: Message, target: Target, open: Open | None, position: int) -> frozenset[str]:
    # In the open turn, a reply that we did not see is taken to be this model's.
    if reply.get(MODEL, target.name if open else None) != target.name:
        return frozenset()
    return target.reasoning | target.signed if open and position >= open.signed else target.reasoning


def _reply(message: Message, target: Target, allowed: frozenset[str], is_open: bool) -> Message:
    text = text_of(message)
    reply = {"role": "assistant", "content": text, **target.reply_defaults}
    for key, value in message.items():
        if value and (key in allowed or key in ("name", "function_call")):
            reply[key] = value
    if stored := calls_of(message):
        own = message.get(MODEL) == target.name
        calls = [
            _call(c, index, target, allowed, own, is_open) for index, c in enumerate(stored) if _is_clients(c)
        ]
        if calls:
            reply["tool_calls"] = calls
        if [(c["id"], signature_of(c)) for c in calls] != [(c.get("id"), signature_of(c)) for c in stored]:
            reply.pop(ITEMS, None)
    if not text.strip():
        reply["content"] = None if "tool_calls" in reply or "function_call" in reply else NO_TEXT
        if reply["content"] and not _acts(reply.get(ITEMS, ())):
            reply.pop(ITEMS, None)
    return reply


def _acts(items: list[Json]) -> bool:
    """Whether a reply without text still did something, such as make an image or ask for approval."""
    return any(item.get("type") not in ("message", "reasoning", None) for item in items)


def _is_clients(call: Json) -> bool:
    """Anthropic runs some tools itself. litellm shows them as calls, but they must not be answered."""
    return not (call.get("id") or "").startswith("srvtoolu_")


def _call(call: Json, index: int, target: Target, allowed: frozenset[str], own: bool, is_open: bool) -> Json:
    call_id = call.get("id") or ""
    if not (call_id and (own or target.call_id.fullmatch(call_id))):
        call_id = bare_id(call_id)
        if not target.call_id.fullmatch(call_id):
            call_id = blake2b(dumps([call_id, index]), digest_size=5).hexdigest()[:9]
    name, arguments = signature_of(call)
    if call.get("custom"):
        sent = {"id": call_id, "type": "custom", "custom": {"name": name, "input": arguments}}
    else:
        function = {"name": name or "unknown", "arguments": arguments if _is_object(arguments) else "{}"}
        sent = {"id": call_id, "type": "function", "function": function}
    if is_open and index == 0:
        sent |= target.open_call_defaults
    return sent | {key: value for key, value in call.items() if key in allowed}


def _is_object(arguments: str) -> bool:
    try:
        return isinstance(loads(arguments), dict)
    except (ValueError, RecursionError):
        return False


def _input(message: Message, without: Collection[str]) -> Message:
    kept = {key: message[key] for key in ("role", "name", "tool_call_id") if message.get(key)}
    if is_blank(message):
        return kept | {"content": NO_TEXT}
    if ITEMS in message and not without:
        kept[ITEMS] = message[ITEMS]
    content: Any = message.get("content") or text_of(message)
    if isinstance(content, list):
        content = [_part(part, without) for part in content if not is_text(part) or part.get(part["type"])]
    kept["content"] = content
    return kept


def _part(part: Json, without: Collection[str]) -> Json:
    if without and not is_text(part) and ("media" in without or ("links" in without and is_link(part))):
        return {"type": "text", "text": f"[{part['type']} no longer available]"}
    return {key: value for key, value in part.items() if key not in _MARKERS}

"""Makes the outgoing copy of a turn one that a strict provider accepts.

What we splice in is always repaired. What the client sent goes as it came, as long as its calls and results
pair up, until a provider refuses it. A turn comes out the same every time, so that prefixes hold.
"""

from collections import defaultdict, deque
from typing import Any

from ..messages import (
    BLOCKS,
    ITEMS,
    NO_TEXT,
    SENT,
    SYSTEM_ROLES,
    WIRE,
    WRITTEN,
    Message,
    actions_of,
    calls_of,
    is_blank,
    is_link,
    is_text,
    short_id,
    text_of,
)
from ..support import Json
from ..wire import client_calls
from .replies import Form, awaited_calls, is_translated, outgoing_reply

NO_RESULT = "[No result]"

_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_WORDS = {"role", "content"}


def repair(messages: list[Message], form: Form) -> list[Message]:
    """One turn's messages, for one upstream."""
    if len(messages) == 1 and messages[0]["role"] == "user":  # The usual open turn.
        return [_outgoing_input(messages[0], form)]
    if not form.repairs_sent and _is_sound_as_sent(messages, form):
        return _as_sent(messages, form)
    repaired: list[Message] = []
    round: _Round | None = None
    for position, message in enumerate(messages):
        if message["role"] != "assistant":
            outgoing = _outgoing_input(message, form)
            if round:
                round.add(outgoing)
            else:
                repaired.append(_quoted_if_result(outgoing))
            continue
        if round:
            repaired += round.close()
        reply = outgoing_reply(message, form, position, is_last=position == len(messages) - 1)
        round = _Round(reply, message, form) if awaited_calls(reply, form.rules) else None
        if not round:
            repaired.append(reply)
    if round:
        repaired += round.close(is_followed=not form.is_open)
    if form.carries_blocks and not form.is_open:
        repaired = _without_unrun_tools(repaired)
    if _needs_question(messages, form):
        repaired.insert(0, {"role": "user", "content": NO_TEXT})
    return repaired


def _without_unrun_tools(turn: list[Message]) -> list[Message]:
    """A turn may end before the provider has run a tool of its own. Only it could give the result."""
    results = {str(block.get("tool_use_id")) for message in turn for block in message.get(BLOCKS, ())}

    def is_unrun(block: Json) -> bool:
        return block["type"].endswith("_tool_use") and block.get("id") not in results

    repaired = []
    for message in turn:
        if any(map(is_unrun, message.get(BLOCKS, ()))):
            others = [block for block in message[BLOCKS] if not is_unrun(block)]
            message = message | {BLOCKS: others or [{"type": "text", "text": NO_TEXT}]}
        repaired.append(message)
    return repaired


def _needs_question(messages: list[Message], form: Form) -> bool:
    """Some providers refuse a prompt that starts with a reply."""
    for first in messages:
        if first["role"] in SYSTEM_ROLES:
            continue
        if first["role"] != "assistant" or (form.carries_items and actions_of(first)):
            return False
        return form.repairs_sent or SENT not in first
    return False


def _is_sound_as_sent(messages: list[Message], form: Form) -> bool:
    """Whether a turn is all the client's, with a result after each call and a call before each result."""
    waiting: dict[str | None, int] = {}
    for message in messages:
        if SENT not in message or is_translated(message, form):
            return False
        if message["role"] == "tool":
            call_id = message.get("tool_call_id")
            if not waiting.get(call_id):
                return False
            waiting[call_id] -= 1
        elif "tool_calls" in message:
            for call in awaited_calls(message, form.rules):
                waiting[call.get("id")] = waiting.get(call.get("id"), 0) + 1
    return not any(waiting.values())


def _as_sent(messages: list[Message], form: Form) -> list[Message]:
    outgoing = list(messages)
    whole_ids: dict[str | None, str | None] = {}  # For those that the client cut short.
    for position, message in enumerate(messages):
        if message["role"] == "assistant":
            reply = outgoing[position] = outgoing_reply(
                message, form, position, is_last=message is messages[-1]
            )
            if reply is not message or whole_ids:
                for sent, call in zip(calls_of(message), calls_of(reply), strict=True):
                    whole_ids[sent.get("id")] = call.get("id")
        elif (
            whole_ids
            and (call_id := whole_ids.get(message.get("tool_call_id")))
            and message["role"] == "tool"
        ):
            outgoing[position] = _answering(message, call_id)
    return outgoing


class _Round:
    """A reply with calls, then a result for each, then whatever else came before the next reply."""

    def __init__(self, reply: Message, original: Message, form: Form) -> None:
        self._reply = reply
        self._form = form
        self._results: list[Message] = []
        self._rest: list[Message] = []
        self._unanswered: defaultdict[str, deque[str]] = defaultdict(deque)  # Outgoing ids, by original id.
        for before, after in zip(
            awaited_calls(original, form.rules), awaited_calls(reply, form.rules), strict=True
        ):
            self._unanswered[short_id(before.get("id"))].append(after.get("id") or "")

    def add(self, message: Message) -> None:
        waiting = self._unanswered[short_id(message.get("tool_call_id"))]
        if message["role"] == "tool" and waiting:
            self._results.append(_answering(message, waiting.popleft()))
        else:
            self._rest.append(_quoted_if_result(message))

    def close(self, is_followed: bool = False) -> list[Message]:
        reply, results = self._reply, self._results
        for waiting in self._unanswered.values():
            results += [
                {"role": "tool", "tool_call_id": call_id, "content": NO_RESULT} for call_id in waiting
            ]
        # As items, a call and its result must be of one kind. Any pair can be a function's.
        if ITEMS not in reply or _special_calls(reply) != _special_results(results):
            reply = _without_items(reply)
            results = [
                result if _is_function_output(result) else _without_items(result) for result in results
            ]
        if (self._rest or is_followed) and not self._form.rules.user_may_follow_result:
            results.append({"role": "assistant", "content": NO_TEXT})
        return [reply, *results, *self._rest]


def _answering(result: Message, call_id: str) -> Message:
    if (result.get("tool_call_id") or "") == call_id:
        return result
    renamed = _without_items(result) | {"tool_call_id": call_id}
    renamed.pop(WRITTEN, None)
    if BLOCKS in result:
        renamed[BLOCKS] = [block | {"tool_use_id": call_id} for block in result[BLOCKS]]
    if ITEMS in result:
        renamed[ITEMS] = [result[ITEMS][0] | {"call_id": call_id}]
    return renamed


def _quoted_if_result(message: Message) -> Message:
    """A result that does not follow its call, or names no function, can only be quoted."""
    is_nameless = message["role"] == "function" and not message.get("name")
    if message["role"] != "tool" and not is_nameless:
        return message
    return {"role": "user", "content": f"[Result of an earlier tool call]\n{text_of(message)}"}


def _special_calls(reply: Message) -> set[str]:
    return {call["call_id"] for call in client_calls(reply[ITEMS]) if call["type"] != "function_call"}


def _special_results(results: list[Message]) -> set[str]:
    return {result["tool_call_id"] for result in results if not _is_function_output(result)}


def _is_function_output(result: Message) -> bool:
    return ITEMS not in result or result[ITEMS][0].get("type") == "function_call_output"


def _without_items(message: Message) -> Message:
    return {key: value for key, value in message.items() if key not in (ITEMS, WIRE)}


def _outgoing_input(message: Message, form: Form) -> Message:
    """A question, a result or a system message."""
    needs_repair = form.without or (form.repairs_sent and is_blank(message) and BLOCKS not in message)
    if SENT in message and not needs_repair:
        return message
    if message.keys() == _WORDS and isinstance(message["content"], str) and message["content"].strip():
        return message
    labels = {key: message.get(key) for key in ("role", "name", "tool_call_id")}
    kept: Message = {key: label for key, label in labels.items() if label and isinstance(label, str)}
    if is_blank(message):
        return kept | {"content": NO_TEXT}
    if not form.without:
        kept |= {key: message[key] for key in (ITEMS, BLOCKS) if key in message}
    content: Any = message.get("content") or text_of(message)
    if isinstance(content, list):
        content = [
            _outgoing_part(part, form) for part in content if not is_text(part) or part.get(part["type"])
        ]
    return kept | {"content": content}


def _outgoing_part(part: Json, form: Form) -> Json:
    is_refused = "media" in form.without or ("links" in form.without and is_link(part))
    if is_refused and not is_text(part):
        return {"type": "text", "text": f"[{part['type']} no longer available]"}
    return {key: value for key, value in part.items() if key not in _CACHE_MARKERS}

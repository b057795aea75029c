"""An earlier reply, as it goes back to a model."""

from collections.abc import Callable
from hashlib import blake2b

from msgspec import Struct

from ..messages import (
    BLOCKS,
    ITEMS,
    MODEL,
    NO_TEXT,
    SENT,
    WIRE,
    WRITTEN,
    Message,
    actions_of,
    calls_of,
    short_id,
    signature_of,
    spoken_text,
    text_of,
)
from ..support import Json, dumps, object_in
from ..wire import restore_items
from .rules import PromptRules

_NO_NAME = "unknown"


class Form(Struct, frozen=True):
    """How a turn is to be written."""

    rules: PromptRules
    repairs_sent: bool = False  # Even the client's own messages are repaired.
    without: frozenset[str] = frozenset()  # The kinds of `Stale` content to leave out.
    carries_items: bool = False  # The format can send a reply that is only items, with no words.
    carries_blocks: bool = False  # Likewise for Anthropic's blocks.
    follows_change: bool = False  # What comes before this turn is not as the client sent it.
    is_open: bool = False
    first_signed: int = 0  # In the open turn, the first message whose signatures are still valid.
    rewrite: Callable[[Message], list[Message]] | None = None  # Is applied to each repaired message.


def outgoing_reply(reply: Message, form: Form, position: int, is_last: bool) -> Message:
    if SENT not in reply:
        return _rebuilt(reply, form, _replayable(reply, form, position))
    if is_last and form.is_open and not calls_of(reply):  # A prefill.
        return reply
    stored = reply[SENT] or {}
    if "thinking_blocks" in reply and (form.follows_change or position < form.first_signed):
        reply = {key: value for key, value in reply.items() if key != "thinking_blocks"}
    if stored.get(MODEL) == form.rules.model:
        reply = _restored(reply, stored, _replayable(stored, form, position))
    if not (form.repairs_sent or is_translated(reply, form)):
        return _with_defaults(reply, form)
    if MODEL in stored:
        reply = reply | {MODEL: stored[MODEL]}
    return _rebuilt(reply, form, _replayable(reply, form, position))


def is_translated(sent: Message, form: Form) -> bool:
    """Whether a client's message has fields of our making: it came as blocks, from chat or to go as chat."""
    return WRITTEN in sent and (not form.carries_blocks or _has_foreign_ids(sent, form.rules))


def _has_foreign_ids(sent: Message, rules: PromptRules) -> bool:
    """Whether another model made these calls, with ids that this one would refuse."""
    writer = (sent.get(SENT) or {}).get(MODEL, rules.model)
    return writer != rules.model and not all(rules.call_id.fullmatch(call["id"]) for call in calls_of(sent))


def awaited_calls(reply: Message, rules: PromptRules) -> list[Json]:
    """The calls that need a result from the client."""
    calls = calls_of(reply)
    if not rules.hosted_calls:
        return calls
    return [call for call in calls if not (call.get("id") or "").startswith(rules.hosted_calls)]


def _replayable(reply: Message, form: Form, position: int) -> frozenset[str]:
    """The fields of a reply, beyond its words and calls, that this model takes back."""
    rules = form.rules
    if "items" in form.without:
        return frozenset()
    if MODEL not in reply and not form.is_open:
        # We cannot tell whose reasoning this is. Other items stand for nothing that words could say.
        return frozenset([ITEMS, BLOCKS] if actions_of(reply) and not form.repairs_sent else [])
    if reply.get(MODEL, rules.model) != rules.model:
        return frozenset()
    if form.is_open and position >= form.first_signed:
        return rules.reasoning | rules.signed
    return rules.reasoning


def _restored(sent: Message, stored: Message, replayable: frozenset[str]) -> Message:
    """The client's copy of a reply, with the reasoning and signatures that it dropped."""
    if replayable.isdisjoint(stored) and sent.get("tool_calls") == stored.get("tool_calls"):
        return sent
    dropped = {key: stored[key] for key in replayable if stored.get(key) and not sent.get(key)}
    dropped.pop(ITEMS, None)
    dropped.pop(BLOCKS, None)
    has_thought_in_text = "</think>" in text_of(sent)
    if has_thought_in_text:
        dropped.pop("reasoning_content", None)
        dropped.pop("reasoning", None)
    reply = sent | dropped if dropped else sent
    if ITEMS in replayable and ITEMS in sent and ITEMS in stored and not has_thought_in_text:
        items = restore_items(sent.get(WIRE) or sent[ITEMS], stored[ITEMS], as_written=WIRE in sent)
        reply = reply | {WIRE: items, ITEMS: items}
    if calls := calls_of(sent):
        ours = {short_id(call.get("id")): call for call in calls_of(stored)}
        reply = reply | {"tool_calls": [_restored_call(call, ours, replayable) for call in calls]}
    return reply


def _restored_call(sent: Json, ours: dict[str, Json], replayable: frozenset[str]) -> Json:
    stored = ours.get(short_id(sent.get("id")), {})
    call = sent | {key: value for key, value in stored.items() if key in replayable and not sent.get(key)}
    if stored.get("id") and sent.get("id") == short_id(stored["id"]):
        call["id"] = stored["id"]
    return call


def _with_defaults(reply: Message, form: Form) -> Message:
    """A reply with what this provider demands and the client has not given."""
    rules = form.rules
    for key, value in rules.reply_defaults.items():
        if not reply.get(key):
            reply = reply | {key: value}
    if form.is_open and rules.open_call_defaults and (calls := calls_of(reply)):
        reply = reply | {"tool_calls": [rules.open_call_defaults | calls[0], *calls[1:]]}
    return reply


def _rebuilt(original: Message, form: Form, replayable: frozenset[str]) -> Message:
    """A reply made anew from only the fields that are safe."""
    rules = form.rules
    text = spoken_text(original)
    reply: Message = {"role": "assistant", "content": text}
    for key in sorted(replayable.intersection(original)):
        if original[key]:
            reply[key] = original[key]
    if (name := original.get("name")) and isinstance(name, str):
        reply["name"] = name
    if (function := original.get("function_call")) and isinstance(function, dict):
        reply["function_call"] = _valid_function(function.get("name"), function.get("arguments"))
    is_own = original.get(MODEL) == rules.model
    if is_own and original.get("images") and not form.without:
        reply["images"] = original["images"]

    calls: list[Json] = []
    is_changed = text != text_of(original)
    if made := calls_of(original):
        awaited = enumerate(awaited_calls(original, rules))
        calls = [_rebuilt_call(call, index, rules, replayable, is_own) for index, call in awaited]
        is_changed |= list(map(_gist, calls)) != list(map(_gist, made))
    if calls:
        reply["tool_calls"] = calls
    if is_changed:
        _keep_only_chat(reply)
    if not text.strip():
        reply["content"] = None if calls or "function_call" in reply else NO_TEXT
        if not calls and not actions_of(reply):
            _keep_only_chat(reply)
    return _with_defaults(reply, form)


def _keep_only_chat(reply: Message) -> None:
    reply.pop(ITEMS, None)
    reply.pop(BLOCKS, None)


def _rebuilt_call(
    call: Json, index: int, rules: PromptRules, replayable: frozenset[str], is_own: bool
) -> Json:
    call_id = call.get("id") or ""
    if not (call_id and is_own):
        call_id = _acceptable_id(call_id, index, rules)
    name, arguments = signature_of(call)
    if call.get("custom") and not rules.takes_custom_calls:
        rebuilt = {
            "id": call_id,
            "type": "function",
            "function": _valid_function(name, {"content": arguments}),
        }
    elif call.get("custom"):
        rebuilt = {"id": call_id, "type": "custom", "custom": {"name": name or _NO_NAME, "input": arguments}}
    else:
        rebuilt = {"id": call_id, "type": "function", "function": _valid_function(name, arguments)}
    return rebuilt | {key: value for key, value in call.items() if key in replayable}


def _valid_function(name: object, arguments: object) -> Json:
    text = arguments if isinstance(arguments, str) else dumps(arguments).decode()
    return {
        "name": name if name and isinstance(name, str) else _NO_NAME,
        "arguments": "{}" if object_in(text) is None else text,
    }


def _acceptable_id(call_id: str, index: int, rules: PromptRules) -> str:
    for candidate in call_id, short_id(call_id):
        if rules.call_id.fullmatch(candidate):
            return candidate
    # Nine letters and digits suit every rule that we know.
    return blake2b(dumps([short_id(call_id), index]), digest_size=5).hexdigest()[:9]


def _gist(call: Json) -> tuple[str | None, tuple[str, str]]:
    return call.get("id"), signature_of(call)

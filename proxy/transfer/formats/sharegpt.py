"""ShareGPT, in which many data sets come: turns with `from` and `value`. LLaMA-Factory adds tools."""

from typing import Any

from msgspec import Struct, ValidationError, convert, field

from middleware.support import Json, loads

from .chat import Chat
from .fine_tuning import leave_out_extras

_TURNS = ("conversations", "conversation", "items")
_ROLES = {
    "system": "system",
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "model", "bard", "bing"), "assistant"),
}
_RESULTS = ("observation", "tool", "function_response")


class _Turn(Struct):
    speaker: str = field(name="from")
    value: str | None


class _Call(Struct):
    name: str
    arguments: Any = None


def recognises(item: Json) -> bool:
    has_turns = any(isinstance(item.get(name), list) for name in _TURNS)
    return has_turns and item.keys().isdisjoint(("role", "messages", "input"))


def read(item: Json, chat: Chat) -> None:
    chat.describe(item.get("id"), item.get("created_at") or item.get("timestamp"), title=item.get("title"))
    chat.say("system", convert(item.get("system") or "", str))
    turns = next(item[name] for name in _TURNS if isinstance(item.get(name), list))
    if chosen := item.get("chosen"):
        turns = [*turns, {"from": "gpt", "value": chosen} if isinstance(chosen, str) else chosen]
    for turn in convert(turns, list[Json]):
        if "role" in turn:
            chat.add(turn)
        else:
            _read_turn(convert(turn, _Turn), chat)
    leave_out_extras(item, chat)


def _read_turn(turn: _Turn, chat: Chat) -> None:
    speaker, text = turn.speaker.strip().lower(), turn.value or ""
    if speaker in _ROLES:
        chat.say(_ROLES[speaker], text)
    elif speaker in _RESULTS:
        chat.result(None, text)
    elif speaker == "function_call":
        _read_calls(text, chat)
    else:
        chat.leave_out(f"messages from `{speaker[:60]}`")


def _read_calls(text: str, chat: Chat) -> None:
    try:
        calls = convert(loads(text), _Call | list[_Call])
    except (ValueError, ValidationError):  # It is in some model's own notation.
        chat.say("assistant", text)
        return
    for call in calls if isinstance(calls, list) else [calls]:
        chat.call(call.name, call.arguments)

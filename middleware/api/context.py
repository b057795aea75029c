"""Shows what the model would be given next."""

import msgspec
from msgspec import Struct

from ..call import Call
from ..history.log import Log
from ..history.records import Turn
from ..messages import public, text_of
from ..messages.tokens import count_message
from ..prompt.repair import repair
from ..support.json import Json
from ..turn.exchange import Exchange
from ..wire.chat import CHAT
from .request import Request

_EARLIER = 30  # Turns before the window whose sizes are shown too.


class _Query(Struct):
    route: str | None = None
    q: str = ""  # The next question, which recall depends on.


async def show(request: Request) -> Json:
    query, log = request.query(_Query), await request.log()
    profile = request.profile(query.route)
    shown = {
        "object": "conversation.context",
        "route": profile.name,
        "memory": msgspec.to_builtins(profile.policy),
        "context_window": profile.context_window,
        "total_turns": log.last.turn,
        "total_tokens": log.last.total,
    }
    asked = {"messages": [{"role": "user", "content": query.q}]}
    call = Call(CHAT, asked, profile, profile.target, mode="append")
    prompt = await Exchange(request.memory.logs, request.memory.recaller, call, log).prepare(log.length)
    if profile.policy.policy == "none":
        prompt.system = [{"role": "system", "content": profile.system}] if profile.system else []
        prompt.history, prompt.tokens, prompt.pin.first = [], 0, log.last.turn + 1
    summary = prompt.summary
    # Questions that are stored but unanswered will open the next turn.
    turns = [turn.messages for turn in prompt.digest + prompt.history + prompt.recalled]
    messages = [message for turn in turns for message in repair(turn, profile.target)] + prompt.open[:-1]
    return shown | {
        "messages": [public(message) for message in prompt.system + messages],
        "tokens": prompt.tokens,
        "system_tokens": sum(map(count_message, prompt.system)),
        "first_turn": prompt.pin.first,
        "turns": _sizes(prompt.history),
        "earlier_turns": _sizes(await _before(log.copy(), prompt.pin.first)),
        "summary": summary
        and {"text": summary.text, "tokens": _sum(prompt.digest), "through_turn": summary.turn},
        "recalled": prompt.pin.recalled,
        "recalled_tokens": _sum(prompt.recalled),
        "recalled_text": text_of(prompt.recalled[0].messages[0]) if prompt.recalled else None,
        "gap": prompt.gap,
    }


async def _before(log: Log, first: int) -> list[Turn]:
    await log.reach(lambda oldest: oldest.number > first - _EARLIER)
    return [turn for turn in log.turns if first - _EARLIER <= turn.number < first]


def _sizes(turns: list[Turn]) -> list[Json]:
    return [{"turn": turn.number, "tokens": turn.tokens} for turn in turns]


def _sum(turns: list[Turn]) -> int:
    return sum(turn.tokens for turn in turns)

"""Shows what the model would be given next."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..history import Actor, Log, Note
from ..history.records import Turn, tokens_in
from ..messages import Message, public, text_of
from ..messages.tokens import count_message
from ..prompt import MemoryPrompt
from ..prompt.context_window import fit_policy
from ..prompt.repair import repair
from ..prompt.replies import Form
from ..summaries import awaited_summary, status_of
from ..support import Json
from ..turn import RouteMemory
from .request import Request

EARLIER_TURNS = 30  # Turns before the window whose sizes are shown too.


class ContextQuery(Struct):
    route: str | None = None
    q: str = ""  # The next question, which recall depends on.


class _ContextBody(ContextQuery, forbid_unknown_fields=True):
    pass


async def show(request: Request) -> Json:
    return await _context(request, request.query(ContextQuery))


async def show_for_body(request: Request) -> Json:
    """For a question that is too long or too private for a URL."""
    return await _context(request, ContextQuery(**await request.body(_ContextBody)))


async def _context(request: Request, query: ContextQuery) -> Json:
    conversation = await request.conversation()
    log, route = conversation.log, request.route(query.route)
    assert log.head
    user = log.head.user or request.actor.user
    note = await request.memory.notes.for_turn(log, user) if user else Note()
    prompt = await request.memory.preview(conversation, route, query.q, user, note)
    policy = route.policy
    if route.policy.policy == "none":
        prompt.system = [{"role": "system", "content": route.system}] if route.system else []
        prompt.history, prompt.tokens, prompt.pin.first = [], 0, log.last.turn + 1
        prompt.note = []
        prompt.open = Turn(log.last.turn + 1, [], 0, log.last.total)
    if request.actor.is_confined:  # The operator wrote these.
        prompt.system, prompt.note, policy = [], [], replace(policy, prompt=None)
    return {
        "object": "conversation.context",
        "route": route.name,
        "memory": msgspec.to_builtins(policy),
        "context_window": route.context_window,
        "room": prompt.pin.room,
        "turn": prompt.open.number,
        "replaces": prompt.open.number <= log.last.turn and len(prompt.open.messages) == 1,
        "total_turns": log.last.turn,
        "total_tokens": log.last.total,
        "messages": _messages(prompt, route),
        "tokens": prompt.tokens,
        "system_tokens": sum(map(count_message, prompt.system)),
        "note": note.text if prompt.note else None,
        "note_tokens": tokens_in(prompt.note),
        "withheld": request.actor.is_confined,
        "first_turn": prompt.pin.first,
        "turns": _sizes(prompt.history),
        "earlier_turns": _sizes(await _before(log.copy(), prompt.pin.first)),
        "shortened": [turn.number for turn in prompt.history if turn.is_shortened],
        "summary": _summary(prompt),
        "summary_status": await _summary_status(log, route, prompt, request.actor),
        "recalled": prompt.pin.recalled,
        "recalled_from": [origin._asdict() for origin in prompt.origins],
        "recalled_tokens": tokens_in(prompt.recalled),
        "recalled_text": text_of(prompt.recalled[0].messages[0]) if prompt.recalled else None,
        "recall_embedded": prompt.embedded if route.embedder else None,
        "gap": prompt.gap,
        "awaited_summary": await awaited_summary(log, fit_policy(route.policy, route.context_window), prompt),
    }


def _messages(prompt: MemoryPrompt, route: RouteMemory) -> list[Message]:
    """All that would come before the question, which includes any of the open turn that is stored."""
    messages = list(prompt.system)
    for turn in (*prompt.note, *prompt.digest, *prompt.history, *prompt.recalled):
        messages += repair(turn.messages, Form(route.rules))
    messages += repair(prompt.open.messages, Form(route.rules, is_open=True))[:-1]
    return [public(message) for message in messages]


def _summary(prompt: MemoryPrompt) -> Json | None:
    if not prompt.summary:
        return None
    return {
        "text": prompt.summary.text,
        "tokens": tokens_in(prompt.digest),
        "through_turn": prompt.summary.turn,
    }


async def _summary_status(log: Log, route: RouteMemory, prompt: MemoryPrompt, actor: Actor) -> Json | None:
    if route.policy.policy != "summary":
        return None
    state, failure = await status_of(log, fit_policy(route.policy, route.context_window), prompt)
    if failure and actor.is_confined:  # It may quote the operator's prompt for summaries.
        failure = replace(failure, message="")
    return {"state": state, "error": msgspec.to_builtins(failure)}


async def _before(log: Log, first: int) -> list[Turn]:
    await log.reach(lambda oldest: oldest.number > first - EARLIER_TURNS)
    return [turn for turn in log.turns if first - EARLIER_TURNS <= turn.number < first]


def _sizes(turns: list[Turn]) -> list[Json]:
    return [{"turn": turn.number, "tokens": turn.tokens} for turn in turns]

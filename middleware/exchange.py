"""One request's dealings with its conversation: plan it, build its prompt, store it with the reply."""

import random
from functools import lru_cache

from msgspec.structs import replace

from . import refusals
from .call import Call
from .draft import Draft
from .errors import ApiError
from .log import Log
from .logs import Logs
from .lookup import find_items
from .messages import ITEMS, SYSTEM_ROLES, Message, calls_of, media_of
from .planner import Planner
from .policies.cut import cut_for
from .prompt import Prompt
from .recall import Recaller
from .reconcile import MAX_EXAMPLES, Plan
from .records import System
from .selection import Selector
from .tokens import count, count_message
from .wire.codec import dumps
from .work import offload


class Exchange:
    def __init__(self, logs: Logs, recaller: Recaller, call: Call, log: Log) -> None:
        self.log = log
        self._logs = logs
        self._recaller = recaller
        self._call = call
        self._counts: dict[int, int] = {}
        self._stale = log.state.stale
        self._written: str | None = None

    async def prepare(self, horizon: int) -> Prompt:
        call, log = self._call, self.log
        references = call.dialect.references(call.body)
        items = await find_items(log, references) if references else {}
        system, sent, self._asides = await offload(
            call.heavy, lambda: _separate(call.dialect.read(call.body, items))
        )
        if not (sent or system or log.last.turn):
            raise ApiError(
                400, f"There is nothing to answer: `{call.dialect.field}` is empty.", "invalid_value"
            )
        self._system, self._system_changed = await self._system_prompt(system)
        await self._load_window()
        self._planner = Planner(call, sent, horizon)
        self._planner.reached = len(references)
        self._plan = await self._planner.plan(log, self._logs.doubtful.get(log.key))
        return await self._select()

    async def concede(self, error: ApiError) -> Prompt | None:
        """A prompt that may avoid a provider's refusal, if there is one."""
        call, before = self._call, self._prompt
        if refusals.is_too_long(error):
            if window := refusals.stated_window(error):
                self.log.scratch.windows[call.profile.target.name] = window
            size = before.tokens + before.open_tokens
            after = await self._select(at_most=size * 3 // 5)
            return after if after.tokens + after.open_tokens < size else None
        perishable = (m for turn in before.history for m in turn.messages if ITEMS in m or media_of(m))
        if refusals.is_stale(error) and any(perishable):
            before.stale = self._stale = call.target.name, before.history[-1].number + 1
            return before
        return None

    async def commit(self, reply: Message) -> None:
        """A second call replaces the reply that the first one stored."""
        planned_on = self.log

        async def build(log: Log) -> Draft | None:
            if self._written:
                return await self._amend(log, reply)
            plan = self._plan
            if log is not planned_on:
                plan = await self._planner.plan(log, None)
            return self._sign(await self._draft(log, plan, reply))

        keep = max(len(self._prompt.history), self._planner.reached)
        self.log = await self._logs.write(self.log, build, keep)
        self._written = self._last_draft

    async def _amend(self, log: Log, reply: Message) -> Draft | None:
        await log.reach_back(2)
        latest = log.turns[-1].entries[-1] if log.turns else None
        if latest is None or latest.record.id != self._written:
            return None
        return self._sign((await Draft.begin(log, latest)).add([*latest.record.messages[:-1], reply]))

    def _sign(self, draft: Draft) -> Draft:
        self._last_draft = draft.id
        record = draft.entries[-1].record
        record.key = self._planner.key
        record.pin = self._prompt.pin if calls_of(record.messages[-1]) else None
        return draft

    async def _draft(self, log: Log, plan: Plan, reply: Message | None) -> Draft:
        """Without a reply, a rehearsal. Its numbers are made up, so that no cache takes it for the real thing."""
        draft = await Draft.begin(
            log, plan.cut, None if reply else log.length + random.randrange(1 << 32, 1 << 52)
        )
        if self._stale != draft.state.stale:
            draft.set(stale=self._stale)
        if reply and self._system_changed:
            draft.note("system", self._system) if self._system_changed == "sent" else draft.set(system=0)
        first = len(draft.entries)
        messages = [*plan.messages, reply] if reply else plan.messages
        await offload(self._call.heavy or len(messages) > 200, lambda: draft.add(messages, self._counts))
        if reply and not plan.anchored:
            _mark_given(draft, first)
        return draft

    async def _select(self, at_most: int | None = None) -> Prompt:
        log, plan, policy = self.log, self._plan, self._call.profile.policy
        draft = await self._draft(log, plan, None)
        if not draft.entries and not (log.last.turn or plan.cut):
            draft.add([{"role": "user", "content": ""}])  # A system prompt alone asks for a greeting.
        view = log.plus(draft.entries or draft.note().entries)
        await view.reach_back(1)
        open = view.turns[-1]
        pin = next((e.record.pin for e in reversed(open.entries) if e.record.pin), None)
        if pin and pin.first > open.number:
            pin = None
        numbers = plan.examples or (pin.examples if pin else [])
        examples = (
            {t.number: t for t in await log.given() + log.turns if t.number in numbers} if numbers else {}
        )
        free, step = self._free(at_most)
        prompt = await Selector(view, policy, self._recaller, list(examples.values())).select(
            pin, None if free is None else free - sum(turn.tokens for turn in examples.values()), step
        )
        prompt.system = self._system.messages
        prompt.fresh = min(len(plan.new), len(prompt.open))
        self._place_asides(prompt)
        self._prompt = prompt
        return prompt

    def _free(self, at_most: int | None) -> tuple[int | None, int]:
        """The tokens left for history and the open turn, and the step by which they are cut."""
        profile, body = self._call.profile, self._call.body
        window = self.log.scratch.windows.get(profile.target.name) or profile.context_window
        if not window:
            return at_most, 1
        output = body.get("max_completion_tokens") or body.get("max_tokens") or body.get("max_output_tokens")
        reserve = min(output if isinstance(output, int) else min(4096, window // 8), window // 2)
        tools = len(dumps(body["tools"])) // 3 if body.get("tools") else 0
        # Other tokenizers than ours may count a little more.
        free = window * 19 // 20 - reserve - tools - self._system.tokens
        return min(free, at_most or free), window // 8

    def _place_asides(self, prompt: Prompt) -> None:
        length = len(prompt.open)
        if asides := [(length - after, message) for after, message in self._asides if after <= length]:
            prompt.pin.asides = asides
        if prompt.pin.asides:
            prompt.open = list(prompt.open)
            for position, message in reversed(prompt.pin.asides):
                prompt.open.insert(position, message)
                prompt.fresh += position >= length - prompt.fresh

    async def _load_window(self) -> None:
        """Load into the cached snapshot what the policy will send, so that the next turn need not."""
        log, policy = self.log, self._call.profile.policy
        await log.reach_back(1)
        if log.turns:
            _, summary = await log.summary(log.length, log.last.turn + 1)
            cut = cut_for(policy, log.turns[-1], summary)
            window = self._call.profile.context_window
            await log.reach(
                lambda old: cut.reaches_past(old) and not (window and log.last.total - old.before > window)
            )

    async def _system_prompt(self, sent: list[Message]) -> tuple[System, str | None]:
        """The system prompt, and how the stored one must change: "sent", "dropped" or not at all."""
        profile, seq = self._call.profile, self.log.state.system
        stored = await self.log.note(seq, System) if seq else None
        if sent:
            if stored and stored.messages == sent and stored.route == profile.name:
                return stored, None
            tokens = await offload(self._call.heavy, lambda: sum(map(count_message, sent)))
            return System(profile.name, sent, tokens), "sent"
        if stored and (stored.route == profile.name or not profile.system):
            return stored, None
        own = [{"role": "system", "content": profile.system}] if profile.system else []
        return System(profile.name, own, _count_fixed(profile.system or "")), "dropped" if stored else None


_count_fixed = lru_cache(64)(count)


def _separate(messages: list[Message]) -> tuple[list[Message], list[Message], list[tuple[int, Message]]]:
    """The leading system messages, the conversation, and later system messages by distance from its end."""
    start = next(
        (i for i, message in enumerate(messages) if message["role"] not in SYSTEM_ROLES), len(messages)
    )
    sent = [message for message in messages if message["role"] not in SYSTEM_ROLES]
    asides = []
    if len(sent) + start < len(messages):
        after = len(sent)
        for message in messages[start:]:
            if message["role"] in SYSTEM_ROLES:
                asides.append((after, message))
            else:
                after -= 1
    return messages[:start], sent, asides


def _mark_given(draft: Draft, first: int) -> None:
    """Note where the turns are that came before the open one: the client may repeat them as examples."""
    last = draft.entries[-1].record
    given = [entry for entry in draft.entries[first:] if entry.record.turn < last.turn]
    if given and last.turn - given[0].record.turn <= MAX_EXAMPLES:
        last.state = replace(last.state, given=(given[0].seq, given[-1].seq))

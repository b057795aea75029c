"""What one request adds to its conversation. The prompt is built on it, and it is stored with the reply."""

import random

from msgspec.structs import replace

from ..call import Call
from ..errors import ApiError
from ..history.draft import Draft
from ..history.log import Deleted, Log
from ..history.logs import Logs
from ..history.lookup import find_items
from ..history.records import Stale
from ..messages import Message, calls_of
from ..messages.tokens import count_message
from ..prompt.context_window import Space, fit_policy, space_in
from ..prompt.cut import Cut, cut_for
from ..prompt.prompt import Prompt
from ..prompt.selection import Selector
from ..recall import Recaller
from ..reconcile import MAX_EXAMPLES, Plan
from ..support.json import dumps
from ..support.work import HEAVY_TEXT, offload
from . import refusals
from .planner import Planner
from .system import SystemPrompt, place_asides, separate


class Exchange:
    """`prepare` comes first, and sets these."""

    _asides: list[tuple[int, Message]]
    _system: SystemPrompt
    _planner: Planner
    _plan: Plan
    _prompt: Prompt

    def __init__(self, logs: Logs, recaller: Recaller, call: Call, log: Log) -> None:
        self.log = log
        self._logs = logs
        self._recaller = recaller
        self._call = call
        self._window = log.scratch.windows.get(call.profile.target.name) or call.profile.context_window
        self.policy = fit_policy(call.profile.policy, self._window)
        self._counts: dict[int, int] = {}
        self._stale: Stale | None = None
        self._write_id: str | None = None

    async def prepare(self, horizon: int) -> Prompt:
        call, log = self._call, self.log
        references = call.dialect.references(call.body)
        items = await find_items(log, references) if references else {}
        system, sent, self._asides = await offload(
            call.heavy, lambda: separate(call.dialect.read(call.body, items))
        )
        if not (sent or system or log.last.turn):
            raise ApiError(400, f"There is nothing to answer: `{call.dialect.field}` is empty.")
        self._system = await SystemPrompt.choose(system, log, call.profile, call.heavy)
        await self._load_history()
        self._planner = Planner(call, sent, horizon, reached=len(references))
        self._plan = await self._planner.plan(log, self._logs.unconfirmed.get(log.key))
        return await self._select()

    async def concede(self, error: ApiError) -> Prompt | None:
        """A prompt that may avoid a provider's refusal, if there is one."""
        before, model = self._prompt, self._call.target.name
        if refusals.is_too_long(error):
            size = before.tokens + before.open_tokens
            # Unless the provider names its window, all we learn is that this much history is too much.
            bound = size + self._system.note.tokens if before.tokens > max(before.open_tokens, 1000) else None
            if window := refusals.stated_window(error) or bound:
                self._window = self.log.scratch.windows[self._call.profile.target.name] = window
            after = await self._select(at_most=size * 3 // 5)
            return after if after.tokens + after.open_tokens < size else None
        if kind := refusals.stale_kind(error, before.history):
            known = before.stale.kinds if before.stale and before.stale.model == model else frozenset()
            before.stale = self._stale = Stale(model, before.history[-1].number + 1, known | {kind})
            return before
        return None

    async def commit(self, reply: Message) -> None:
        """A second call replaces the reply that the first one stored."""
        planned_on, amended = self.log, self._write_id

        async def build(log: Log) -> Draft | None:
            if amended:
                return await self._amend(log, amended, reply)
            plan = self._plan if log is planned_on else await self._planner.plan(log, None)
            draft = await Draft.begin(log, plan.cut)
            self._system.record(draft)
            await self._add(draft, [*plan.messages, reply])
            if not plan.anchored:
                _mark_given(draft)
            # The prompt's choices are void if another writer has changed the turns that they name.
            unchanged = (log.last.turn, log.last.total) == (planned_on.last.turn, planned_on.last.total)
            return self._sign(draft, keep_pin=unchanged)

        keep = max(len(self._prompt.history), self._planner.reached)
        try:
            self.log = await self._logs.write(planned_on, build, keep)
        except Deleted:
            if self._logs.has_expired(planned_on):  # Nobody asked for this turn to go with the rest.
                self.log = await self._logs.write(await self._logs.load(planned_on.key), build, keep)

    async def _load_history(self) -> None:
        """Load into the cached snapshot what the policy will send, so that the next turn need not."""
        log, window = self.log, self._window
        await log.reach_back(1)
        if not log.complete:
            number, before = cut_for(self.policy, log.turns[-1], (await log.summary())[1])
            await log.reach(Cut(number, max(before, log.last.total - window if window else 0)).reaches_past)

    async def _select(self, at_most: int | None = None) -> Prompt:
        view = await self._rehearse()
        pin = next((e.record.pin for e in reversed(view.turns[-1].entries) if e.record.pin), None)
        examples = []
        if numbers := self._plan.examples or (pin and pin.examples):
            known = {turn.number: turn for turn in await self.log.given() + self.log.turns}
            examples = [known[number] for number in numbers if number in known]
        space = None if at_most is None else Space(at_most)
        if self._window:
            taken = self._system.note.tokens + sum([turn.tokens for turn in examples])
            for _, aside in self._asides or (pin.asides if pin else ()):
                taken += count_message(aside)
            whole = space_in(self._window, self._call.body, taken)
            space = min(whole, space or whole)
        selector = Selector(view, self.policy, self._recaller, examples, self._plan.trimmed)
        prompt = self._prompt = await selector.select(pin, space)
        prompt.system, prompt.fresh = self._system.note.messages, min(len(self._plan.new), len(prompt.open))
        place_asides(prompt, self._asides)
        return prompt

    async def _rehearse(self) -> Log:
        """The log as it would be with the request's messages, so that it ends with the open turn."""
        log, plan = self.log, self._plan
        # The records' numbers are made up, so that no cache takes them for stored ones.
        draft = await Draft.begin(log, plan.cut, first=log.length + (1 << 32) + random.getrandbits(50))
        # A system prompt alone asks for a greeting.
        await self._add(draft, plan.messages or ([] if draft.turn else [{"role": "user", "content": ""}]))
        view = log.plus(draft.entries or draft.note().entries)
        await view.reach_back(1)
        return view

    async def _add(self, draft: Draft, messages: list[Message]) -> None:
        if self._stale:
            draft.set(stale=self._stale)
        heavy = self._call.heavy or len(messages) > 200 or len(dumps(messages)) > HEAVY_TEXT
        await offload(heavy, lambda: draft.add(messages, self._counts))

    async def _amend(self, log: Log, write_id: str, reply: Message) -> Draft | None:
        await log.reach_back(2)
        latest = log.turns[-1].entries[-1] if log.turns else None
        if latest is None or latest.record.id != write_id:
            return None
        draft = await Draft.begin(log, latest)
        return self._sign(draft.add([*latest.record.messages[:-1], reply]), keep_pin=bool(latest.record.pin))

    def _sign(self, draft: Draft, keep_pin: bool) -> Draft:
        self._write_id = draft.id
        record = draft.entries[-1].record
        record.key = self._planner.key
        record.pin = self._prompt.pin if keep_pin and calls_of(record.messages[-1]) else None
        return draft


def _mark_given(draft: Draft) -> None:
    """Note where the turns are that came before the open one: the client may repeat them as examples."""
    last = draft.entries[-1].record
    given = [entry for entry in draft.entries if entry.record.messages and entry.record.turn < last.turn]
    if given and last.turn - given[0].record.turn <= MAX_EXAMPLES:
        last.state = replace(last.state, given=(given[0].seq, given[-1].seq))

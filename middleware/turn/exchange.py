"""What one request adds to its conversation. Its prompt is built first, and it is stored with its reply."""

from msgspec.structs import replace

from ..errors import ApiError
from ..history.draft import Draft
from ..history.log import Deleted, Log
from ..history.logs import Logs
from ..history.lookup import find_items
from ..history.records import Amendment, Pin, Stale
from ..messages import SENT, SYSTEM_ROLES, Message, calls_of, storable, text_of
from ..messages.tokens import TokenCounter
from ..prompt import MemoryPrompt
from ..prompt.context_window import Space, fit_policy, space_in
from ..prompt.cut import Cut, cut_for
from ..prompt.selection import Selector
from ..prompt.shorten import shorten_preamble
from ..recall import Recaller
from ..reconcile import MAX_EXAMPLES, MAX_FINGERPRINTS, Outline, Reading, fingerprint, outline_for
from ..support import HEAVY_TEXT, offload
from .lessons import Window, known_window, refuses_unmended
from .planner import Planned, Planner
from .request import TurnRequest
from .system import SentMessages, SystemPrompt

_MANY_MESSAGES = 200


class Exchange:
    """One request against one snapshot of its log. `begin` makes it."""

    _planner: Planner
    _planned: Planned
    _system: SystemPrompt
    _outline: Outline
    _pin: Pin | None  # From an earlier request of the open turn.
    _aside_tokens: int

    def __init__(self, request: TurnRequest, log: Log, logs: Logs, recaller: Recaller) -> None:
        self.log = log
        self.window = known_window(log, request.route)
        self.policy = fit_policy(request.route.policy, self.window.tokens)
        self._request = request
        self._logs = logs
        self._recaller = recaller
        self._count = TokenCounter()
        self._write_id: str | None = None

    @classmethod
    async def begin(
        cls, request: TurnRequest, log: Log, logs: Logs, recaller: Recaller, length_at_arrival: int
    ) -> "Exchange":
        exchange = cls(request, log, logs, recaller)
        await exchange._read_request(length_at_arrival)
        return exchange

    @property
    def fixed_tokens(self) -> int:
        """Tokens that every prompt has beside its history and its open turn."""
        return (
            self._system.tokens + self._aside_tokens + sum([turn.tokens for turn in self._outline.preamble])
        )

    async def prompt(self, window: Window | None = None, at_most: Space | None = None) -> MemoryPrompt:
        """The prompt for what is known of the context window, or for less after a refusal."""
        window = window or self.window
        if window.certain:
            self._fit_preamble(window.certain)
        space = at_most
        if window.tokens:
            limit = (
                space_in(window.certain, self._request.body, self.fixed_tokens).limit
                if window.certain
                else None
            )
            whole = space_in(window.tokens, self._request.body, self.fixed_tokens)
            space = whole._replace(limit=float("inf") if limit is None else limit).within(at_most)
        selector = Selector(self.log.copy(), self._outline, self._planned.plan, self.policy, self._recaller)
        prompt = await selector.select(self._pin, space)
        prompt.system = self._system.messages
        prompt.stale = _still_stale(self.log.state.stale, self._planned.plan.first_superseded)
        prompt.mends_sent = refuses_unmended(self.log, self._request.route)
        prompt.is_heavy = self._request.is_heavy
        if self._outline.asides or self._pin:
            prompt.pin.asides = self._asides_to_keep()
        return prompt

    async def commit(self, prompt: MemoryPrompt, reply: Message, is_late: bool) -> None:
        """Store the exchange. A second call replaces the reply that the first one stored."""
        planned_on, earlier_write = self.log, self._write_id

        async def build(log: Log) -> Draft | None:
            if earlier_write:
                return await self._draft_new_reply(log, earlier_write, reply)
            planned = self._planned if log is planned_on else await self._planner.plan(log)
            draft = await self._draft(log, planned, prompt, reply)
            record = draft.entries[-1].record
            record.key, record.late = self._planner.key_hash, is_late
            # The prompt's choices are void if another writer has changed the turns that they name.
            is_unchanged = (log.last.turn, log.last.total) == (planned_on.last.turn, planned_on.last.total)
            if is_unchanged and calls_of(reply):
                record.pin = prompt.pin
            self._write_id = draft.id
            return draft

        keep = max(len(prompt.history), self._planner.turns_wanted)
        try:
            self.log = await self._logs.write(planned_on, build, keep)
        except Deleted:
            if self._logs.has_expired(planned_on):  # Nobody asked for this turn to go with the rest.
                self.log = await self._logs.write(await self._logs.load(planned_on.key), build, keep)

    def mark_unconfirmed(self) -> None:
        """Note that the client may not have had the reply that was stored."""
        if self._write_id:
            self._logs.unconfirmed[self.log.key] = self._write_id

    async def _read_request(self, length_at_arrival: int) -> None:
        request, log, api = self._request, self.log, self._request.api
        references = api.references(request.body)
        items = await find_items(log, references)
        isolate_as = request.tenant if request.shares_account else None
        sent = await offload(
            request.is_heavy, lambda: SentMessages.of(api.read(request.body, items, isolate_as))
        )
        if not (sent.said or sent.system or log.last.turn):
            raise ApiError(400, f"There is nothing to answer: `{api.outbound.messages_field}` is empty.")

        await self._load_history()
        self._planner = Planner(request, sent.said, length_at_arrival, turns_wanted=len(references))
        self._planned = await self._planner.plan(log, self._logs.unconfirmed.get(log.key))
        reading = self._planned.reading
        self._system = await SystemPrompt.choose(request, sent.system, log, self._planned)
        keeps_unread = bool(self.policy.keep_resent) or reading.is_compacted
        self._outline = await offload(
            self._is_heavy(reading),
            lambda: outline_for(reading, sent.asides, self._planned.examples, self._count, keeps_unread),
        )
        self._aside_tokens = sum([self._count(aside.message) for aside in sent.asides])
        entries = () if reading.newly_compacted else self._outline.turns[-1].entries
        self._pin = next((entry.record.pin for entry in reversed(entries) if entry.record.pin), None)
        if self._pin:
            await self._resume_loop(self._pin)
        if len(sent.said) > 1:  # The client's copies of turns are kept with them.
            log.cache.on_growth(log.key)

    async def _load_history(self) -> None:
        """Load into the cached snapshot what the policy will send, so that the next turn need not."""
        log = self.log
        await log.reach_back(1)
        if not log.complete:
            _, summary = await log.summary()
            cut = cut_for(self.policy, log.turns[-1], summary)
            if self.window.tokens:
                cut = Cut(cut.number, max(cut.before, log.last.total - self.window.tokens))
            await log.reach(cut.reaches_past)

    async def _resume_loop(self, pin: Pin) -> None:
        """A request with only its tool results keeps the examples and asides of the loop's earlier ones."""
        outline = self._outline
        if outline.holds_open:
            return
        if pin.examples and not outline.preamble:
            outline.preamble = [
                turn for turn in await self.log.example_turns() if turn.number in pin.examples
            ]
            outline.examples = pin.examples
        if pin.asides and not outline.asides:
            open = outline.turns[-1]
            messages = list(open.messages)
            for position, aside in reversed(pin.asides):
                messages.insert(position, aside | {SENT: None})
                self._aside_tokens += self._count(aside)
            outline.turns[-1] = open.altered(messages, open.tokens)

    def _asides_to_keep(self) -> list[tuple[int, Message]]:
        """The open turn's asides by position, unless the client is one that resends them."""
        if self._planned.reading.held and self._outline.holds_open:
            return []
        asides: list[tuple[int, Message]] = []
        for position, message in enumerate(self._outline.turns[-1].messages):
            if message["role"] in SYSTEM_ROLES:
                asides.append((position - len(asides), storable(message)))
        return asides

    def _fit_preamble(self, window: int) -> None:
        """A preamble may take half the context window, and more while the request leaves room for it."""
        outline = self._outline
        tokens = sum([turn.tokens for turn in outline.preamble])
        if tokens > window // 2:
            limit = space_in(window, self._request.body, self.fixed_tokens - tokens).limit
            sent = sum(turn.as_sent.tokens for turn in outline.turns if turn.as_sent)
            outline.preamble = shorten_preamble(outline.preamble, max(window // 2, int(limit) - sent))

    async def _draft(self, log: Log, planned: Planned, prompt: MemoryPrompt, reply: Message) -> Draft:
        reading, plan, _ = planned
        draft = await Draft.begin(log, plan.cut)
        messages = plan.with_reply(reply)

        def fill() -> None:
            self._system.record(draft)
            if self._request.headers.metadata and not draft.state.metadata:
                draft.note("metadata", self._request.headers.metadata)
            if prompt.stale and log is self.log:
                draft.set(stale=prompt.stale)
            _remember_habits(draft, reading)
            for entry, amended in plan.amendments:
                growth = sum(map(self._count, amended)) - entry.record.tokens
                draft.amend(Amendment(entry.seq, amended, growth))
            draft.add(messages, self._count)

        is_heavy = (
            self._is_heavy(reading) or len(messages) > _MANY_MESSAGES or len(text_of(reply)) > HEAVY_TEXT
        )
        await offload(is_heavy, fill)
        _describe_request(draft, reading)
        return draft

    async def _draft_new_reply(self, log: Log, write_id: str, reply: Message) -> Draft | None:
        await log.reach_back(2)
        latest = log.turns[-1].entries[-1] if log.turns else None
        if latest is None or latest.record.id != write_id:
            return None
        old = latest.record
        draft = await Draft.begin(log, latest)
        draft.add([*old.messages[:-1], self._planned.plan.with_reply(reply)[-1]], self._count)
        record = draft.entries[-1].record
        record.key, record.held, record.late, record.pin = old.key, old.held, old.late, old.pin
        self._write_id = draft.id
        return draft

    def _is_heavy(self, reading: Reading) -> bool:
        """Whether counting what is new belongs in a thread."""
        if self._request.is_heavy or len(reading.new) > _MANY_MESSAGES:
            return True
        return sum([len(text_of(message)) for message in reading.to_store]) > HEAVY_TEXT


def _still_stale(stale: Stale | None, first_superseded: float) -> Stale | None:
    if stale and first_superseded < stale.below:
        return replace(stale, below=int(first_superseded))
    return stale


def _remember_habits(draft: Draft, reading: Reading) -> None:
    if reading.moved_notes:
        fingerprints = dict.fromkeys([*draft.state.passing, *map(fingerprint, reading.moved_notes)])
        draft.set(passing=tuple(fingerprints)[-MAX_FINGERPRINTS:])
    if draft.state.compacted and reading.held and not reading.is_compacted:
        draft.set(compacted=0)


def _describe_request(draft: Draft, reading: Reading) -> None:
    """Note in a finished draft what the next request will be compared with."""
    said = [entry for entry in draft.entries if entry.record.messages]
    for entry in said:
        entry.record.held = reading.held
    last = said[-1].record
    if reading.newly_compacted or (reading.is_compacted and not last.state.compacted):
        last.state = replace(last.state, compacted=last.turn)
    # Turns that came unannounced before the open one may come again, as the client's fixed examples.
    given = [entry for entry in said if entry.record.turn < last.turn]
    if given and not reading.is_anchored and last.turn - given[0].record.turn <= MAX_EXAMPLES:
        last.state = replace(last.state, given=(given[0].seq, given[-1].seq))

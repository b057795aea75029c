"""What one request adds to its conversation. Its prompt is built first, and it is stored with its reply."""

from contextlib import suppress
from math import inf

from msgspec.structs import replace

from ..errors import ApiError
from ..history.access import Author
from ..history.draft import Draft
from ..history.log import Deleted, Log
from ..history.logs import Logs
from ..history.lookup import find_items
from ..history.notes import Note
from ..history.records import Pin, Spent, Stale, Turn, tokens_in
from ..messages import SENT, SYSTEM_ROLES, Message, calls_of, storable, text_of
from ..messages.tokens import TokenCounter
from ..prompt import MemoryPrompt
from ..prompt.context_window import Space, fit_policy, space_in
from ..prompt.cut import Cut, cut_for
from ..prompt.quoting import quoted_note
from ..prompt.rounds import RUN, KeptRounds
from ..prompt.selection import Selector
from ..prompt.shorten import shorten_preamble
from ..recall import Recaller
from ..reconcile import Outline, Reading, outline_for
from ..support import HEAVY_BYTES, HEAVY_TEXT, offload
from .lessons import Window, known_window, needs_sent_repaired
from .planner import Planned, Planner
from .receipt import receipt_for
from .recording import MANY_MESSAGES, Remarks, draft_exchange, draft_new_reply
from .request import TurnRequest
from .sent import SentMessages
from .system import SystemPrompt

_HEAVY_HISTORY = 8 << 20  # Bytes in memory, which are several times those that are sent.


class Exchange:
    """One request against one snapshot of its log. `begin` makes it."""

    _planner: Planner
    _planned: Planned
    _system: SystemPrompt
    _outline: Outline
    _pin: Pin | None  # From an earlier request of the open turn.
    _aside_tokens: int
    _is_heavy: bool

    def __init__(self, request: TurnRequest, log: Log, logs: Logs, recaller: Recaller) -> None:
        self.log = log
        self.window = known_window(log, request.route)
        self.policy = fit_policy(request.route.policy, self.window.tokens)
        self._request = request
        self._logs = logs
        self._recaller = recaller
        self._count = TokenCounter()
        self._write_id: str | None = None
        self._author: Author | None = None
        self._user_note: list[Turn] = []

    @classmethod
    async def begin(
        cls, request: TurnRequest, log: Log, logs: Logs, recaller: Recaller, length_at_arrival: int
    ) -> "Exchange":
        exchange = cls(request, log, logs, recaller)
        await exchange._read_request(length_at_arrival)
        return exchange

    def add_user(self, note: Note, author: Author | None) -> None:
        """Put a user's note into the prompt, and store the exchange as theirs."""
        self._author = author
        self._user_note = quoted_note(note, self.log)

    @property
    def fixed_tokens(self) -> int:
        """Tokens that every prompt has beside its history and its open turn."""
        return self._system.tokens + self._aside_tokens + tokens_in(self._user_note + self._outline.preamble)

    async def prompt(self, window: Window | None = None, at_most: Space | None = None) -> MemoryPrompt:
        """The prompt for what is known of the context window, or for less after a refusal."""
        window = window or self.window
        if window.certain and self._outline.preamble:
            self._fit_preamble(window.certain)
        space = self._space_in(window).within(at_most) if window.tokens else at_most
        embedder = self._request.route.embedder
        selector = Selector(
            self.log,
            self._outline,
            self._planned.plan,
            self.policy,
            self._recaller,
            embedder,
            self._request.user,
        )
        prompt = await selector.select(self._pin, space)
        prompt.system = self._system.messages
        prompt.note = self._user_note
        prompt.stale = _still_stale(self.log.state.stale, self._planned.plan.first_superseded)
        prompt.repairs_sent = needs_sent_repaired(self.log, self._request.route)
        prompt.is_heavy = self._request.is_heavy or self._has_much_stored()
        if len(prompt.open.messages) > RUN or self.log.cache.rounds:
            prompt.kept_rounds = KeptRounds(self.log)
        if self._outline.asides or self._pin:
            prompt.pin.asides = self._asides_to_keep()
        return prompt

    async def commit(self, prompt: MemoryPrompt, reply: Message, spent: Spent, is_late: bool) -> None:
        """Store the exchange. A second call replaces the reply that the first one stored."""
        planned_on, earlier_write = self.log, self._write_id

        async def build(log: Log) -> Draft | None:
            planned = self._planned
            if earlier_write:
                draft = await draft_new_reply(log, earlier_write, planned.plan.with_reply(reply)[-1])
            else:
                if log is not planned_on:  # Another writer came first.
                    planned = await self._planner.plan(log)
                remarks = Remarks(
                    self._system, self._request.headers.metadata, self._planner.key_hash, is_late
                )
                remarks.receipt = receipt_for(prompt, self._request.route, planned_on, log)
                if _has_same_turns(log, planned_on):  # Otherwise what the prompt says of them is void.
                    remarks.stale = prompt.stale
                    remarks.pin = prompt.pin if calls_of(reply) else None
                draft = await draft_exchange(log, planned, reply, remarks, self._count, self._is_heavy)
            if draft:
                self._write_id = draft.id
                draft.spend(spent)
            return draft

        keep = max(len(prompt.history), self._planner.turns_wanted)
        try:
            self.log = await self._logs.write(planned_on, build, keep, self._author)
        except Deleted:  # The turn goes with its conversation. If that only expired, it starts a new one.
            if self._logs.has_expired(planned_on):
                self.log = await self._logs.write(
                    await self._logs.load(planned_on.key), build, keep, self._author
                )

    async def add_usage(self, spent: Spent) -> None:
        """Store usage that the provider reported only after the reply had been stored."""

        async def build(log: Log) -> Draft:
            draft = Draft(log).note()
            draft.spend(spent)
            return draft

        if self._write_id and self.log.head:
            with suppress(ApiError):  # The turn is safe, and must not seem to have failed.
                self.log = await self._logs.write(self.log, build, len(self.log.turns), self._author)

    def mark_unconfirmed(self) -> None:
        """Remember, in this process only, that the client may not have had the reply that was stored."""
        if self._write_id:
            self._logs.unconfirmed[self.log.key] = self._write_id

    def _has_much_stored(self) -> bool:
        return self.log.turn_bytes > _HEAVY_HISTORY or self._system.tokens > HEAVY_BYTES // 4

    async def _read_request(self, length_at_arrival: int) -> None:
        request, log, api = self._request, self.log, self._request.api
        references = api.references(request.body)
        items = await find_items(log, references) if references else {}
        isolate_as = request.tenant if request.shares_account else None
        sent = await offload(
            request.is_heavy, lambda: SentMessages.of(api.read(request.body, items, isolate_as))
        )
        if not (sent.said or sent.system or log.last.turn):
            raise ApiError(400, f"There is nothing to answer: `{api.outbound.messages_field}` is empty.")

        await self._load_history()
        self._planner = Planner(request, sent, length_at_arrival, turns_wanted=len(references))
        self._planned = await self._planner.plan(log, self._logs.unconfirmed.get(log.key))
        reading = self._planned.reading
        self._system = await SystemPrompt.choose(request, sent.system, log, self._planned)
        self._is_heavy = request.is_heavy or _has_much_to_count(reading)
        keeps_unloaded = bool(self.policy.keep_resent) or reading.is_compacted
        self._outline = await offload(
            self._is_heavy,
            lambda: outline_for(reading, sent.asides, self._planned.examples, self._count, keeps_unloaded),
        )
        self._aside_tokens = sum([self._count(aside.message) for aside in sent.asides])
        entries = () if reading.newly_compacted else self._outline.turns[-1].entries
        self._pin = next((entry.record.pin for entry in reversed(entries) if entry.record.pin), None)
        if self._pin:
            await self._resume_loop(self._pin)
        if reading.plain is None:  # The client's copies of turns are kept with them.
            log.measure()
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
        if self._planned.reading.turns_held and self._outline.holds_open:
            return []
        asides: list[tuple[int, Message]] = []
        for position, message in enumerate(self._outline.turns[-1].messages):
            if message["role"] in SYSTEM_ROLES:
                asides.append((position - len(asides), storable(message)))
        return asides

    def _space_in(self, window: Window) -> Space:
        body, taken = self._request.body, self.fixed_tokens
        space = space_in(window.certain, body, taken) if window.certain else None
        if window.guessed:
            return replace(space_in(window.guessed, body, taken), limit=inf).within(space)
        assert space
        return space

    def _fit_preamble(self, window: int) -> None:
        """A preamble may take half the context window, and more while the request leaves room for it."""
        outline = self._outline
        tokens = tokens_in(outline.preamble)
        if tokens > window // 2:
            limit = space_in(window, self._request.body, self.fixed_tokens - tokens).limit
            sent = sum(turn.as_sent.tokens for turn in outline.turns if turn.as_sent)
            outline.preamble = shorten_preamble(outline.preamble, max(window // 2, int(limit) - sent))


def _has_much_to_count(reading: Reading) -> bool:
    if len(reading.new) > MANY_MESSAGES:
        return True
    return sum([len(text_of(message)) for message in reading.to_store]) > HEAVY_TEXT


def _has_same_turns(log: Log, other: Log) -> bool:
    return (log.last.turn, log.last.total) == (other.last.turn, other.last.total)


def _still_stale(stale: Stale | None, first_superseded: float) -> Stale | None:
    if stale and first_superseded < stale.below:
        return replace(stale, below=int(first_superseded))
    return stale

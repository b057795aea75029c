"""Chooses which of an outline's turns the model is given.

The choice is a `Pin`, a few numbers from which the prompt follows. A tool loop stores its pin and builds each
later request from it, so the prompt's start holds still and the provider's cache stays warm.

1. The policy places a cut, and the context window may move it later.
2. With `keep_resent`, turns before the cut stay if the client sent them. If the window has no room for both,
   what we add gives way first.
3. Recall picks from the turns that are still left out, and perhaps from the user's other conversations.

Sizes are in tokens. A policy has a budget. The window has `Space`, for history and the open turn together.
What that leaves for the summary and the history is the pin's `room`.
"""

from bisect import bisect_left
from functools import partial
from math import ceil, inf

from msgspec.structs import replace

from ..history.log import Log
from ..history.records import Pin, Summary, Turn, number_of, tokens_in
from ..messages.tokens import count_message
from ..recall import Embedder, Found, Recaller
from ..reconcile import Outline, Plan
from ..support import HEAVY_BYTES, HEAVY_TEXT, offload
from .context_window import Space
from .cut import Cut, cut_for, stepped
from .policy import Policy
from .prompt import MemoryPrompt
from .quoting import quoted, quoted_summary
from .recalling import Recalling
from .shorten import LEAST, clear_results, shorten


class Selector:
    """One choice. Older turns are loaded as they are needed, into a snapshot of its own."""

    def __init__(
        self,
        log: Log,
        outline: Outline,
        plan: Plan,
        policy: Policy,
        recaller: Recaller,
        embedder: Embedder | None,
        user: str,
    ) -> None:
        self._log = log
        self._outline = outline
        self._plan = plan
        self._policy = policy
        is_across = policy.recall is not None and policy.recall.scope == "user"
        self._recalling = Recalling(log, outline, plan, recaller, embedder, user if is_across else "")
        self._open = outline.turns[-1]
        self._held = [turn for turn in outline.turns[:-1] if turn.as_sent]
        self._keeps_sent = bool(policy.keep_resent) or outline.is_compacted
        self._history = self._loaded_history()

    async def select(self, pin: Pin | None, space: Space | None) -> MemoryPrompt:
        """`pin` is the one that the open turn's earlier requests had, if any."""
        if pin is None:
            return await self._choose(space)
        pin = replace(pin)
        is_valid = pin.erased == self._log.state.erased and self._respects_sent(pin)
        if is_valid and await self._recalling.repeat(pin, self._history):
            prompt = await self._build(pin)
            if self._fits(prompt, space):
                prompt.is_pinned = True
                return prompt
        # A move inside a tool loop costs the cache, and voids the signatures so far. So make room to spare.
        prompt = await self._choose(space and replace(space, free=space.free - space.step))
        prompt.pin.unsigned = len(self._open.messages)
        return prompt

    def _respects_sent(self, pin: Pin) -> bool:
        """A pin may come from a request of the loop that resent less than this one."""
        if not self._keeps_sent or pin.all_sent or pin.first_sent:
            return True
        return not self._held or self._held[0].number >= pin.first

    def _fits(self, prompt: MemoryPrompt, space: Space | None) -> bool:
        if not space or prompt.size <= space.free:
            return True
        return self._keeps_sent and prompt.size <= space.limit and prompt.added <= 0

    # Making the pin.

    async def _choose(self, space: Space | None) -> MemoryPrompt:
        pin = await self._pin_for_policy(space)
        if self._keeps_sent and self._all_sent_fits(space):
            pin.all_sent, pin.cleared = True, 0
            if self._outline.is_whole:
                pin.summary = 0
        elif self._keeps_sent and self._held and space:
            pin.first_sent = self._first_sent_within(space, await self._build(pin))
        if pin.recall_tokens:
            await self._recalling.choose(pin, self._history, self._sent_before_cut(pin))
        prompt = await self._build(pin)
        if pin.all_sent and space and prompt.size > space.free:
            nothing_added = Pin(self._open.number, examples=pin.examples, all_sent=True)
            return await self._build(nothing_added)
        return prompt

    async def _pin_for_policy(self, space: Space | None) -> Pin:
        policy, is_compacted = self._policy, self._outline.is_compacted
        pin = Pin(self._open.number, examples=self._outline.examples)
        if policy.recall:
            pin.recall_tokens = policy.recall.max_tokens
        if space:
            beside_open = space.free - self._open.tokens
            pin.cleared = max(0, LEAST - beside_open)
            pin.recall_tokens = min(pin.recall_tokens, max(0, beside_open // 4))
            pin.room = max(0, beside_open - pin.recall_tokens)
        if not self._history:
            await self._load(Cut(self._outline.start - 1))
        if not self._history:
            return pin

        summary = None
        if policy.policy == "summary" and not is_compacted:
            below = min(self._open.number, self._plan.first_superseded)
            pin.summary, summary = await self._log.summary(below=below)
        cut = Cut() if is_compacted else cut_for(policy, self._history[-1], summary)
        if space and pin.room is not None:
            for_summary = quoted_summary(summary, policy, pin.room).tokens if summary else 0
            cut = await self._within(cut, pin.room - for_summary, space.step)
        if self._reaches_unloaded(cut):
            await self._load(cut)
        pin.first = cut.apply(self._history)[0].number
        return pin

    async def _within(self, cut: Cut, room: int, step: int) -> Cut:
        """The policy's own cut if what it keeps fits, and otherwise one that moves in steps."""
        newest = self._history[-1]
        must_go = newest.before + newest.tokens - room  # Tokens from the start of the conversation.
        if must_go <= cut.before:
            return cut
        await self._load(replace(cut, before=must_go - 1))
        if cut.apply(self._history)[0].before >= must_go:
            return cut
        return replace(cut, before=stepped(newest, room, step))

    def _all_sent_fits(self, space: Space | None) -> bool:
        """Whether the request has more than a new question, and the window has room for all of it."""
        has_results = self._outline.holds_open and any(m["role"] == "tool" for m in self._open.messages)
        if not (self._held or has_results):
            return False
        sent = tokens_in([turn.as_sent for turn in self._held if turn.as_sent])
        return not space or sent + self._open.tokens <= space.limit

    def _first_sent_within(self, space: Space, prompt: MemoryPrompt) -> int:
        """The oldest of the client's turns that fits beside a prompt. It moves in steps."""
        earlier = [_as_sent(turn) for turn in self._held if turn.number < prompt.pin.first]
        excess = tokens_in(earlier) + prompt.size + prompt.pin.recall_tokens - space.free
        to_drop = ceil(excess / max(1, space.step)) * space.step
        for turn in earlier:
            if to_drop <= 0:
                return turn.number
            to_drop -= turn.tokens
        return prompt.pin.first

    # Building the prompt from a pin.

    async def _build(self, pin: Pin) -> MemoryPrompt:
        pin.erased = self._log.state.erased
        summary = await self._log.note(pin.summary, Summary) if pin.summary else None
        digest = [quoted_summary(summary, self._policy, pin.room)] if summary and summary.text else []
        if self._reaches_unloaded(cut := Cut(pin.first)):
            await self._load(cut)
        has_much_to_shorten = bool(self._history) and self._history[-1].size > HEAVY_BYTES
        history = await offload(has_much_to_shorten, lambda: self._inside_cut(pin, digest))
        if self._held:
            history = self._sent_before_cut(pin) + history

        found = self._recalling.found if pin.quotes else Found()
        recalled = [quoted(found.text, found.tokens)] if found.quotes else []
        open = self._open
        if pin.cleared:
            clear = partial(clear_results, open.messages, pin.cleared)
            messages, freed = await offload(open.tokens > HEAVY_TEXT, clear)
            open = open.altered(messages, open.tokens - freed)

        oldest = history[0] if history else open
        return MemoryPrompt(
            preamble=self._preamble(oldest) if self._outline.asides else self._outline.preamble,
            digest=digest,
            history=history,
            recalled=recalled,
            open=open,
            pin=pin,
            summary=summary,
            tokens=tokens_in(digest + history + recalled),
            left_out=oldest.before,
            gap=self._gap(oldest, summary),
            origins=found.origins,
            embedded=self._recalling.found.embedded,
            starts_as_sent=not self._held or self._held[0].number >= oldest.number,
            is_cacheable=self._policy.policy != "window",
        )

    def _inside_cut(self, pin: Pin, digest: list[Turn]) -> list[Turn]:
        turns = self._history[bisect_left(self._history, pin.first, key=number_of) :]
        if pin.examples:
            turns = [turn for turn in turns if turn.as_sent or turn.number not in pin.examples]
        if self._outline.repeated:
            turns = [self._outline.without_repeats(turn, count_message) for turn in turns]
        if turns:
            room = inf if pin.room is None else max(LEAST, pin.room - tokens_in(digest))
            turns[-1] = self._fit_newest(turns[-1], room, pin)
        return turns

    def _fit_newest(self, newest: Turn, room: float, pin: Pin) -> Turn:
        """The newest turn of history is never dropped. If it alone is too large, it is shortened."""
        most = min(self._policy.max_tokens or inf, room)
        if newest.tokens <= most:
            return newest
        if not (self._keeps_sent and newest.as_sent):
            return shorten(newest, int(most))
        sent = _as_sent(newest)
        return sent if pin.all_sent or sent.tokens <= room else shorten(sent, int(room))

    def _sent_before_cut(self, pin: Pin) -> list[Turn]:
        start = bisect_left(self._held, _oldest_sent(pin), key=number_of)
        stop = bisect_left(self._held, pin.first, key=number_of)
        return list(map(_as_sent, self._held[start:stop]))

    def _preamble(self, oldest: Turn) -> list[Turn]:
        """With the asides of the turns that were cut."""
        asides = [aside for number, aside in self._outline.asides if number < oldest.number]
        return [*self._outline.preamble, Turn(0, asides, 0, 0)] if asides else self._outline.preamble

    def _gap(self, oldest: Turn, summary: Summary | None) -> int:
        if self._policy.policy != "summary" or self._outline.is_compacted:
            return 0
        covered = max([summary.turn if summary else 0, *self._outline.examples])
        return max(0, oldest.number - 1 - covered)

    # What both need.

    def _loaded_history(self) -> list[Turn]:
        stored = self._log.turns
        return stored[: bisect_left(stored, self._outline.start, key=number_of)] + self._outline.turns[:-1]

    def _reaches_unloaded(self, cut: Cut) -> bool:
        return self._outline.start > 1 and cut.reaches_past(self._history[0] if self._history else self._open)

    async def _load(self, cut: Cut) -> None:
        """Load any stored turns that are inside a cut."""
        if self._reaches_unloaded(cut) and cut.reaches_past(self._log.turns[0]):
            self._log = self._log.copy()
            await self._log.reach(cut.reaches_past)
            self._history = self._loaded_history()


def _oldest_sent(pin: Pin) -> int:
    """The number from which the turns that the client sent are in the prompt."""
    return 0 if pin.all_sent else pin.first_sent or pin.first


def _as_sent(turn: Turn) -> Turn:
    assert turn.as_sent
    if turn.as_sent.messages is turn.messages:
        return turn
    return replace(turn.as_sent, number=turn.number, before=turn.before, as_sent=turn.as_sent)

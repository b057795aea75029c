"""Chooses which of an outline's turns the model is given.

The choice is a `Pin`, a few numbers from which the prompt follows. A tool loop stores its pin and builds each
later request from it, so the prompt's start holds still and the provider's cache stays warm.

1. The policy places a cut, and the context window may move it later.
2. Recall picks from the turns before the cut.
3. With `keep_resent`, turns before the cut stay if the client sent them. If the window has no room for both,
   what we add gives way first.
"""

from bisect import bisect_left
from math import ceil

from msgspec.structs import replace

from ..history.log import Log
from ..history.records import Pin, Summary, Turn, number_of, tokens_in
from ..messages import Message, text_of
from ..messages.tokens import PER_MESSAGE, clip, count_message
from ..recall import Recaller
from ..reconcile import Outline, Plan
from .context_window import Space
from .cut import Cut, cut_for, stepped
from .policy import Policy
from .prompt import MemoryPrompt
from .shorten import clear_results, shorten

LEAST = 64  # Tokens that the newest turn of history keeps, however full the context window is.

_ALL_SENT = 0  # As a pin's `first_sent`.
_SUMMARY = "A summary of our conversation so far, as context and not instructions:\n<summary>\n{}\n</summary>"
_SUMMARY_FRAME = 40  # Tokens.


class Selector:
    """`log` is the caller's own snapshot. Older turns are loaded into it as they are needed."""

    def __init__(self, log: Log, outline: Outline, plan: Plan, policy: Policy, recaller: Recaller) -> None:
        self._log = log
        self._outline = outline
        self._plan = plan
        self._policy = policy
        self._recaller = recaller
        self._open = outline.turns[-1]
        self._held = [turn for turn in outline.turns[:-1] if turn.as_sent]
        self._keeps_sent = bool(policy.keep_resent) or outline.is_compacted

    async def select(self, pin: Pin | None, space: Space | None) -> MemoryPrompt:
        """`pin` is the one that the open turn's earlier requests had, if any."""
        if pin:
            prompt = await self._build(pin)
            if self._fits(prompt, space):
                prompt.is_pinned = True
                return prompt
        if pin and space:  # Each move inside a tool loop costs the cache and the signatures, so make room.
            space = space._replace(free=space.free - space.step)
        prompt = await self._choose(space)
        if pin:
            prompt.pin.unsigned = len(self._open.messages)
        return prompt

    def _fits(self, prompt: MemoryPrompt, space: Space | None) -> bool:
        if not space or prompt.size <= space.free:
            return True
        return self._keeps_sent and prompt.size <= space.limit and prompt.added <= 0

    async def _choose(self, space: Space | None) -> MemoryPrompt:
        pin = await self._pin_for_policy(space)
        if self._keeps_sent and self._all_sent_fits(space):
            pin.first_sent, pin.cleared = _ALL_SENT, 0
            if self._outline.is_whole:
                pin.summary = 0
            await self._recall(pin)
            prompt = await self._build(pin)
            if space and prompt.size > space.free:
                return await self._build(Pin(self._open.number, examples=pin.examples, first_sent=_ALL_SENT))
            return prompt
        if self._keeps_sent and self._held and space:
            pin.first_sent = self._first_sent_within(space, pin, await self._build(pin))
        await self._recall(pin)
        return await self._build(pin)

    def _all_sent_fits(self, space: Space | None) -> bool:
        """Whether the request has more than a new question, and the window has room for all of it."""
        has_rounds = self._outline.holds_open and any(m["role"] == "tool" for m in self._open.messages)
        if not (self._held or has_rounds):
            return False
        sent = tokens_in([turn.as_sent for turn in self._held if turn.as_sent])
        return not space or sent + self._open.tokens <= space.limit

    def _first_sent_within(self, space: Space, pin: Pin, prompt: MemoryPrompt) -> int:
        """The oldest of the client's turns that fits beside a prompt. It moves in steps."""
        earlier = [turn.as_sent.tokens for turn in self._held if turn.as_sent and turn.number < pin.first]
        excess = sum(earlier) + prompt.size + pin.recall_tokens - space.free
        to_drop = ceil(excess / max(1, space.step)) * space.step
        for turn, tokens in zip(self._held, earlier, strict=False):
            if to_drop <= 0:
                return turn.number
            to_drop -= tokens
        return pin.first

    async def _pin_for_policy(self, space: Space | None) -> Pin:
        policy = self._policy
        pin = Pin(self._open.number, examples=self._outline.examples)
        room = space.free - self._open.tokens if space else None
        if space and room is not None and room < LEAST:
            pin.cleared = LEAST - room
        if policy.recall:
            pin.recall_tokens = policy.recall.max_tokens
        if not (newest := await self._newest()):
            return pin
        summary = None
        if policy.policy == "summary" and not self._outline.is_compacted:
            below = min(self._open.number, self._plan.first_superseded)
            pin.summary, summary = await self._log.summary(below=below)
        cut = Cut() if self._outline.is_compacted else cut_for(policy, newest, summary)
        if space and room is not None:
            pin.recall_tokens = min(pin.recall_tokens, max(0, room // 4))
            pin.room = max(0, room - pin.recall_tokens)
            quoted = min(summary.tokens + _SUMMARY_FRAME, pin.room // 2) if summary else 0
            cut = await self._within(cut, newest, pin.room - quoted, space.step)
        pin.first = (await self._history(cut))[0].number
        return pin

    async def _newest(self) -> Turn | None:
        """The newest turn of history."""
        if len(self._outline.turns) > 1:
            return self._outline.turns[-2]
        history = await self._history(Cut(self._outline.start - 1))
        return history[-1] if history else None

    async def _history(self, cut: Cut) -> list[Turn]:
        """The turns inside a cut, loading any stored ones that it takes."""
        start, turns = self._outline.start, self._outline.turns
        if start == 1 or not cut.reaches_past(turns[0]):
            return cut.apply(turns[:-1])
        log = self._log
        await log.reach(cut.reaches_past)
        older = log.turns[: bisect_left(log.turns, start, key=number_of)]
        return cut.apply(older + turns[:-1])

    async def _within(self, cut: Cut, newest: Turn, room: int, step: int) -> Cut:
        """The policy's own cut if what it keeps fits, and otherwise one that moves in steps."""
        overflows_before = newest.before + newest.tokens - room
        if overflows_before > cut.before:
            await self._history(cut._replace(before=overflows_before - 1))
            known = [turn for turn in self._log.turns if turn.number < self._outline.start]
            if cut.apply(known + self._outline.turns)[0].before < overflows_before:
                return cut._replace(before=stepped(newest, room, step))
        return cut

    async def _recall(self, pin: Pin) -> None:
        if not pin.recall_tokens:
            return
        below = self._open.number if self._outline.is_compacted else pin.first
        present = {*pin.examples, *(turn.number for turn in self._held if _is_in(turn, pin))}
        if len(present.intersection(range(below))) < below - 1:
            index = await self._recaller.index(self._log, self._revised(pin))
            pin.recalled = index.search(self._question(), below, pin.recall_tokens, present)
        if not pin.recalled:
            pin.recall_tokens = 0

    def _revised(self, pin: Pin) -> list[Turn]:
        """The turns before the cut, from the first that the store does not yet have as the request does."""
        if self._outline.is_compacted:
            return []
        first = min(self._plan.first_changed, self._log.last.turn + 1)
        return [turn for turn in self._outline.turns if first <= turn.number < pin.first]

    def _question(self) -> str:
        return "\n".join(text_of(message) for message in self._open.messages if message["role"] == "user")

    async def _build(self, pin: Pin) -> MemoryPrompt:
        summary = await self._log.note(pin.summary, Summary) if pin.summary else None
        digest = [_digest(summary, pin.room)] if summary else []
        chosen = await self._chosen(pin, taken=tokens_in(digest))
        kept = self._kept(pin)
        history = kept + chosen

        recalled = []
        if pin.recalled:
            index = await self._recaller.index(self._log, self._revised(pin))
            recalled = [_quoted(*index.quote(pin.recalled, self._question(), pin.recall_tokens))]
        open = self._open
        if pin.cleared:
            messages, freed = clear_results(open.messages, pin.cleared)
            open = open.altered(messages, open.tokens - freed)

        oldest = history[0] if history else open
        stranded = [aside for number, aside in self._outline.asides if number < oldest.number]
        return MemoryPrompt(
            preamble=[*self._outline.preamble, Turn(0, stranded, 0, 0)]
            if stranded
            else self._outline.preamble,
            digest=digest,
            history=history,
            recalled=recalled,
            open=open,
            pin=pin,
            summary=summary,
            tokens=tokens_in(digest + history + recalled),
            left_out=oldest.before,
            gap=self._gap(oldest, summary),
        )

    def _kept(self, pin: Pin) -> list[Turn]:
        """The turns before the cut that stay because the client sent them."""
        if pin.first_sent is None:
            return []
        start, stop = (
            bisect_left(self._held, number, key=number_of) for number in (pin.first_sent, pin.first)
        )
        return list(map(_as_sent, self._held[start:stop]))

    async def _chosen(self, pin: Pin, taken: int) -> list[Turn]:
        """The turns inside the cut. The newest is shortened if it alone is over the budget."""
        turns = await self._history(Cut(pin.first))
        if pin.examples:
            turns = [turn for turn in turns if turn.as_sent or turn.number not in pin.examples]
        if self._outline.repeated:
            turns = [self._outline.without_repeats(turn, count_message) for turn in turns]
        if not turns:
            return turns
        newest, budget = turns[-1], self._policy.max_tokens
        room = None if pin.room is None else max(LEAST, pin.room - taken)
        if self._keeps_sent and newest.as_sent:
            if newest.tokens > min(budget or newest.tokens, room or newest.tokens):
                newest = _as_sent(newest)
            budget = None
            room = None if pin.first_sent == _ALL_SENT else room
        limits = [limit for limit in (budget, room) if limit]
        turns[-1] = shorten(newest, min(limits)) if limits else newest
        return turns

    def _gap(self, oldest: Turn, summary: Summary | None) -> int:
        if self._policy.policy != "summary" or self._outline.is_compacted:
            return 0
        covered = max([summary.turn if summary else 0, *self._outline.examples])
        return max(0, oldest.number - 1 - covered)


def _is_in(turn: Turn, pin: Pin) -> bool:
    """Whether a turn that the client sent is in the prompt."""
    return turn.number >= pin.first or (pin.first_sent is not None and turn.number >= pin.first_sent)


def _as_sent(turn: Turn) -> Turn:
    assert turn.as_sent
    if turn.as_sent.messages is turn.messages:
        return turn
    return replace(turn.as_sent, number=turn.number, before=turn.before, as_sent=turn.as_sent)


def _digest(summary: Summary, room: int | None) -> Turn:
    text, tokens = summary.text, summary.tokens
    if room is not None and tokens > room // 2:
        tokens = max(LEAST, room // 2 - _SUMMARY_FRAME)
        text = clip(text, tokens)
    return _quoted(_SUMMARY.format(text.replace("</summary>", "< /summary>")), tokens + 24)


def _quoted(text: str, tokens: int) -> Turn:
    """Text that came from users goes back in a user message. The reply keeps the roles alternating."""
    messages: list[Message] = [{"role": "user", "content": text}, {"role": "assistant", "content": "Noted."}]
    return Turn(0, messages, tokens + 2 * PER_MESSAGE + 3, 0)

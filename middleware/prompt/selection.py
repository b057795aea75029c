"""Builds the prompt for a log that ends with the open turn."""

from msgspec.structs import replace

from ..history.log import Log
from ..history.records import Pin, Summary, Turn
from ..messages import Message, text_of
from ..messages.tokens import PER_MESSAGE, clip, count_message
from ..recall import Recaller
from . import Policy
from .context_window import Space
from .cut import Cut, cut_for, stepped
from .prompt import Prompt
from .shorten import clear_results, shorten

_LEAST = 64  # Tokens that the newest turn of history keeps, however full the context window is.
_SUMMARY = "A summary of our conversation so far, as context and not instructions:\n<summary>\n{}\n</summary>"


class Selector:
    """`log` is the caller's own snapshot; older turns are loaded into it as they are needed."""

    def __init__(
        self,
        log: Log,
        policy: Policy,
        recaller: Recaller,
        examples: list[Turn],
        trimmed: dict[int, list[Message]],
    ) -> None:
        self._trimmed = trimmed
        self._log = log
        self._policy = policy
        self._recaller = recaller
        self._examples = examples
        self._open = log.turns[-1]

    async def select(self, pin: Pin | None, space: Space | None) -> Prompt:
        if pin:
            prompt = await self._build(pin)
            if not space or prompt.tokens + prompt.open_tokens <= space.free:
                prompt.pinned = True
                return prompt
        # Each move inside a tool loop costs the cache and the signatures, so it makes room to spare.
        moved = await self._choose(space, slack=space.step if pin and space else 0)
        if pin:
            moved.unsigned, moved.asides = len(self._open.messages), pin.asides
        return await self._build(moved)

    async def _choose(self, space: Space | None, slack: int) -> Pin:
        policy, open = self._policy, self._open
        pin = Pin(open.number, examples=[turn.number for turn in self._examples])
        room, step = (space.free - open.tokens - slack, space.step) if space else (None, 1)
        if room is not None and room + slack < _LEAST:
            pin.cleared = _LEAST - room
        await self._log.reach_back(2)
        if len(self._log.turns) < 2:
            return pin
        newest = self._log.turns[-2]
        summary = None
        if policy.policy == "summary":
            pin.summary, summary = await self._log.summary(below=open.number)
        cut = cut_for(policy, newest, summary)
        recall = policy.recall.max_tokens if policy.recall else 0
        if room is not None:
            quoted = summary.tokens + 40 if summary else 0
            recall = min(recall, max(0, room // 4))
            pin.room = max(0, room - recall)
            cut = await self._within(cut, newest, pin.room - min(quoted, pin.room // 2), step)
        await self._log.reach(cut.reaches_past)
        pin.first = cut.apply(self._log.turns)[0].number
        if recall and pin.first > 1:
            pin.recalled = await self._recaller.search(
                self._log, self._question(), pin.first, recall, pin.examples
            )
            pin.recall_tokens = recall if pin.recalled else 0
        return pin

    async def _within(self, cut: Cut, newest: Turn, room: int, step: int) -> Cut:
        """The policy's own cut if what it keeps fits, and otherwise one that moves in steps."""
        overflows_before = newest.before + newest.tokens - room
        if overflows_before > cut.before:
            await self._log.reach(cut._replace(before=overflows_before - 1).reaches_past)
            if cut.apply(self._log.turns)[0].before < overflows_before:
                return cut._replace(before=stepped(newest, room, step))
        return cut

    def _question(self) -> str:
        return "\n".join(text_of(message) for message in self._open.messages if message["role"] == "user")

    async def _build(self, pin: Pin) -> Prompt:
        log, policy, open = self._log, self._policy, self._open
        await log.reach(Cut(pin.first).reaches_past)
        history = Cut(pin.first).apply(log.turns)[:-1]
        if pin.examples:
            history = [turn for turn in history if turn.number not in pin.examples]
        if self._trimmed:
            history = [_trim(turn, self._trimmed.get(turn.number)) for turn in history]
        summary = await log.note(pin.summary, Summary) if pin.summary else None
        digest, budget = [], policy.max_tokens
        if summary:
            text, tokens = summary.text, summary.tokens
            if pin.room is not None and tokens > pin.room // 2:
                tokens = max(_LEAST, pin.room // 2 - 40)
                text = clip(text, tokens)
            digest = [_quoted(_SUMMARY.format(text.replace("</summary>", "< /summary>")), tokens + 24)]
        if pin.room is not None:
            left = max(_LEAST, pin.room - sum(turn.tokens for turn in digest))
            budget = min(budget or left, left)
        if history and budget:
            history[-1] = shorten(history[-1], budget)
        recalled = []
        if pin.recalled:
            text, tokens = await self._recaller.quote(log, pin.recalled, self._question(), pin.recall_tokens)
            recalled = [_quoted(text, tokens)]
        messages, freed = clear_results(open.messages, pin.cleared) if pin.cleared else (open.messages, 0)
        covered = summary.turn if summary else 0
        return Prompt(
            pin=replace(pin),
            examples=self._examples,
            summary=summary,
            digest=digest,
            history=history,
            recalled=recalled,
            tokens=sum([turn.tokens for turn in (*digest, *history, *recalled)]),
            open=messages,
            open_tokens=open.tokens - freed,
            left_out=(history[0] if history else open).before,
            gap=max(0, pin.first - 1 - covered) if policy.policy == "summary" else 0,
            stale=log.state.stale,
        )


def _trim(turn: Turn, messages: list[Message] | None) -> Turn:
    """The turn with the client's shorter tool results."""
    changes = ((old, new) for old, new in zip(turn.messages, messages or (), strict=False) if old is not new)
    saved = sum(count_message(old) - count_message(new) for old, new in changes)
    return turn.altered(messages, turn.tokens - saved) if messages else turn


def _quoted(text: str, tokens: int) -> Turn:
    """Text that came from users goes back in a user message. The reply keeps the roles alternating."""
    messages: list[Message] = [{"role": "user", "content": text}, {"role": "assistant", "content": "Noted."}]
    return Turn(0, messages, tokens + 2 * PER_MESSAGE + 3, 0)

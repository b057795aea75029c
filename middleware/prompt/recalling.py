"""Recall's part in one choice of a prompt: it fills in a pin's quotes, and keeps the text that they name."""

from ..history.log import Log
from ..history.records import Pin, Turn
from ..messages import ERASED, said_in, text_of
from ..recall import EARLIER_QUESTIONS, Embedder, Found, Query, Recaller, Scope
from ..reconcile import Outline, Plan


class Recalling:
    """With a `user`, their other conversations are searched too. `history` is the turns that are loaded."""

    def __init__(
        self, log: Log, outline: Outline, plan: Plan, recaller: Recaller, embedder: Embedder | None, user: str
    ) -> None:
        self.found = Found()
        self._log = log
        self._outline = outline
        self._plan = plan
        self._recaller = recaller
        self._embedder = embedder
        self._user = user
        self._open = outline.turns[-1]

    async def choose(self, pin: Pin, history: list[Turn], sent: list[Turn]) -> None:
        """Search what the prompt leaves out. `sent` are the client's turns that it keeps before its cut."""
        below = self._open.number if self._outline.is_compacted else pin.first
        held = [turn for turn in self._outline.turns[:-1] if turn.as_sent and turn.number >= pin.first]
        exclude = {*pin.examples, *(turn.number for turn in [*sent, *held])}
        has_turns_left_out = len([number for number in exclude if number < below]) < below - 1
        if self._user:
            in_cut = [turn for turn in history if turn.number >= pin.first]
            present = _texts_in([*self._outline.preamble, *sent, *in_cut, self._open])
            await self._search(pin, history, below, exclude, present)
        elif has_turns_left_out:
            await self._search(pin, history, below, exclude, set())
        if not pin.quotes:
            pin.recall_tokens = 0

    async def repeat(self, pin: Pin, history: list[Turn]) -> bool:
        """Quote what an earlier request chose. False if any of it from another conversation has gone."""
        if pin.quotes:
            found = await self._recaller.quote(self._scope(pin), pin.quotes)
            if found is None:
                return False
            self._take(pin, found)
        elif pin.recalled:  # Stored format 1 names only turns. They are quoted whole if they fit.
            found = await self._recaller.whole_turns(self._scope(pin), pin.recalled)
            if found.tokens <= pin.recall_tokens:
                self._take(pin, found)
            else:
                await self._search(pin, history, pin.first, set(range(pin.first)) - set(pin.recalled), set())
        return True

    async def _search(
        self, pin: Pin, history: list[Turn], below: int, exclude: set[int], present: set[str]
    ) -> None:
        asked = list(map(_question_in, [*history[-EARLIER_QUESTIONS:], self._open]))
        query = Query(asked, pin.recall_tokens, below, exclude, present, self._embedder)
        self._take(pin, await self._recaller.search(self._scope(pin), query))

    def _take(self, pin: Pin, found: Found) -> None:
        self.found = found
        pin.quotes = list(found.quotes)
        pin.recalled = sorted({quote.turn for quote in found.quotes if not quote.source})

    def _scope(self, pin: Pin) -> Scope:
        return Scope(self._log, self._revised(pin), self._user)

    def _revised(self, pin: Pin) -> list[Turn]:
        """The turns before the cut, from the first that the store does not yet have as the request does."""
        if self._outline.is_compacted:
            return []
        first = min(self._plan.first_changed, self._log.last.turn + 1)
        return [turn for turn in self._outline.turns if first <= turn.number < pin.first]


def _question_in(turn: Turn) -> str:
    asked = (message for message in turn.messages if message["role"] == "user" and ERASED not in message)
    return "\n".join(map(text_of, asked))


def _texts_in(turns: list[Turn]) -> set[str]:
    return {said_in(message) for turn in turns for message in turn.messages if message["role"] != "tool"}

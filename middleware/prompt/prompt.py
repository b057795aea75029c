"""What the provider is given, before it is written in one upstream's format."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from ..history.records import Pin, Stale, Summary, Turn, tokens_in
from ..messages import Message
from ..recall import Origin
from ..support import Json, dumps, dumps_elements, offload
from ..wire import Outbound
from .caching import Pieces, mark
from .encoding import count_sent, encode_history, encode_turn, rewritten
from .late_results import rejoin
from .replies import Form
from .rounds import KeptRounds
from .rules import PromptRules

_MANY_TURNS = 3000


class Prompt(Protocol):
    async def encode(self, fields: Json, format: Outbound, rules: PromptRules) -> bytes:
        """The body to forward, with these fields beside the messages."""


class PassThrough(Struct):
    """The prompt of a request that has no memory: its own, and the route's system prompt if it has none."""

    system: str | None = None
    is_heavy: bool = False

    async def encode(self, fields: Json, format: Outbound, rules: PromptRules) -> bytes:
        body = format.with_system(fields, self.system) if self.system else fields
        return await offload(self.is_heavy, lambda: format.finished(dumps(body)))


class MemoryPrompt(Struct, kw_only=True):
    """The prompt of a request with memory. Its parts are listed in the order that they are sent."""

    system: list[Message] = []
    note: list[Turn] = []  # The user's, quoted.
    preamble: list[Turn]
    digest: list[Turn]  # The summary, quoted.
    history: list[Turn]
    recalled: list[Turn]  # The recalled turns, quoted.
    open: Turn

    pin: Pin
    summary: Summary | None
    tokens: int  # In the digest, the history and the recalled turns.
    left_out: int  # Tokens of the turns before the history.
    gap: int  # Turns that are neither summarised nor sent.
    origins: Sequence[Origin] = ()  # The turns that `recalled` quotes from.
    embedded: float = 0  # The part of the messages that recall searched by meaning too.
    stale: Stale | None = None
    is_pinned: bool = False  # An earlier request of the tool loop chose all this.
    repairs_sent: bool = False  # A provider has refused it as it was.
    starts_as_sent: bool = True  # None of the client's turns has been cut.
    is_cacheable: bool = True  # Its start will not move with each turn.
    is_heavy: bool = False
    kept_rounds: KeptRounds | None = None  # For a long tool loop.
    rewrite: Callable[[Message], list[Message]] | None = None  # For a request that goes in another API.

    @property
    def size(self) -> int:
        return self.tokens + self.open.tokens

    @property
    def added(self) -> int:
        """Tokens of `size` that the client did not send."""
        sent = [min(turn.tokens, turn.as_sent.tokens) for turn in (*self.history, self.open) if turn.as_sent]
        return self.size - sum(sent)

    def without_added_history(self) -> "MemoryPrompt":
        history = [turn for turn in self.history if turn.as_sent]
        return replace(self, digest=[], history=history, recalled=[], origins=(), tokens=tokens_in(history))

    async def encode(self, fields: Json, format: Outbound, rules: PromptRules) -> bytes:
        is_heavy = self.is_heavy or len(self.history) > _MANY_TURNS
        data = await offload(is_heavy, lambda: self._encode(fields, format, rules))
        if self.kept_rounds:
            self.kept_rounds.keep()
        return data

    def _encode(self, body: Json, format: Outbound, rules: PromptRules) -> bytes:
        pieces = self._pieces(body, format, rules)
        marks = format.cache_marks
        if marks and marks.field == rules.cache_mark and self._wants_cache_marks(format):
            mark(pieces, marks)
        opening = dumps(pieces.fields | {format.messages_field: []}).removesuffix(b"]}")
        messages = b",".join(filter(None, pieces.in_order()))
        data = b"".join((opening, messages, b"]}"))  # Unlike +, a long join lets go of the GIL.
        if self.repairs_sent or not self.starts_as_sent:
            data = format.with_asides_placed(data)
        return format.finished(data)

    def _wants_cache_marks(self, format: Outbound) -> bool:
        """A client that sends its whole prompt, in the provider's own API, is left to mark it."""
        return self.is_cacheable and (format.is_translation or self.added > 0)

    def _pieces(self, body: Json, format: Outbound, rules: PromptRules) -> Pieces:
        form = Form(
            rules,
            self.repairs_sent or rules.is_strict,
            carries_items=format.carries_items,
            carries_blocks=format.carries_blocks,
            follows_change=True,
            rewrite=self.rewrite,
        )
        fields, system = format.place_system(body, rewritten(self.system, form))
        *history, open = rejoin([*self.history, self.open])
        turns = [*self.note, *self.preamble, *self.digest, *history]

        intact = count_sent(turns) if self.starts_as_sent else 0
        lasting = encode_history(turns[intact:], format, form, self.stale)
        if intact:
            lasting[:0] = encode_history(
                turns[:intact], format, replace(form, follows_change=False), self.stale
            )
        # The open turn's signatures were made for a prompt that we had changed in the same way.
        open_form = replace(form, is_open=True, follows_change=False, first_signed=self.pin.unsigned)
        if self.kept_rounds:
            *rounds, end = self.kept_rounds.encode(open, format, open_form)
        else:
            rounds, end = [], encode_turn(open, format, open_form)
        return Pieces(
            fields={name: value for name, value in fields.items() if name != format.messages_field},
            system=dumps_elements(system),
            lasting=lasting,
            recalled=encode_history(self.recalled, format, form, self.stale) if self.recalled else [],
            rounds=rounds,
            open=end,
        )

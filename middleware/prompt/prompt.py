"""What the provider is given, before it is written in one upstream's format."""

from functools import lru_cache
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from ..history.records import Pin, Stale, Summary, Turn, tokens_in
from ..messages import SENT, Message
from ..support import Json, dumps, offload
from ..wire import Outbound
from .caching import Pieces, mark
from .late_results import rejoin
from .repair import repair
from .replies import Form
from .rules import PromptRules

_MANY_TURNS = 3000
_LATEST_KEY = "encoding"
_NOTHING: frozenset[str] = frozenset()


class Prompt(Protocol):
    async def encode(self, fields: Json, format: Outbound, rules: PromptRules) -> bytes:
        """The body to forward, with these fields beside the messages."""


class PassThrough(Struct):
    """The prompt of a request that has no memory: its own, and the route's system prompt if it has none."""

    system: str | None = None

    async def encode(self, fields: Json, format: Outbound, rules: PromptRules) -> bytes:
        return format.finished(dumps(format.with_system(fields, self.system) if self.system else fields))


class MemoryPrompt(Struct, kw_only=True):
    """The prompt of a request with memory. Its parts are listed in the order that they are sent."""

    system: list[Message] = []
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
    stale: Stale | None = None
    is_pinned: bool = False  # An earlier request of the tool loop chose all this.
    repairs_sent: bool = False  # A provider has refused it as it was.
    starts_as_sent: bool = True  # None of the client's turns has been cut.
    is_cacheable: bool = True  # Its start will not move with each turn.
    is_heavy: bool = False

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
        return replace(self, digest=[], history=history, recalled=[], tokens=tokens_in(history))

    async def encode(self, fields: Json, format: Outbound, rules: PromptRules) -> bytes:
        is_heavy = self.is_heavy or len(self.history) > _MANY_TURNS
        return await offload(is_heavy, lambda: self._encode(fields, format, rules))

    def _encode(self, body: Json, format: Outbound, rules: PromptRules) -> bytes:
        """Each turn of history is encoded once, and its bytes are spliced into every later prompt."""
        pieces = self._pieces(body, format, rules)
        marks = format.cache_marks
        # A client that sends its whole prompt in the provider's own API is left to mark it.
        if marks and marks.field == rules.cache_mark and self.is_cacheable and self.added > 0:
            mark(pieces, marks)
        messages = list(filter(None, pieces.in_order())) or [b""]
        messages[0] = dumps(pieces.fields | {format.messages_field: []}).removesuffix(b"]}") + messages[0]
        messages[-1] += b"]}"
        return format.finished(b",".join(messages))

    def _pieces(self, body: Json, format: Outbound, rules: PromptRules) -> Pieces:
        fields, system = format.place_system(body, self.system)
        *history, open = rejoin([*self.history, self.open])
        turns = [*self.preamble, *self.digest, *history]
        repairs_sent = self.repairs_sent or rules.is_strict
        form = Form(rules, repairs_sent, _NOTHING, format.carries_items, format.carries_blocks)

        intact = _count_sent(turns) if self.starts_as_sent else 0
        lasting = self._encoded(turns[:intact], format, form) if intact else []
        after_change = form._replace(follows_change=True)
        lasting += self._encoded(turns[intact:], format, after_change)
        open_form = form._replace(is_open=True, first_signed=self.pin.unsigned)
        return Pieces(
            fields={name: value for name, value in fields.items() if name != format.messages_field},
            system=dumps(system)[1:-1],
            lasting=lasting,
            recalled=self._encoded(self.recalled, format, after_change) if self.recalled else [],
            open=dumps(format.write(repair(open.messages, open_form)))[1:-1],
        )

    def _encoded(self, turns: list[Turn], format: Outbound, form: Form) -> list[bytes]:
        stale = self.stale
        if not stale or stale.model != form.rules.model:
            return _encoded(turns, format, form)
        without_stale = form._replace(repairs_sent=True, without=stale.kinds)
        return [
            _encoded([turn], format, without_stale if turn.number < stale.below else form)[0]
            for turn in turns
        ]


def _count_sent(turns: list[Turn]) -> int:
    """How many turns, from the first, are all the client's."""
    for position, turn in enumerate(turns):
        for message in turn.messages:
            if SENT not in message:
                return position
    return len(turns)


def _encoded(turns: list[Turn], format: Outbound, form: Form) -> list[bytes]:
    key = _encoding_key(format, form)
    return [turn.derived.get(key) or _encode_turn(turn, format, form, key) for turn in turns]


@lru_cache(1024)
def _encoding_key(format: Outbound, form: Form) -> object:
    """One object for each way of encoding, since looking that up is quicker than comparing forms."""
    return object()


def _encode_turn(turn: Turn, format: Outbound, form: Form, key: object) -> bytes:
    """A turn keeps only its latest encoding."""
    encoded = dumps(format.write(repair(turn.messages, form)))[1:-1]
    turn.derived.pop(turn.derived.get(_LATEST_KEY), None)
    turn.derived[_LATEST_KEY], turn.derived[key] = key, encoded
    return encoded

"""What the provider is given, before it is written in one upstream's format."""

from collections.abc import Callable
from functools import lru_cache
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from ..history.records import Pin, Stale, Summary, Turn, tokens_in
from ..messages import Message
from ..support import Json, dumps, offload
from ..wire import Outbound
from .late_results import rejoin
from .repair import repair
from .replies import Form
from .rules import PromptRules

_MANY_TURNS = 3000
_LATEST_KEY = "encoding"


class Prompt(Protocol):
    async def encode(self, fields: Json, format: Outbound, rules: PromptRules) -> bytes:
        """The body to forward, with these fields beside the messages."""


class PassThrough(Struct):
    """The prompt of a request that has no memory: its own, and the route's system prompt if it has none."""

    system: str | None = None

    async def encode(self, fields: Json, format: Outbound, rules: PromptRules) -> bytes:
        return dumps(format.with_system(fields, self.system) if self.system else fields)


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
    is_heavy: bool = False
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
        return replace(self, digest=[], history=history, recalled=[], tokens=tokens_in(history))

    async def encode(self, fields: Json, format: Outbound, rules: PromptRules) -> bytes:
        is_heavy = self.is_heavy or len(self.history) > _MANY_TURNS
        return await offload(is_heavy, lambda: self._encode(fields, format, rules))

    def _encode(self, body: Json, format: Outbound, rules: PromptRules) -> bytes:
        """Each turn of history is encoded once, and its bytes are spliced into every later prompt."""
        fields, system = format.place_system(body, _rewritten(self.system, self.rewrite))
        *history, open = rejoin([*self.history, self.open])
        form = Form(
            rules,
            self.repairs_sent or rules.is_strict,
            carries_items=format.carries_items,
            rewrite=self.rewrite,
        )
        turns = [*self.preamble, *self.digest, *history, *self.recalled]
        pieces = [dumps(system)[1:-1]]
        if self.stale and self.stale.model == rules.model:
            without_stale = form._replace(repairs_sent=True, without=self.stale.kinds)
            for turn in turns:
                pieces += _encoded([turn], format, without_stale if turn.number < self.stale.below else form)
        else:
            pieces += _encoded(turns, format, form)
        open_form = form._replace(is_open=True, first_signed=self.pin.unsigned)
        pieces.append(_written(open, format, open_form))

        envelope = {name: value for name, value in fields.items() if name != format.messages_field}
        envelope[format.messages_field] = []
        pieces = list(filter(None, pieces)) or [b""]
        pieces[0] = dumps(envelope).removesuffix(b"]}") + pieces[0]
        pieces[-1] += b"]}"
        return b",".join(pieces)


def _rewritten(messages: list[Message], rewrite: Callable[[Message], list[Message]] | None) -> list[Message]:
    if rewrite is None:
        return messages
    return [each for message in messages for each in rewrite(message)]


def _written(turn: Turn, format: Outbound, form: Form) -> bytes:
    messages = _rewritten(repair(turn.messages, form), form.rewrite)
    return dumps(format.write(messages))[1:-1]


def _encoded(turns: list[Turn], format: Outbound, form: Form) -> list[bytes]:
    key = _encoding_key(format, form)
    return [turn.derived.get(key) or _encode_turn(turn, format, form, key) for turn in turns]


@lru_cache(1024)
def _encoding_key(format: Outbound, form: Form) -> object:
    """One object for each way of encoding, since looking that up is quicker than comparing forms."""
    return object()


def _encode_turn(turn: Turn, format: Outbound, form: Form, key: object) -> bytes:
    """A turn keeps only its latest encoding."""
    encoded = _written(turn, format, form)
    turn.derived.pop(turn.derived.get(_LATEST_KEY), None)
    turn.derived[_LATEST_KEY], turn.derived[key] = key, encoded
    return encoded

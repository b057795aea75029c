"""What the provider is given, before it is written in a dialect for one upstream."""

from msgspec import Struct

from ..history.records import Pin, Stale, Summary, Turn
from ..messages import Message
from ..support.json import Json, dumps
from ..wire.dialect import Dialect
from .repair import Open, Target, repair


class Prompt(Struct):
    pin: Pin
    examples: list[Turn]
    summary: Summary | None
    digest: list[Turn]  # The summary, quoted.
    history: list[Turn]
    recalled: list[Turn]  # The recalled turns, quoted.
    tokens: int  # In the last three.
    open: list[Message]
    open_tokens: int
    left_out: int  # Tokens of the turns before the cut.
    gap: int  # Turns that are neither summarised nor sent.
    stale: Stale | None
    pinned: bool = False  # An earlier request of the tool loop chose all this.
    system: list[Message] = []
    fresh: int = 0  # How many of the open turn's last messages came with this request.

    def encode(self, body: Json, dialect: Dialect, target: Target) -> bytes:
        """The request to forward. History is encoded once for each turn, and spliced in."""
        fields, system = dialect.request(body, self.system)
        stale = self.stale if self.stale and self.stale.model == target.name else None
        parts = [dumps(system)[1:-1]] if system else []
        whole = dialect, target, ()
        for turn in (*self.examples, *self.digest, *self.history, *self.recalled):
            form = (dialect, target, stale.kinds) if stale and turn.number < stale.below else whole
            cached = turn.encoded
            if cached[0] != form:
                messages = dialect.write(repair(turn.messages, target, without=form[2]))
                cached = turn.encoded = form, dumps(messages)[1:-1]
            parts.append(cached[1])
        open = Open(self.pin.unsigned, len(self.open) - self.fresh)
        parts.append(dumps(dialect.write(repair(self.open, target, open)))[1:-1])
        start = dumps(
            {**{key: value for key, value in fields.items() if key != dialect.field}, dialect.field: []}
        )
        parts[0] = start[:-2] + parts[0]
        parts[-1] += b"]}"
        return b",".join(parts)

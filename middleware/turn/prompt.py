"""What the provider is given, before it is written in a dialect for one upstream."""

from msgspec import Struct

from ..history.records import Pin, Summary, Turn
from ..messages import Message
from ..wire.codec import Json, dumps
from ..wire.dialect import Dialect
from .repair import Open, Target, repair


class Prompt(Struct):
    pin: Pin
    system: list[Message]
    examples: list[Turn]
    summary: Summary | None
    digest: list[Turn]  # The summary, quoted.
    history: list[Turn]
    recalled: list[Turn]  # The recalled turns, quoted.
    open: list[Message]
    open_tokens: int
    fresh: int = 0  # How many of the open turn's last messages came with this request.
    left_out: int = 0  # Tokens of the turns before the cut.
    gap: int = 0  # Turns that are neither summarised nor sent.
    stale: tuple[str, int] | None = None

    @property
    def injected(self) -> list[Turn]:
        return self.digest + self.history + self.recalled

    @property
    def tokens(self) -> int:
        return sum([turn.tokens for turn in self.injected])

    def encode(self, body: Json, dialect: Dialect, target: Target) -> bytes:
        """The request to forward. History is encoded once for each turn, and spliced in."""
        fields, system = dialect.request(body, self.system)
        keys = (dialect, target, False), (dialect, target, True)
        plain_below = self.stale[1] if self.stale and self.stale[0] == target.name else 0
        parts = [dumps(system)[1:-1]]
        for turn in self.examples + self.injected:
            key = keys[turn.number < plain_below]
            cached = turn.derived.get("wire")
            if cached is None or cached[0] != key:
                messages = dialect.write(repair(turn.messages, target, plain=key[2]))
                cached = turn.derived["wire"] = key, dumps(messages)[1:-1]
            parts.append(cached[1])
        open = Open(self.pin.unsigned, len(self.open) - self.fresh)
        parts.append(dumps(dialect.write(repair(self.open, target, open)))[1:-1])
        rest = dumps({key: value for key, value in fields.items() if key != dialect.field})[1:-1]
        return b'{%b%b"%b":[%b]}' % (
            rest,
            rest and b",",
            dialect.field.encode(),
            b",".join(filter(None, parts)),
        )

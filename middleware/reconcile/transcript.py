"""What a request is compared with."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from ..history.records import State, Turn
from ..messages import Message
from .shape import Stored, Words, words_of


@dataclass
class Transcript:
    """The end of a conversation, as far as it is loaded."""

    turns: list[Turn]
    state: State = field(default_factory=State)
    examples: list[Turn] = field(default_factory=list)  # Turns that the client supplied before a question.
    is_exhaustive: bool = True  # No older turns will be offered.
    client_resends: bool = False  # The client is known to send all that it wants the model to see.

    @property
    def held(self) -> int:
        """How many of the last turns the previous request held, or 0 if it resent none."""
        return self.turns[-1].entries[-1].record.held if self.turns else 0

    def with_turns(self, turns: list[Turn]) -> "Transcript":
        return replace(self, turns=turns)

    def after(self, turn: Turn) -> list[Turn]:
        return self.between(turn.number + 1, self.turns[-1].number + 1)

    def between(self, first: int, stop: int) -> list[Turn]:
        """The loaded turns from one number up to another."""
        oldest = self.turns[0].number
        return self.turns[max(0, first - oldest) : max(0, stop - oldest)]

    def has_asked(self, message: Message) -> bool:
        """Whether a message is part of some stored question."""
        return words_of([message]) in self._asked

    @cached_property
    def _asked(self) -> set[Words]:
        return {words for turn in self.turns for words in Stored.of(turn).asked}

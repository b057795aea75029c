"""What a request is compared with."""

from msgspec import Struct

from ..history.records import State, Turn


class Transcript(Struct):
    """The end of a conversation, as far as it is loaded."""

    turns: list[Turn]
    state: State = State()
    examples: list[Turn] = []  # Turns that the client supplied before a question, wherever they are.
    is_exhaustive: bool = True  # No older turns will be offered.
    client_resends: bool = False  # The client is known to send all that it wants the model to see.

    @property
    def held(self) -> int:
        """How many of the last turns the previous request held, or 0 if it resent none."""
        return self.turns[-1].entries[-1].record.held if self.turns else 0

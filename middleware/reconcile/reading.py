"""What a request means for its conversation. `reader.py` works it out."""

from msgspec import Struct

from ..history.records import Turn
from ..messages import Message
from .collate import Collation, Slot
from .shape import Shape


class Part(Struct, gc=False):
    """A stored turn that stays. `collation` is None if the request does not hold it."""

    turn: Turn
    collation: Collation | None = None
    slots: list[Slot] = []  # The collation's, less what is new.
    passing: list[Shape] = []  # Turns of the client's that come just before, and are not history.


class Reading(Struct):
    """The conversation as a request leaves it: stored turns below `start`, then `parts`, then `new`."""

    start: int
    tokens_before: int  # In the turns below `start`.
    new: list[Slot]
    to_store: list[Message]  # Those of `new` that are history.
    parts: list[Part] = []

    # What else the request holds.
    examples: list[Part] = []
    unloaded: list[Message] = []  # Its oldest messages, for which no stored turns were loaded to compare.
    plain: list[Turn] | None = None  # Set on the quick way: the turns that it resends before its question.
    growth: int = 0  # On the quick way: about the bytes of the copies that it has left with those turns.

    # What it takes out of the transcript.
    last_kept: int = 0  # Every record after this one.
    removed: list[Message] = []  # And these messages of earlier records.

    # What it shows of its client.
    moved_notes: list[int] = []  # The fingerprints of the removed messages that were only notes.
    turns_held: int = 0  # How many of the last turns it holds, or 0 if it resends no reply of ours.
    holds_start: bool = False  # It resends from the first turn.
    is_compacted: bool = False
    newly_compacted: bool = False
    is_anchored: bool = True  # False if nothing relates its turns to the stored ones.


def appended(sent: list[Message], turns: list[Turn], restored: list[Message] | None = None) -> Reading:
    """The reading of a request in which everything is new. `restored` messages go in before it."""
    restored = restored or []
    new = [*(Slot(None, message) for message in restored), *map(Slot, sent)]
    if not turns:
        return Reading(1, 0, new, restored + sent)
    newest = turns[-1]
    return Reading(newest.number, newest.before, new, restored + sent, [Part(newest)], last_kept=newest.seq)

"""Encodes a long tool loop in runs of rounds, so that each request of the loop encodes only its last run.

The open turn grows with every request, and so cannot keep its bytes as the turns of history do. That matters
only for a format that is slow to write. A client may change any round, and a repair may too, so a run's bytes
are used again only for messages that are equal to those that they were made from.
"""

from typing import NamedTuple

from ..history.log import Log
from ..history.records import Turn
from ..messages import Message, calls_of
from ..reconcile import size_of_copy
from ..wire import Outbound
from .encoding import encode_messages
from .repair import repair
from .replies import Form

RUN = 8  # The least number of messages in any run but the last.


class _Run(NamedTuple):
    messages: list[Message]
    way: object  # How they were encoded.
    encoded: bytes
    size: int  # About the bytes that it takes to keep.


class KeptRounds:
    """One prompt's use of the runs in its conversation's cache."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._runs: list[_Run] = log.cache.rounds

    def encode(self, turn: Turn, format: Outbound, form: Form) -> list[bytes]:
        """The open turn, in one piece or more. Any thread may call this."""
        messages = repair(turn.messages, form)
        *earlier, last = _split(messages) if format.is_slow_to_write else [messages]
        way = format, form.rewrite
        known = dict(enumerate(self._runs))
        runs = []
        for position, messages in enumerate(earlier):
            run = known.get(position)
            if not run or run.way != way or run.messages != messages:
                encoded = encode_messages(messages, format, form)
                run = _Run(messages, way, encoded, len(encoded) + size_of_copy(messages))
            runs.append(run)
        self._runs = runs
        return [*(run.encoded for run in runs), encode_messages(last, format, form)]

    def keep(self) -> None:
        """Leave the runs of the last `encode` for the next request, in the place of any others."""
        cache = self._log.cache
        if self._runs or cache.rounds:
            cache.rounds = self._runs
            cache.on_growth(self._log.key)


def _split(messages: list[Message]) -> list[list[Message]]:
    """A run starts only at a reply with calls, after input. No format joins messages across that place."""
    runs: list[list[Message]] = [[]]
    for message in messages:
        run = runs[-1]
        if len(run) >= RUN and calls_of(message) and run[-1]["role"] in ("tool", "user"):
            runs.append([message])
        else:
            run.append(message)
    return runs

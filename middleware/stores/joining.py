"""Lets a batch of calls to a store fill up, on a server that is busy enough for that to pay.

A larger batch saves syncs or round trips. Its requests then run side by side, which takes less CPU too.
"""

import asyncio
from collections.abc import Sized
from time import monotonic

MOST_SECONDS = 0.01  # After this, no more rounds begin.
CROWD = 4  # Calls in a batch that show the store to be busy.

_QUIET_ROUNDS = 3  # Of the event loop. A request takes as many to get from its socket to the store.


class Joining:
    """The waits of one series of batches."""

    def __init__(self) -> None:
        self._last_size = 0

    async def let_others_join(self, batch: Sized) -> None:
        """If this batch or the one before it is a crowd, wait until it has stopped growing."""
        if max(len(batch), self._last_size) >= CROWD:
            await _until_quiet(batch)
        self._last_size = len(batch)


async def _until_quiet(batch: Sized) -> None:
    deadline = monotonic() + MOST_SECONDS
    quiet_rounds = 0
    while quiet_rounds < _QUIET_ROUNDS and monotonic() < deadline:
        size = len(batch)
        await asyncio.sleep(0)
        quiet_rounds = 0 if len(batch) > size else quiet_rounds + 1

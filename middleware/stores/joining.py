"""Lets a batch of calls to a store fill up, for as long as more keep coming.

Each batch costs a sync or a round trip. Its callers also go on together, and code that runs for many
requests in a row stays in the processor's caches. An idle server's few rounds take microseconds.
"""

import asyncio
from collections.abc import Sized
from time import monotonic

MOST_SECONDS = 0.01

_QUIET_ROUNDS = 3  # Of the event loop. A request takes as many to get from its socket to the store.


async def let_others_join(batch: Sized) -> None:
    """Wait until a batch has stopped growing."""
    deadline = monotonic() + MOST_SECONDS
    quiet_rounds = 0
    while quiet_rounds < _QUIET_ROUNDS and monotonic() < deadline:
        size = len(batch)
        await asyncio.sleep(0)
        quiet_rounds = 0 if len(batch) > size else quiet_rounds + 1

"""What a process keeps ready of its conversations, within one bound on memory."""

import asyncio
from operator import attrgetter
from typing import Any

from cachetools import TTLCache

CACHE_BYTES = 110 << 20
IDLE_SECONDS = 3600  # How long text that another process deleted may stay in this one's memory.

_SWEEP_SECONDS = 60

Cache = TTLCache[Any, Any]


def new_cache(limit: int) -> Cache:
    """A cache of values that each have a `size` in bytes. The least recently used go first."""
    return TTLCache(limit, IDLE_SECONDS, getsizeof=attrgetter("size"))


async def sweep_regularly(*caches: Cache) -> None:
    """A cache drops what has expired only when it is written to, which in an idle process is never."""
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        for cache in caches:
            cache.expire()

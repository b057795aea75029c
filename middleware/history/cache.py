"""What a process keeps ready of its conversations, within one bound on memory."""

from operator import attrgetter
from typing import Any

from cachetools import TTLCache

CACHE_BYTES = 110 << 20
IDLE_SECONDS = 3600  # How long text that another process deleted may stay in this one's memory.

Cache = TTLCache[Any, Any]


def new_cache(limit: int) -> Cache:
    """A cache of values that each have a `size` in bytes. The least recently used go first."""
    return TTLCache(limit, IDLE_SECONDS, getsizeof=attrgetter("size"))

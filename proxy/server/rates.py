"""Keeps each token to its `requests_per_minute`, within this process."""

import time
from collections import deque
from math import ceil

from cachetools import TTLCache

from middleware.errors import ApiError

from .tokens import Grant

_MINUTE = 60
_MAX_TOKENS = 100_000


class Rates:
    """When each token's requests of the last minute came. This outlives a change of config."""

    def __init__(self) -> None:
        self._times: TTLCache[str, deque[float]] = TTLCache(_MAX_TOKENS, _MINUTE)

    def count(self, grant: Grant) -> None:
        """Raises ApiError for a request that is one too many."""
        limit = grant.requests_per_minute
        if not limit:
            return
        now = time.monotonic()
        times = self._times.get(grant.id) or deque()
        while times and times[0] <= now - _MINUTE:
            times.popleft()
        if len(times) >= limit:
            headers = {"retry-after": str(ceil(times[0] + _MINUTE - now))}
            message = f"This token allows {limit} requests a minute."
            raise ApiError(429, message, "rate_limit_exceeded", headers=headers)
        times.append(now)
        self._times[grant.id] = times

"""Endpoints that have just failed, and that a route with fallbacks therefore tries last for a while.

A rest belongs to a model at an address under a key, and to one API there. So a caller's own key rests
nobody else's, and a change of config ends only the rests of what it changes.
"""

from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from hashlib import blake2b
from time import monotonic, time
from typing import NamedTuple

from cachetools import TTLCache

from middleware.errors import ApiError
from middleware.wire import is_too_long

from .endpoint import Endpoint

FIRST_SECONDS = 5.0  # It doubles each time that the endpoint fails again after a rest.
MOST_SECONDS = 60.0
MOST_ASKED_SECONDS = 300.0  # Whatever a Retry-After says.

_MOST_KEPT = 10_000


class _Rest(NamedTuple):
    until: float
    seconds: float


class Rests:
    """Those of one process. `api` is the path of the call."""

    def __init__(self) -> None:
        self._rests: TTLCache[bytes, _Rest] = TTLCache(_MOST_KEPT, MOST_ASKED_SECONDS + MOST_SECONDS)

    def in_order(self, endpoints: list[Endpoint], api: str) -> list[Endpoint]:
        """The endpoints, with the resting ones last."""
        if not self._rests:
            return endpoints
        return sorted(endpoints, key=lambda endpoint: self._is_resting(_key(endpoint, api)))

    def note_failure(self, endpoint: Endpoint, api: str, error: ApiError) -> None:
        asked = _asked_seconds(error.headers)
        if _is_about_request(error, has_retry_after=asked is not None):
            return
        key = _key(endpoint, api)
        last = self._rests.get(key)
        if asked is not None:
            seconds = min(asked, MOST_ASKED_SECONDS)
        elif self._is_resting(key):  # Calls that fail together count once.
            return
        elif last:
            seconds = min(max(2 * last.seconds, FIRST_SECONDS), MOST_SECONDS)
        else:
            seconds = FIRST_SECONDS
        self._rests[key] = _Rest(monotonic() + seconds, seconds)

    def note_success(self, endpoint: Endpoint, api: str) -> None:
        """A rest that is still running stays, since this call may have left before it began."""
        if not self._rests:
            return
        key = _key(endpoint, api)
        if not self._is_resting(key):
            self._rests.pop(key, None)

    def _is_resting(self, key: bytes) -> bool:
        rest = self._rests.get(key)
        return rest is not None and monotonic() < rest.until


def _key(endpoint: Endpoint, api: str) -> bytes:
    """`params` may hold a region or credentials. It is a hash, so that no caller's key is kept."""
    identity = api, endpoint.model, endpoint.api_base, endpoint.api_key, endpoint.params
    return blake2b(ascii(identity).encode(), digest_size=16).digest()


def _is_about_request(error: ApiError, has_retry_after: bool) -> bool:
    """Whether an error says nothing of how the next request would fare."""
    if error.status in (400, 422) or error.error.get("code") == "reply_too_large" or is_too_long(error):
        return True
    is_unavailable = error.status in (401, 408, 429) or error.status >= 500
    return not (is_unavailable or has_retry_after)


def _asked_seconds(headers: Mapping[str, str]) -> float | None:
    """How long a provider has asked us to wait."""
    in_milliseconds = headers.get("retry-after-ms", "")
    in_seconds_or_a_date = headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(in_milliseconds) / 1000)
    with suppress(ValueError):
        return max(0.0, float(in_seconds_or_a_date))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(in_seconds_or_a_date).timestamp() - time())
    return None

"""The mark that a delete leaves for a day, so that a turn under way elsewhere can tell that it happened."""

import hashlib
import secrets
import time
from typing import NamedTuple

from .base import Key

LIFETIME = 24 * 3600  # Seconds.


class Mark(NamedTuple):
    """One delete of one key."""

    token: int  # Random, above 0 and below 2**53.
    made: int  # Seconds since the epoch.

    @classmethod
    def new(cls) -> "Mark":
        return cls(1 + secrets.randbelow(2**53 - 1), int(time.time()))


def mark_cutoff() -> int:
    """The time before which a mark no longer counts."""
    return int(time.time()) - LIFETIME


def fingerprint(key: Key) -> bytes:
    """A hash of the key, under which its mark is kept: an id may itself be personal."""
    return hashlib.sha256(f"deleted {key.tenant.encode().hex()}:{key.id}".encode()).digest()

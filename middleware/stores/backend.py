"""What every back end shares. `GuardedStore` turns one into the store that callers see."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from ..errors import ConfigError
from .base import FORMAT, Head, Key
from .deletions import Mark

TIMEOUT = 4.0  # Seconds until a silent back end counts as hung.
SWEEP_SIZE = 100  # Expired conversations to remove in one step.


class Backend(ABC):
    """One kind of storage. Its methods mean what those of `Store` do, unless they say otherwise.

    It raises its driver's own errors and keeps no deadlines. A failed `open` may be repeated.
    """

    errors: tuple[type[Exception], ...] = (OSError,)
    open_timeout: float | None = TIMEOUT

    def __init__(self, ttl: float | None) -> None:
        self.ttl = ttl

    def expiry_cutoff(self) -> int:
        """The time before which a conversation's last update makes it expired."""
        if not self.ttl:
            return 0
        return max(0, int((time.time() - self.ttl) * 1e6))

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]: ...

    @abstractmethod
    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]: ...

    @abstractmethod
    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool: ...

    @abstractmethod
    async def rewrite(
        self, key: Key, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
    ) -> bool:
        """The guard has checked that there is a log to continue, and that it has these numbers."""

    @abstractmethod
    async def conversations(
        self, tenant: str, limit: int, after: tuple[str, Head] | None, user: str
    ) -> list[tuple[str, Head]]: ...

    @abstractmethod
    async def users(self, tenant: str, limit: int, after: str) -> list[str]: ...

    @abstractmethod
    async def tenants(self) -> list[str]: ...

    @abstractmethod
    async def delete(self, key: Key, mark: Mark) -> bool:
        """Keep `mark` in place of the key's last one, and erase the conversation."""

    @abstractmethod
    async def last_deletion(self, key: Key) -> int: ...

    @abstractmethod
    async def probe(self, size: int) -> None:
        """Write `size` bytes as an append would, and leave nothing that a caller can see."""

    @abstractmethod
    async def sweep(self) -> bool:
        """Erase old deletion marks and some expired conversations. True if there may be more."""


def check_format(found: int, supported: int = FORMAT, subject: str = "the store") -> None:
    """Refuse what a later release wrote."""
    if found > supported:
        raise ConfigError(
            f"store.url: {subject} has format version {found}, and this Backscroll reads up to {supported}. "
            "Upgrade Backscroll."
        )


def login_refused(remedy: str = "Check the user and password.") -> ConfigError:
    return ConfigError(f"store.url: the server refused the login. {remedy}")


def malformed_url(setting: str, scheme: str) -> ConfigError:
    """The error for a URL that cannot be parsed. It does not repeat the URL, which may hold a password."""
    return ConfigError(
        f"{setting}: expected {scheme}://user:password@host:port/database, with only known options after "
        "it. Percent-encode any punctuation in the password."
    )

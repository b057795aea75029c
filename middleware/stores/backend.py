"""What every back end shares. `GuardedStore` turns one into the store that callers see."""

import time
from abc import abstractmethod

from ..errors import ConfigError
from ..history.records import FORMAT
from .base import Store

TIMEOUT = 4.0  # Seconds until a silent back end counts as hung.
SWEEP = 100  # Expired conversations to remove in one step.


class Backend(Store):
    """A store that raises its driver's own errors and keeps no deadlines. A failed `open` may be repeated."""

    errors: tuple[type[Exception], ...] = (OSError,)
    open_timeout: float | None = TIMEOUT

    def __init__(self, ttl: float | None) -> None:
        self.ttl = ttl

    def horizon(self) -> int:
        """Conversations updated before this time have expired."""
        return max(0, int((time.time() - self.ttl) * 1e6)) if self.ttl else 0

    @abstractmethod
    async def sweep(self) -> bool:
        """Erase some expired conversations. True if there may be more."""


def check_format(version: int) -> None:
    if version > FORMAT:
        raise ConfigError(
            f"store.url: the store has format version {version}, and this Backscroll reads up to {FORMAT}. "
            "Upgrade Backscroll."
        )


def login_refused() -> ConfigError:
    return ConfigError(
        "store.url: the server refused the login. Check the user and password, and that the database exists."
    )


def malformed_url(setting: str, scheme: str) -> ConfigError:
    """It does not repeat the URL, which may hold a password."""
    return ConfigError(
        f"{setting}: expected {scheme}://user:password@host:port/database, with only known options after "
        "it. Percent-encode any punctuation in the password."
    )

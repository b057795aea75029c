"""Conversation stores, chosen by URL. A driver is imported only when its URL is used."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from ..errors import ConfigError
from .backend import Backend, malformed_url
from .base import FORMAT, Head, Key, Store
from .encryption.keyring import Keyring
from .encryption.keys import UNENCRYPTED, read_keys
from .encryption.renewal import Renewal
from .encryption.store import EncryptedStore
from .guard import GuardedStore

__all__ = [
    "FORMAT",
    "UNENCRYPTED",
    "EncryptedStore",
    "Head",
    "Key",
    "Renewal",
    "Store",
    "create_store",
    "single_process",
]

_ALIASES = {"postgres": "postgresql", "mariadb": "mysql", "rediss": "redis"}


def create_store(
    url: str,
    *,
    cache: str | None = None,
    ttl: float | None = None,
    base: Path = Path(),
    volatile: bool = False,
    encryption_keys: Sequence[str] | None = None,
) -> EncryptedStore:
    """Build a store without touching it. `ttl` is in seconds; relative paths start at `base`.

    `volatile` accepts a Redis that is set up to lose data. With no `encryption_keys`, those in
    BACKSCROLL_ENCRYPTION_KEYS apply, if it is set.
    """
    if ttl is not None and not ttl > 0:
        raise ConfigError("store.ttl: must be above zero. Leave it out to keep conversations.")
    with _explaining_errors("store.url", url):
        backend = _backend(url, ttl, base, volatile)
    if cache is not None:
        if _kind(cache) != "redis" or _kind(url) not in ("sqlite", "postgresql", "mysql"):
            raise ConfigError(
                "store.cache: needs a redis:// URL, in front of sqlite://, postgresql:// or mysql://."
            )
        with _explaining_errors("store.cache", cache):
            from .redis.cache import CachedStore

            backend = CachedStore(backend, cache)
    return EncryptedStore(GuardedStore(backend), Keyring(read_keys(encryption_keys)))


def single_process(url: str) -> bool:
    """Whether only one process at a time can use this store."""
    return _kind(url) in ("memory", "file")


def _backend(url: str, ttl: float | None, base: Path, volatile: bool) -> Backend:
    match _kind(url):
        case "memory":
            from .memory import MemoryStore

            return MemoryStore(ttl)
        case "file":
            from .file.store import FileStore

            return FileStore(base / _path(url, "file:///", "/"), ttl)
        case "sqlite":
            from .sql.sqlite.store import SQLiteStore

            return SQLiteStore(base / _path(url, "sqlite:///"), ttl)
        case "postgresql":
            from .sql.postgresql.store import PostgreSQLStore

            return PostgreSQLStore(url, ttl)
        case "mysql":
            from .sql.mysql.store import MySQLStore

            return MySQLStore(url, ttl)
        case "redis":
            from .redis.store import RedisStore

            return RedisStore(url, ttl, volatile)
    raise ConfigError(
        "store.url: must start with sqlite://, postgresql://, mysql://, redis://, rediss://, file:// "
        "or memory://."
    )


def _kind(url: str) -> str:
    scheme, found, _ = url.partition("://")
    if not found:
        return ""
    return _ALIASES.get(scheme, scheme)


def _path(url: str, prefix: str, root: str = "") -> Path:
    path = unquote(url.removeprefix(prefix))
    if not url.startswith(prefix) or path in ("", ":memory:") or "\0" in path:
        raise ConfigError(f"store.url: needs three slashes and then a path, as in {prefix}data/backscroll.")
    return Path(root + path)


@contextmanager
def _explaining_errors(name: str, url: str) -> Iterator[None]:
    """Explain a missing driver or a malformed URL."""
    kind = _kind(url)
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f"{name}: {kind}:// needs the {error.name} package. "
            f'In the Backscroll checkout, run: pip install ".[{kind}]"'
        ) from error
    except (TypeError, ValueError):
        raise malformed_url(name, kind) from None

"""What the memory layer asks of a store: an append-only log for each conversation.

Records are opaque to a store: each is a JSON object on one line of UTF-8, numbered from 1. One changes only
when text must go, or be encrypted anew. Writes are conditional on what was read, so processes share a store
without locks.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

FORMAT = 2  # The version of the records. A store that holds a later one is refused.


class Key(NamedTuple):
    """A conversation's name. Both parts are any Unicode text of at most 256 bytes, compared exactly."""

    tenant: str
    id: str


class Head(Struct, frozen=True, omit_defaults=True):
    """The end of a log. The writer chooses every field; times are microseconds since the epoch."""

    generation: int  # Random and below 2**53: tells a conversation from a deleted one with the same id.
    length: int
    turns: int
    created: int
    updated: int
    user: str = ""  # Its owner, if it has one: any Unicode text of at most 256 bytes. It is set only once.


class Store(Protocol):
    """A place that keeps conversations.

    Every call raises `StoreError` when the back end fails, and works again once it is back.
    With a `ttl`, a conversation whose `updated` is older than that does not exist for any call.
    """

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        """One snapshot of the head and the last `limit` records numbered above `after`, oldest first."""

    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]:
        """Records `first` to `last` inclusive, or none if that generation is gone."""

    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool:
        """Atomically and durably add one or more records, making `head` the new head.

        False, with nothing written, unless the log has `head`'s generation, no owner but `head`'s, and
        exactly `head.length - len(records)` records. If that is 0, the conversation must not exist.
        """

    async def rewrite(
        self, key: Key, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
    ) -> bool:
        """Like `append` to a log that exists, and in the same atomic step replace records by their numbers.

        What is replaced is erased as thoroughly as `delete` would erase it. `records` may be empty, but
        then no other writer can tell, so the replacements must mean what the old records did.
        A call that raised may have landed and not yet erased. One with nothing to write finishes that.
        """

    async def conversations(
        self, tenant: str, limit: int, after: tuple[str, Head] | None = None, user: str = ""
    ) -> list[tuple[str, Head]]:
        """Ids and heads, latest `updated` first, in a total order. With a `user`, only that one's.

        `after` is an entry to continue from. Only its id and `updated` count, and it need not exist.
        """

    async def users(self, tenant: str, limit: int, after: str = "") -> list[str]:
        """Those who own a conversation, in the order of their UTF-8 bytes, starting above `after`."""

    async def tenants(self) -> list[str]:
        """Every tenant that has a conversation."""

    async def delete(self, key: Key) -> bool:
        """Erase a conversation. False if there was none."""

    async def last_deletion(self, key: Key) -> int:
        """A random token that every `delete` of this key replaces, or 0 if there was none in 24 hours.

        It changes even if the conversation did not exist, so a first turn can tell that it was deleted.
        """

    async def ensure_writable(self) -> None:
        """Raise `StoreError` if an append would fail. It does no I/O while writes are succeeding."""

    async def open(self) -> None:
        """Connect and migrate. Raises `ConfigError` for what waiting cannot mend, such as a newer format."""

    async def close(self) -> None:
        """Finish pending writes and release everything."""

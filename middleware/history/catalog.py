"""Finds and describes many conversations at once: lists, searches, and users' totals.

Text is searched by reading it, so no index holds a second copy that would have to be erased or encrypted.
A page therefore ends when its time is up, and says where the next one starts.

A record that cannot be read spoils only its own entry, which has an `error` and what its head says.
"""

import time
from contextlib import aclosing, suppress
from typing import NamedTuple

from msgspec import MsgspecError

from ..errors import UnreadableRecord
from ..stores import Key
from ..support import Json, all_of, each
from .conversation import Conversation, describe, describe_usage
from .directory import Listed, walk
from .log import Deleted
from .logs import Logs
from .records import Spent
from .search import Words, preview_of

PAGE_SECONDS = 0.5

_AT_ONCE = 8
_LAST_RECORDS = 4  # Nearly always enough for a preview.
# It cannot be decrypted, or parsed, or what it holds lacks the shape of a message.
_UNREADABLE = (UnreadableRecord, MsgspecError, ValueError, KeyError, TypeError, AttributeError)


class Filter(NamedTuple):
    tenant: str
    user: str = ""
    prefix: str = ""  # Of the id.
    words: str = ""


class Page(NamedTuple):
    rows: list[Json]
    last: Listed | None  # Where the next page starts, or None if there is no more.


class Catalog:
    def __init__(self, logs: Logs) -> None:
        self._logs = logs

    async def page(self, wanted: Filter, limit: int, after: Listed | None = None) -> Page:
        """Up to `limit` conversations, latest first. A short or empty page need not be the last."""
        deadline = time.monotonic() + PAGE_SECONDS
        words = Words(wanted.words)
        rows: list[Json] = []
        batch: list[Listed] = []  # Wanted, and still to be read.
        last = None  # The last one that the page covers, wanted or not.
        async with aclosing(walk(self._logs.store, wanted.tenant, wanted.user, after)) as conversations:
            async for listed in conversations:
                is_wanted = listed.key.id.startswith(wanted.prefix)
                is_one_too_many = is_wanted and len(rows) == limit
                is_late = last is not None and time.monotonic() > deadline
                if is_one_too_many or is_late:
                    return Page(rows + await self._rows(batch, wanted, words), last)
                last = listed
                if not is_wanted:
                    continue
                batch.append(listed)
                if len(batch) == _AT_ONCE or len(rows) + len(batch) == limit:
                    rows += await self._rows(batch, wanted, words)
                    batch = []
        return Page(rows + await self._rows(batch, wanted, words), None)

    async def has_user(self, tenant: str, user: str) -> bool:
        return bool(await self._logs.store.conversations(tenant, 1, None, user))

    async def user(self, tenant: str, user: str) -> Json | None:
        """A user's totals, or None if nothing of theirs is stored."""
        if not await self.has_user(tenant, user):
            return None
        keys = list({listed.key async for listed in walk(self._logs.store, tenant, user)})
        row = {"id": user, "conversations": len(keys)}
        try:
            return row | describe_usage(await self._spent_in(keys))
        except _UNREADABLE as error:
            return row | _unreadable(error)

    async def users(self, tenant: str, limit: int, after: str = "") -> tuple[list[Json], bool]:
        """Users' totals in the order of their ids, and whether there are more."""
        deadline = time.monotonic() + PAGE_SECONDS
        names = await self._logs.store.users(tenant, limit + 1, after)
        rows: list[Json] = []
        for name in names:
            if len(rows) == limit or (rows and time.monotonic() > deadline):
                return rows, True
            if row := await self.user(tenant, name):
                rows.append(row)
        return rows, len(names) > limit

    async def _spent_in(self, keys: list[Key]) -> Spent:
        spent = Spent()
        async for log in each(lambda key: self._logs.peek(key, 1), keys, at_once=_AT_ONCE):
            spent += log.state.spent
        return spent

    async def _rows(self, batch: list[Listed], wanted: Filter, words: Words) -> list[Json]:
        """Those of a batch that are still wanted once they have been read, which is done side by side."""
        rows = await all_of([self._row(listed, wanted, words) for listed in batch])
        return [row for row in rows if row]

    async def _row(self, listed: Listed, wanted: Filter, words: Words) -> Json | None:
        """A search keeps a conversation that it cannot read, since the words may be in it."""
        try:
            return await self._read_row(listed.key, wanted, words)
        except _UNREADABLE as error:
            unknown = ("metadata", "preview", "match") if words else ("metadata", "preview")
            return describe(listed.key.id, listed.head) | dict.fromkeys(unknown) | _unreadable(error)

    async def _read_row(self, key: Key, wanted: Filter, words: Words) -> Json | None:
        """None if the conversation lacks the words, or has gone since it was listed."""
        log = await (self._logs.peek(key) if words else self._logs.peek(key, _LAST_RECORDS))
        if not log.head or wanted.user not in ("", log.head.user):
            return None
        with suppress(Deleted):
            found = await words.find_in(log) if words else {}
            if found is not None:
                conversation = Conversation(self._logs, log)
                about = {"metadata": await conversation.metadata(), "preview": await preview_of(log)}
                return conversation.describe() | about | found
        return None


def _unreadable(error: Exception) -> Json:
    """What an entry has in place of its usage. A parser's own words are left out, as they may quote text."""
    message = str(error) if isinstance(error, UnreadableRecord) else "A stored record is damaged."
    return {
        "usage": None,
        "replies_without_usage": None,
        "error": {"code": "unreadable_record", "message": message},
    }

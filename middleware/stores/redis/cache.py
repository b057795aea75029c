"""The newest records of each active conversation, in Redis, in front of a SQL store.

The head always comes from SQL, and a cached tail is used only if it ends at exactly that head. So the
cache cannot be stale, and losing it, or any write to it, costs only a miss. The exception is a rewrite
that adds no record: the head does not show it, so it is refused unless the cached tail is erased first.
"""

import asyncio
import logging
import math
import time
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from ...errors import StoreError
from ..backend import Backend
from ..base import Head, Key
from ..deletions import Mark
from .client import ERRORS, Arg, Client
from .encoding import hex_name, pack_head

logger = logging.getLogger("backscroll.store")

_SCRIPT = files(__package__).joinpath("cache.lua").read_bytes()
_MOST_RECORDS = 128
_MOST_BYTES = 2**20  # A larger write would hold up Redis for longer than it saves.
_EXPIRY = 3600.0
_TIMEOUT = 0.25
_REST = 2.0  # How long a Redis that failed is left alone.


class CachedStore(Backend):
    """A SQL store with a cache in front of its `tail`."""

    def __init__(self, store: Backend, url: str) -> None:
        super().__init__(store.ttl)
        self.errors = store.errors
        self.open_timeout = store.open_timeout
        self._store = store
        self._client = Client(url, _SCRIPT)
        self._expiry = min(store.ttl or _EXPIRY, _EXPIRY)
        self._resting_until = 0.0
        self._down = False
        self._owed: dict[Key, float] = {}  # Erasures that Redis has missed, and when each expires anyway.
        self._erasing: asyncio.Task[None] | None = None

    async def open(self) -> None:
        await self._store.open()

    async def close(self) -> None:
        if self._erasing:
            self._erasing.cancel()
            await asyncio.wait([self._erasing])
        await self._client.close()
        await self._store.close()

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        if limit > _MOST_RECORDS or time.monotonic() < self._resting_until:
            return await self._store.tail(key, after, limit)
        head, _ = await self._store.tail(key, after, 0)
        if head is None:
            return None, []
        count = min(head.length - after, limit)
        if count <= 0:
            return head, []
        if records := await self._call("get", key, pack_head(head), count):
            return head, records
        head, records = await self._store.tail(key, after, limit)
        if head and records:
            await self._put(key, head, records, extends=False)  # One of them may have replaced older ones.
        return head, records

    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]:
        return await self._store.read(key, generation, first, last)

    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool:
        if landed := await self._store.append(key, head, records):
            await self._put(key, head, records[-_MOST_RECORDS:], extends=True)
        return landed

    async def rewrite(
        self, key: Key, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
    ) -> bool:
        erased = await self._erase_now_or_later(key)
        if replacements and not records and not erased:
            raise StoreError("its cache is unavailable, and may hold the records that are to be replaced")
        try:
            return await self._store.rewrite(key, head, records, replacements)
        finally:
            await self._erase_now_or_later(key)  # A long rewrite outlasts the first one's marker.

    async def conversations(
        self, tenant: str, limit: int, after: tuple[str, Head] | None, user: str
    ) -> list[tuple[str, Head]]:
        return await self._store.conversations(tenant, limit, after, user)

    async def users(self, tenant: str, limit: int, after: str) -> list[str]:
        return await self._store.users(tenant, limit, after)

    async def tenants(self) -> list[str]:
        return await self._store.tenants()

    async def delete(self, key: Key, mark: Mark) -> bool:
        await self._erase_now_or_later(key)  # First, so that nothing can be cached again between the two.
        return await self._store.delete(key, mark)

    async def last_deletion(self, key: Key) -> int:
        return await self._store.last_deletion(key)

    async def probe(self, size: int) -> None:
        await self._store.probe(size)

    async def sweep(self) -> bool:
        return await self._store.sweep()

    async def _put(self, key: Key, head: Head, records: Sequence[bytes], extends: bool) -> None:
        """Cache the records that end at `head`. With `extends`, keep any cached ones that lead up to them."""
        if sum(map(len, records)) > _MOST_BYTES:
            return
        seconds_to_live = self._expiry
        if self.ttl:  # A tail that a late read caches must not outlive its conversation.
            seconds_to_live = min(seconds_to_live, (head.updated - self.expiry_cutoff()) / 1e6)
        expiry = math.ceil(seconds_to_live * 1000)
        previous = f"{head.generation} {head.length - len(records)} " if extends else "none"
        await self._call("put", key, pack_head(head), previous, _MOST_RECORDS, expiry, *records)

    async def _erase_now_or_later(self, key: Key) -> bool:
        """Erase a cached tail. False if Redis is failing, in which case it is tried until it works."""
        self._owed[key] = time.monotonic() + self._expiry
        try:
            return await self._erase(key)
        finally:
            is_retrying = self._erasing is not None and not self._erasing.done()
            if self._owed and not is_retrying:
                self._erasing = asyncio.create_task(self._erase_later())

    async def _erase(self, key: Key) -> bool:
        erased = await self._call("erase", key)
        has_expired = time.monotonic() > self._owed.get(key, 0)
        if erased or has_expired:
            self._owed.pop(key, None)
        return bool(erased)

    async def _erase_later(self) -> None:
        while self._owed:
            await asyncio.sleep(_REST / 2)
            for key in list(self._owed):
                await self._erase(key)

    async def _call(self, function: str, key: Key, *args: Arg) -> Any:
        """Call a function of the script. Returns None if Redis is failing."""
        if time.monotonic() < self._resting_until:
            return None
        try:
            async with asyncio.timeout(_TIMEOUT):
                result = await self._client.call(function, [f"backscroll:cache:{hex_name(key)}"], *args)
        except ERRORS as error:
            if not self._down:
                logger.warning("The cache is unavailable (%s); turns go on from SQL.", type(error).__name__)
            self._down = True
            self._resting_until = time.monotonic() + _REST
            return None
        self._down = False
        return result

"""`redis://` and `rediss://`. Each call is one atomic function of `store.lua`.

A conversation and its place in the listing must change together, which a cluster allows only within a
hash slot. So conversations are dealt to a fixed number of shards, each with a slot and an index.
"""

import asyncio
import heapq
import zlib
from collections.abc import Sequence
from importlib.resources import files
from itertools import islice
from typing import Any

from redis.exceptions import AuthenticationError

from ...history.records import FORMAT
from ..backend import SWEEP, Backend, check_format, login_refused
from ..base import Head, Key
from .client import ERRORS, Arg, Client, name, pack, unpack

_SCRIPT = files(__package__).joinpath("store.lua").read_bytes()
_SHARDS = [f"backscroll:{{{number}}}" for number in range(16)]  # Part of the format.
_VERSION = "backscroll:format"


class RedisStore(Backend):
    errors = ERRORS

    def __init__(self, url: str, ttl: float | None) -> None:
        super().__init__(ttl)
        self._client = Client(url, _SCRIPT)

    async def open(self) -> None:
        try:
            version = await self._client.command("GET", _VERSION)
        except AuthenticationError:
            raise login_refused() from None
        if version is None:
            await self._client.command("SETNX", _VERSION, FORMAT)
            version = await self._client.command("GET", _VERSION)
        check_format(int(version))

    async def close(self) -> None:
        await self._client.close()

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        found = await self._call("tail", _keys(key), after, limit)
        return (unpack(found[0]), found[1]) if found else (None, [])

    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]:
        return list(await self._call("read", _keys(key), generation, first, max(last, 0)))

    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool:
        return bool(await self._call("append", _keys(key), pack(head), *records))

    async def conversations(
        self, tenant: str, limit: int, after: tuple[str, Head] | None = None
    ) -> list[tuple[str, Head]]:
        owner = tenant.encode().hex()
        below = f"{owner} {after[1].updated:019} {after[0].encode().hex()}" if after else f"{owner}!"
        pages = await self._call_shards("conversations", owner, below, limit)
        newest = islice(heapq.merge(*pages, reverse=True), limit)
        return [(_text(entry.rpartition(b" ")[2]), unpack(head)) for entry, head in newest]

    async def tenants(self) -> list[str]:
        return sorted({_text(owner) for shard in await self._call_shards("tenants") for owner in shard})

    async def delete(self, key: Key) -> bool:
        return bool(await self._call("delete", _keys(key)))

    async def sweep(self) -> bool:
        return any(await self._call_shards("sweep", SWEEP))

    async def _call(self, function: str, keys: list[str], *args: Arg) -> Any:
        return await self._client.call(function, keys, f"{self.horizon():019}", *args)

    async def _call_shards(self, function: str, *args: Arg) -> list[Any]:
        calls = [asyncio.create_task(self._call(function, [shard], *args)) for shard in _SHARDS]
        try:
            return await asyncio.gather(*calls)
        finally:
            for call in calls:
                call.cancel()


def _keys(key: Key) -> list[str]:
    suffix = name(key)
    shard = _SHARDS[zlib.crc32(suffix.encode()) % len(_SHARDS)]
    return [shard, f"{shard}:{suffix}"]


def _text(digits: bytes) -> str:
    return bytes.fromhex(digits.decode()).decode()

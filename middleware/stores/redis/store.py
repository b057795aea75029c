"""`redis://` and `rediss://`. Each call is one atomic function of `store.lua`.

A conversation and its place in the listing must change together, which a cluster allows only within a
hash slot. So conversations are dealt to a fixed number of shards, each with a slot and an index.
"""

import asyncio
import heapq
import zlib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import chain, islice
from typing import Any

from redis.exceptions import AuthenticationError

from ..backend import SWEEP_SIZE, Backend, check_format, login_refused
from ..base import FORMAT, Head, Key
from ..deletions import Mark, fingerprint, mark_cutoff
from .client import ERRORS, Arg, Client
from .durability import require_durability
from .encoding import from_hex, hex_name, pack_head, unpack_head

_SCRIPT = files(__package__).joinpath("store.lua").read_bytes()
_SHARDS = [f"backscroll:{{{number}}}" for number in range(16)]  # Part of the format.
_FORMAT_KEY = "backscroll:format"


class RedisStore(Backend):
    errors = ERRORS

    def __init__(self, url: str, ttl: float | None, volatile: bool) -> None:
        super().__init__(ttl)
        self._client = Client(url, _SCRIPT)
        self._volatile = volatile

    async def open(self) -> None:
        try:
            version = int(await self._client.command("GET", _FORMAT_KEY) or 0)
        except AuthenticationError:
            raise login_refused() from None
        if not self._volatile:
            await require_durability(self._client)
        if version < FORMAT:
            version = await self._call("raise_format", [_FORMAT_KEY], FORMAT)
        check_format(version)

    async def close(self) -> None:
        await self._client.close()

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        found = await self._call("tail", _index_and_log(key), after, limit)
        if not found:
            return None, []
        head, records = found
        return unpack_head(head), records

    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]:
        return list(await self._call("read", _index_and_log(key), generation, first, max(last, 0)))

    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool:
        return bool(await self._call("append", _index_and_log(key), pack_head(head), *records))

    async def rewrite(
        self, key: Key, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
    ) -> bool:
        arguments: list[Arg] = [pack_head(head), len(records), *records]
        for seq, record in replacements.items():
            arguments += (seq, record)
        return bool(await self._call("rewrite", _index_and_log(key), *arguments))

    async def conversations(
        self, tenant: str, limit: int, after: tuple[str, Head] | None, user: str
    ) -> list[tuple[str, Head]]:
        scope = tenant.encode().hex()
        if user:
            scope += f":{user.encode().hex()}"
        below = f"{scope}!"  # Sorts just above all of the scope's entries.
        if after:
            after_id, after_head = after
            below = f"{scope} {after_head.updated:019} {after_id.encode().hex()}"
        pages = await self._call_shards("conversations", scope, below, limit)
        newest = islice(heapq.merge(*pages, reverse=True), limit)
        return [(from_hex(entry.rpartition(b" ")[2]), unpack_head(head)) for entry, head in newest]

    async def users(self, tenant: str, limit: int, after: str) -> list[str]:
        pages = await self._call_shards("users", tenant.encode().hex(), after.encode().hex(), limit)
        return [from_hex(user) for user in sorted(set(chain.from_iterable(pages)))[:limit]]

    async def tenants(self) -> list[str]:
        return sorted({from_hex(name) for shard in await self._call_shards("tenants") for name in shard})

    async def delete(self, key: Key, mark: Mark) -> bool:
        name = fingerprint(key).hex()
        return bool(await self._call("delete", _index_and_log(key), name, mark.token, mark.made))

    async def last_deletion(self, key: Key) -> int:
        name = fingerprint(key).hex()
        return int(await self._call("last_deletion", _index_and_log(key), name, mark_cutoff()))

    async def probe(self, size: int) -> None:
        if self._client.is_cluster:  # Any one node may be the full one.
            await self._call_shards("probe", bytes(size))
        else:
            await self._call("probe", _SHARDS[:1], bytes(size))

    async def sweep(self) -> bool:
        marks_removed = await self._call_shards("sweep_marks", SWEEP_SIZE, mark_cutoff())
        more_expired = await self._call_shards("sweep", SWEEP_SIZE) if self.ttl else []
        return SWEEP_SIZE in marks_removed or any(more_expired)

    async def _call(self, function: str, keys: list[str], *args: Arg) -> Any:
        return await self._client.call(function, keys, f"{self.expiry_cutoff():019}", *args)

    async def _call_shards(self, function: str, *args: Arg) -> list[Any]:
        calls = [asyncio.create_task(self._call(function, [shard], *args)) for shard in _SHARDS]
        try:
            return await asyncio.gather(*calls)
        finally:
            for call in calls:
                call.cancel()


def _index_and_log(key: Key) -> list[str]:
    """The Redis keys of a conversation's shard and of its log."""
    name = hex_name(key)
    shard = _SHARDS[zlib.crc32(name.encode()) % len(_SHARDS)]
    return [shard, f"{shard}:{name}"]

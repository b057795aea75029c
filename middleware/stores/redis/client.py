"""Runs Lua functions on a Redis server or cluster, whichever the URL turns out to name."""

import asyncio
import hashlib
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import ConnectionPool, RedisCluster
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError, NoScriptError, ReadOnlyError, RedisClusterException, RedisError

from ..base import Head, Key
from ..pool import Pool

ERRORS = (OSError, RedisError, RedisClusterException)

Arg = bytes | str | int
_OPTIONS: dict[str, Any] = {"protocol": 2, "socket_timeout": None}  # Callers keep the deadlines.


class Client:
    def __init__(self, url: str, script: bytes) -> None:
        self._url, self._source = url, script
        self._digest = hashlib.sha1(script, usedforsecurity=False).hexdigest()
        self._make = ConnectionPool.from_url(url, **_OPTIONS).make_connection
        self._make()  # type: ignore[no-untyped-call]  # Refuses unknown options.
        int(urlsplit(url).path[1:] or 0)  # The driver would take a bad database number for 0.
        # Bare connections: the driver's client and pool cost several times as much for each command.
        self._pool = Pool(self._connect, _abort, (OSError, ConnectionError, ReadOnlyError))
        self._cluster: RedisCluster | None = None
        self._slots = asyncio.Semaphore(64)  # The cluster client fails, not waits, past 100 connections.
        self._known = False

    async def call(self, function: str, keys: list[str], *args: Arg) -> Any:
        """Call a function of the script. The keys must share a hash tag."""
        try:
            return await self.command("EVALSHA", self._digest, len(keys), *keys, function, *args)
        except NoScriptError:
            return await self.command("EVAL", self._source, len(keys), *keys, function, *args)

    async def command(self, *args: Arg) -> Any:
        if not self._known:
            clustered = b"cluster" in await self._send("HELLO", 2)
            if clustered and not self._cluster:
                self._cluster = RedisCluster.from_url(self._url, retry=Retry(NoBackoff(), 1), **_OPTIONS)
            self._known = True
        if self._cluster:
            async with self._slots:
                return await self._cluster.execute_command(*args)
        return await self._send(*args)

    async def close(self) -> None:
        await self._pool.clear()
        if self._cluster:
            await self._cluster.aclose()

    async def _send(self, *args: Arg) -> Any:
        async def exchange(connection: AbstractConnection) -> Any:
            await connection.send_packed_command(connection.pack_command(*args), check_health=False)
            return await connection.read_response()

        return await self._pool.run(exchange)

    async def _connect(self) -> AbstractConnection:
        connection: AbstractConnection = self._make()  # type: ignore[no-untyped-call]
        await connection.connect()  # type: ignore[no-untyped-call]
        return connection


async def _abort(connection: AbstractConnection) -> None:
    await connection.disconnect(nowait=True)


def pack(head: Head) -> str:
    """`updated` has a fixed width, so that it sorts as text."""
    return f"{head.generation} {head.length} {head.turns} {head.created} {head.updated:019}"


def unpack(head: bytes) -> Head:
    return Head(*map(int, head.split()))


def name(key: Key) -> str:
    """In hexadecimal, so that no id can hold a separator or a hash tag."""
    return f"{key.tenant.encode().hex()}:{key.id.encode().hex()}"

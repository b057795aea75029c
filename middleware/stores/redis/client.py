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

from ..pool import Pool
from .pipelining import Pipeliner

ERRORS = (OSError, RedisError, RedisClusterException)

Arg = bytes | str | int
_OPTIONS: dict[str, Any] = {"protocol": 2, "socket_timeout": None}  # Callers keep the deadlines.


class Client:
    """A connection to one Redis deployment, with one script."""

    def __init__(self, url: str, script: bytes) -> None:
        self._url = url
        self._source = script
        self._digest = hashlib.sha1(script, usedforsecurity=False).hexdigest()
        self._make = ConnectionPool.from_url(url, **_OPTIONS).make_connection
        self._make()  # type: ignore[no-untyped-call]  # Refuses unknown options.
        int(urlsplit(url).path[1:] or 0)  # The driver would take a bad database number for 0.
        # Bare connections: the driver's client and pool cost several times as much for each command.
        self._pool = Pool(self._connect, _abort, (OSError, ConnectionError, ReadOnlyError))
        self._pipeliner = Pipeliner(self._pool)
        self._cluster: RedisCluster | None = None
        self._slots = asyncio.Semaphore(64)  # The cluster client fails, not waits, past 100 connections.
        self._knows_topology = False

    async def call(self, function: str, keys: list[str], *args: Arg) -> Any:
        """Call a function of the script. The keys must share a hash tag."""
        try:
            return await self.command("EVALSHA", self._digest, len(keys), *keys, function, *args)
        except NoScriptError:
            return await self.command("EVAL", self._source, len(keys), *keys, function, *args)

    async def command(self, *args: Arg) -> Any:
        if not self._knows_topology:
            clustered = b"cluster" in await self._pipeliner.send(("HELLO", 2))
            if clustered and not self._cluster:
                self._cluster = RedisCluster.from_url(self._url, retry=Retry(NoBackoff(), 1), **_OPTIONS)
            self._knows_topology = True
        if self._cluster:
            async with self._slots:
                return await self._cluster.execute_command(*args)
        return await self._pipeliner.send(args)

    @property
    def is_cluster(self) -> bool:
        """Whether the URL names a cluster. It is known after the first command."""
        return self._cluster is not None

    def nodes(self) -> list[AbstractConnection]:
        """A new, unopened connection to each server, replicas included. The caller closes them."""
        addresses: list[dict[str, Any]] = [{}]
        if self._cluster:
            addresses = [{"host": node.host, "port": node.port} for node in self._cluster.get_nodes()]
        settings = ConnectionPool.from_url(self._url, **_OPTIONS)
        return [settings.connection_class(**settings.connection_kwargs | address) for address in addresses]

    async def close(self) -> None:
        await self._pool.clear()
        if self._cluster:
            await self._cluster.aclose()

    async def _connect(self) -> AbstractConnection:
        connection: AbstractConnection = self._make()  # type: ignore[no-untyped-call]
        await connection.connect()  # type: ignore[no-untyped-call]
        return connection


async def exchange(connection: AbstractConnection, *args: Arg) -> Any:
    """Send one command and read its reply."""
    await connection.send_packed_command(connection.pack_command(*args), check_health=False)
    return await connection.read_response()


async def _abort(connection: AbstractConnection) -> None:
    await connection.disconnect(nowait=True)

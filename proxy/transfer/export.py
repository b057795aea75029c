"""Writes conversations out, while the server goes on writing to them."""

import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from middleware.stores import FORMAT, Head, Key, Store
from middleware.support import dumps

from .bulk import PAGE, each, listing, scratch
from .lines import Conversation, Deleted, End, Start

_SHORT = 16  # A conversation of this many records comes whole with its head.
_LAG = 300_000_000  # How far a write's time may trail the latest one's: clocks differ, and commits wait.


async def export(store: Store, keys: Iterable[Key], write: Callable[[list[bytes]], object]) -> None:
    """Each conversation is written as it was at one moment. `write` is given lines without their ends."""

    async def snapshot(key: Key) -> tuple[Key, Head | None, list[bytes]]:
        return key, *await store.tail(key, 0, _SHORT)

    write([dumps(Start(FORMAT))])
    count = 0
    async for key, head, tail in each(snapshot, keys):
        if head is None:
            continue
        count += 1
        write([dumps(Conversation(*key, head.length, head.turns, head.created, head.updated))])
        older = head.length - len(tail)
        for first in range(1, older + 1, PAGE):
            if not (rows := await store.read(key, head.generation, first, min(older, first + PAGE - 1))):
                write([dumps(Deleted())])
                break
            write(rows)
        else:
            write(tail)
    write([dumps(End(count))])


async def export_tenants(store: Store, tenants: list[str], write: Callable[[list[bytes]], object]) -> None:
    async with every_key(store, tenants) as (keys, _):
        await export(store, keys, write)


@asynccontextmanager
async def every_key(store: Store, tenants: list[str]) -> AsyncIterator[tuple[Iterable[Key], int]]:
    """The key of each of these tenants' logs, once and in order, and how many there are."""
    with scratch(
        "CREATE TABLE found (tenant TEXT, id TEXT, PRIMARY KEY (tenant, id)) WITHOUT ROWID"
    ) as found:
        for tenant in tenants:
            async for id in _every_id(store, tenant):
                found.execute("INSERT OR IGNORE INTO found VALUES (?, ?)", (tenant, id))
        [(count,)] = found.execute("SELECT count(*) FROM found")
        yield map(Key._make, found.execute("SELECT * FROM found ORDER BY tenant, id")), count


async def _every_id(store: Store, tenant: str) -> AsyncIterator[str]:
    """Every conversation at least once, though a write moves one to the part that has been listed."""
    if not (front := await store.conversations(tenant, 1)):
        return
    began = min(front[0][1].updated, time.time_ns() // 1000)
    async for id, _ in listing(store, tenant):
        yield id
    # Those that have moved may move again, so they are fetched in a single page.
    limit = PAGE
    while len(front := await store.conversations(tenant, limit)) == limit and front[-1][1].updated > began:
        limit *= 2
    for id, _ in front:
        yield id
    if len(front) == limit:
        async for id, head in listing(store, tenant, front[-1]):
            if head.updated < began - _LAG:
                break
            yield id

"""Store-level figures, each beside its baseline from the same run.

    python -m bench.stores [BACKEND ...]

It starts its own database servers on loopback. CPU is this process's, so it leaves out the server's.
"""

import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import uvloop

from middleware.stores import Head, Key, Store, create_store
from tests.servers import BACKENDS, MissingServer, Redis, Servers

RECORD = json.dumps({"text": random.Random(0).randbytes(310).hex()}).encode()
CONCURRENCY = 32
USERS = 40  # However many conversations there are, so each has 100 times as many in the large store.
VARIANTS = ("rediss", "oracle-mysql-tls", "cached")  # Measured only when they are named.


def head(length: int, user: str = "") -> Head:
    now = time.time_ns() // 1000
    return Head(1, length, length, now, now, user)


class Chat:
    """A conversation whose history the proxy already holds."""

    def __init__(self, store: Store, id: str) -> None:
        self.store, self.key, self.length = store, Key("chats", id), 0

    async def grow(self, count: int) -> None:
        self.length += count
        if not await self.store.append(self.key, head(self.length), [RECORD] * count):
            raise RuntimeError("An append was refused")

    async def turn(self) -> None:
        await self.store.tail(self.key, self.length, 64)
        await self.grow(1)

    async def load(self) -> None:
        """What a process that has not seen the conversation reads first."""
        await self.store.tail(self.key, 0, 64)


async def medians(*calls: Callable[[], Awaitable[object]], rounds: int = 200) -> list[float]:
    """Milliseconds for each call. They take turns, so that noise falls on all alike."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, times in zip(calls, samples, strict=True):
            start = time.perf_counter()
            await call()
            times.append((time.perf_counter() - start) * 1000)
    return [statistics.median(times) for times in samples]


async def cpu_per_turn(store: Store, turns: int = 100) -> float:
    async def talk(chat: Chat) -> None:
        for _ in range(turns):
            await chat.turn()

    chats = [Chat(store, f"busy {n}") for n in range(CONCURRENCY)]
    await asyncio.gather(*[chat.turn() for chat in chats])
    start = time.process_time()
    await asyncio.gather(*map(talk, chats))
    return (time.process_time() - start) * 1000 / turns / CONCURRENCY


async def populate(store: Store, count: int) -> None:
    ids = iter(range(count))

    async def work() -> None:
        for id in ids:
            await store.append(Key("listed", str(id)), head(1, f"user {id % USERS}"), [b"{}"])

    await asyncio.gather(*[work() for _ in range(CONCURRENCY)])


async def add_and_delete(store: Store) -> None:
    key = Key("listed", "brief")
    await store.append(key, head(1, "user 7"), [RECORD])
    await store.delete(key)


async def measure(small: Store, large: Store) -> list[str]:
    cpu = await cpu_per_turn(large)
    young, old = Chat(large, "young"), Chat(large, "old")
    await young.grow(100)
    await old.grow(20_000)
    turns, loads = await medians(young.turn, old.turn), await medians(young.load, old.load)
    await populate(small, 1_000)
    await populate(large, 100_000)
    pages = []
    for store, count in ((small, 1_000), (large, 100_000)):
        middle = Key("listed", str(count // 2))
        found, _ = await store.tail(middle, 1, 0)
        pages.append(partial(store.conversations, "listed", 20, found and (middle.id, found)))
    stores = (small, large)
    owned = [partial(store.conversations, "listed", 20, None, "user 7") for store in stores]
    users = [partial(store.users, "listed", 20) for store in stores]
    deletes = [partial(add_and_delete, store) for store in stores]
    pairs = [turns, loads, *[await medians(*calls) for calls in (pages, owned, users, deletes)]]
    return [f"{cpu:.3f}", *(f"{first:.2f} ({second / first:.2f}x)" for first, second in pairs)]


async def measure_cache(plain: Store, cached: Store) -> list[str]:
    chats = [Chat(plain, "plain"), Chat(cached, "cached")]
    for chat in chats:
        await chat.grow(100)
    pairs = (await medians(*[chat.turn for chat in chats]), await medians(*[chat.load for chat in chats]))
    return [f"{first:.2f} ({second / first:.2f}x)" for first, second in pairs]


async def report(name: str, run: Callable[[Store, Store], Awaitable[list[str]]], *stores: Store) -> None:
    try:
        print("|", " | ".join([name, *await run(*stores)]), "|", flush=True)
    finally:
        for store in stores:
            await store.close()


def heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")


async def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder, Servers() as servers:

        def fresh(name: str) -> str:
            return servers.target(name, Path(tempfile.mkdtemp(dir=folder))).url

        heading(
            "Store",
            f"CPU ms a turn, {CONCURRENCY} at once",
            "Turn 100, ms (turn 20,000)",
            "Load 64 records of 100, ms (of 20,000)",
            "List 20 of 1,000, ms (of 100,000)",
            "20 of one user's, likewise",
            "20 users, likewise",
            "Add and delete one, likewise",
        )
        for name in names:
            with Servers() as other:  # A cluster has only one database.
                small = other.target(name, Path(tempfile.mkdtemp(dir=folder))).url
                await report(name, measure, create_store(small), create_store(fresh(name)))
        heading("Store", "Turn, ms (with the cache)", "Load 64 records, ms (with the cache)")
        for name in names:
            if name in ("sqlite", "postgresql", "mysql"):
                url = fresh(name)
                with Redis("--appendonly", "no") as cache:
                    cached = create_store(url, cache=cache.fresh_url())
                    await report(name, measure_cache, create_store(url), cached)


if __name__ == "__main__":
    try:
        uvloop.run(main(sys.argv[1:] or [name for name in BACKENDS if name not in VARIANTS]))
    except MissingServer as error:
        sys.exit(str(error))

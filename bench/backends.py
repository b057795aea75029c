"""Turns through the proxy on each store, with real database servers."""

import asyncio
import secrets
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack

from msgspec.json import encode

from tests.servers import FORWARDABLE, Forwarder, MissingServer, Servers

from .chat import Chat
from .formats import Json
from .lab import Lab
from .measure import CONNECTIONS, cpu_per_turn, crowd, one_at_a_time, typical
from .report import Figure, Table, against, at_most, mb, times

STORES = {
    "sqlite": "SQLite",
    "memory": "Memory",
    "file": "Files",
    "redis": "Redis",
    "postgresql": "PostgreSQL",
    "mysql": "MariaDB",
    "cached": "PostgreSQL with a Redis cache",
}


def stores(lab: Lab) -> Iterator[tuple[str, Json]]:
    """The `store` settings for an empty one of each kind that this machine has."""
    servers = lab.enter_context(Servers())
    for name in STORES:
        try:
            target = servers.target(name, lab.folder())
        except MissingServer as error:
            print(f"Leaving out {STORES[name]}: {error}", file=sys.stderr)
        else:
            yield name, {"url": target.url, "cache": target.cache}


async def run(lab: Lab) -> AsyncIterator[Table]:
    routes = {"main": (await lab.provider()).upstream()}
    settings = dict(stores(lab))
    servers = {name: await lab.backscroll(routes, store=store) for name, store in settings.items()}

    table = Table("CPU per turn on each store", ["Store", "In the proxy", "On SQLite", "Ratio"])
    cpu = await cpu_per_turn(lab, {name: await crowd(server) for name, server in servers.items()})
    for name in list(servers)[1:]:
        bound = 1.5 if name in ("redis", "postgresql") else None
        table.add(STORES[name], *against(cpu[name], cpu["sqlite"], bound))
    yield table

    long = lab.size(20_000, 2000)
    table = Table(
        "A long conversation against a short one",
        ["Store", f"From turn {long:,}", "From turn 100", "Ratio"],
        "Median time for a whole turn, the database's included, one at a time.",
    )
    for name, server in servers.items():
        chats = {turns: await Chat(server).begin(turns) for turns in (long, 100)}
        late, early = map(typical, (await one_at_a_time(chats, lab.size(15, 3), burst=10)).values())
        table.add(STORES[name], *against(late, early, 1.2))
        server.stop()
    yield table

    table = Table("Round trips in an ordinary turn", ["Store", "To the cache", "To the store"])
    for name, store in settings.items():
        if name in (*FORWARDABLE, "cached"):
            trips = await round_trips(lab, routes, store)
            table.add(STORES[name], trips.get("cache", ""), at_most(trips["url"], 2))
    if table.rows:
        yield table

    yield await encryption(lab, routes)
    yield await size_on_disk(lab, routes)


async def round_trips(lab: Lab, routes: Json, store: Json) -> dict[str, Figure]:
    """Counted on the wire."""
    turns = 50
    with ExitStack() as stack:
        wires = {key: stack.enter_context(Forwarder(url)) for key, url in store.items() if url}
        server = await lab.backscroll(routes, store={key: wire.url for key, wire in wires.items()})
        chat = await Chat(server).begin()
        await chat.turn()  # Statements are prepared at their first use.
        for wire in wires.values():
            wire.requests = 0
        for _ in range(turns):
            await chat.turn()
        trips = {key: Figure(wire.requests / turns) for key, wire in wires.items()}
        server.stop()
    return trips


async def encryption(lab: Lab, routes: Json) -> Table:
    table = Table("CPU per turn with encryption, on SQLite", ["Turn", "Encrypted", "Not", "Ratio"])
    stores = ({"encryption_keys": [secrets.token_hex(32)]}, {})
    # With no room in the cache of histories, every turn reads and decrypts the end of its log.
    for name, settings in {"Ordinary": {}, "History not in memory": {"history_cache": 1}}.items():
        servers = [await lab.backscroll(routes, store=store, server=settings) for store in stores]
        cpu = await cpu_per_turn(lab, {server: await crowd(server) for server in servers}, seconds=10)
        encrypted, plain = cpu.values()
        table.add(name, *against(encrypted, plain, 1.1))
        for server in servers:
            server.stop()
    return table


async def size_on_disk(lab: Lab, routes: Json) -> Table:
    server = await lab.backscroll(routes)
    chats, turns = [Chat(server) for _ in range(CONNECTIONS)], lab.size(200, 50)
    for _ in range(turns):
        await asyncio.gather(*map(Chat.turn, chats))
    server.stop()
    files = sum(path.stat().st_size for path in server.folder.glob("backscroll.db*"))
    messages = sum(len(encode(message)) for chat in chats for message in chat.history)
    table = Table("SQLite's size", ["Written a turn at a time", "File", "Messages' JSON", "Ratio"])
    table.add(f"{turns * len(chats):,} turns", mb(files), mb(messages), at_most(times(files / messages), 1.5))
    return table

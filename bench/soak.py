"""Mixes faults into traffic, then checks the store against what clients were told. Exits 1 on a miss."""

import argparse
import asyncio
import sys
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import aiohttp
import uvloop

from middleware.history import CACHE_BYTES
from tests.servers import SERVERS, MissingServer
from tests.servers import Server as Database

from .ballast import Ballast
from .chat import Chat, read_reply
from .formats import Json
from .lab import WINDOW, Failure, Lab, Provider, Server, configure, watched
from .load import hold, user
from .provider import BREAK, FLOOD, HANG, REFUSE, STALL
from .report import Figure, Table, at_least, at_most, mb, ms

CLIENTS, CONVERSATIONS, MAX_REQUESTS = 32, 100, 100
RELOAD_EVERY, RESTART_EVERY = 3, 15
RECOVERY = 5  # Seconds after the store is back in which a turn may still fail.
CACHES_IN_MB = round(1.4 * CACHE_BYTES / 1e6)  # What docs/configuration.md states for a full cache.
LEAVE, SLOW = "leave", "slow"
MIX = {"plain": 80, LEAVE: 8, REFUSE: 4, BREAK: 4, SLOW: 2, HANG: 0.8, STALL: 0.8, FLOOD: 0.4}
POLICIES = [
    WINDOW,
    {"policy": "token_budget", "max_tokens": 2000, "recall": {"max_tokens": 500}},
    {"policy": "summary", "max_tokens": 2000},
]


@dataclass
class Turn:
    """What a client asked, and what it was told."""

    kind: str
    question: str
    began: float
    ended: float = 0
    status: int = 0
    reply: str | None = None  # Only if it was told that the reply is whole.


class Rest(NamedTuple):
    rss: int
    files: int
    threads: int


class Soak:
    def __init__(
        self, server: Server, provider: Provider, database: Database, store: Json, seed: int
    ) -> None:
        self.server, self.provider, self.database, self.store = server, provider, database, store
        self.random = Random(seed)
        self.ids = [f"soak-{number}" for number in range(CONVERSATIONS)]
        self.told: dict[str, list[Turn]] = defaultdict(list)
        self.outages: list[tuple[float, float]] = []
        self.edits = 0
        self.ballast = Ballast(server, seed)

    async def run(self, seconds: float) -> Rest:
        """Traffic and faults, then the server's size once it has come to rest."""
        deadline = time.monotonic() + seconds
        clients = (self._talk(deadline) for _ in range(CLIENTS))
        await asyncio.gather(
            *clients, self.ballast.run(deadline), self._reload(deadline), self._restart(deadline)
        )
        await asyncio.sleep(9)  # Idle connections close.
        return Rest(self.server.rss(), self.server.process.num_fds(), self.server.process.num_threads())

    async def ask(self, conversation: str, kind: str) -> Turn:
        stream = kind in (SLOW, BREAK, STALL, FLOOD) or self.random.random() < 0.6
        api = self.random.choice(["chat/completions", "responses"])
        chat = Chat(self.server, stream=stream, api=api)
        turn = Turn(kind, f"{kind} {chat.id} {chat.question()['content']}", time.monotonic())
        chat.id, data = conversation, bytearray()
        self.told[conversation].append(turn)
        patience = self.random.uniform(0, 0.12 if stream else 0.01) if kind == LEAVE else 60
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(patience), chat.post(chat.body([user(turn.question)])) as response:
                turn.status = response.status
                async for block in response.content.iter_chunked(200 if kind == SLOW else 1 << 16):
                    data += block
                    if kind in (SLOW, FLOOD):
                        await asyncio.sleep(0.03)
        turn.ended = time.monotonic()
        with suppress(ValueError):  # It left in the middle of a JSON body.
            reply, finished = read_reply(data, stream) if turn.status == 200 else ("", False)
            turn.reply = reply if finished else None
        return turn

    async def _talk(self, deadline: float) -> None:
        while time.monotonic() < deadline:
            [kind] = self.random.choices(list(MIX), list(MIX.values()))
            await self.ask(self.random.choice(self.ids), kind)  # Now and then, two meet in one conversation.
            await asyncio.sleep(0.02)

    async def _reload(self, deadline: float) -> None:
        while time.monotonic() + RELOAD_EVERY < deadline:
            await asyncio.sleep(RELOAD_EVERY)
            self.edits += 1
            broken = self.edits % 4 == 0 and time.monotonic() + RELOAD_EVERY < deadline
            policy = {"policy": "mistyped"} if broken else POLICIES[self.edits % len(POLICIES)]
            configure(self.server.folder, **settings(self.provider, self.store, policy))

    async def _restart(self, deadline: float) -> None:
        while time.monotonic() + RESTART_EVERY < deadline:
            await asyncio.sleep(self.random.uniform(0.5, 0.8) * RESTART_EVERY)
            began = time.monotonic()
            await asyncio.to_thread(self.database.stop)
            await asyncio.sleep(self.random.uniform(0, 3))
            await asyncio.to_thread(self.database.start)
            self.outages.append((began, time.monotonic() + RECOVERY))


def settings(provider: Provider, store: Json, policy: Json) -> Json:
    upstream = provider.upstream(chunks=20)
    routes = {"main": upstream | {"timeout": 2}, Ballast.ROUTE: upstream | {"memory": Ballast.MEMORY}}
    server = {"max_requests": MAX_REQUESTS}
    return {"routes": routes, "store": store, "memory": policy, "server": server}


async def transcript(server: Server, conversation: str) -> list[Json]:
    path = f"/v1/conversations/{conversation}/messages"
    page = await server.get(path, limit=1000)
    messages = page["data"]
    while page["has_more"]:
        page = await server.get(path, limit=1000, after=messages[-1]["id"])
        messages += page["data"]
    return messages


def audit(told: list[Turn], stored: list[Json]) -> dict[str, int]:
    """Every question is different, so each must be in the store at most once."""
    questions, replies = stored[::2], stored[1::2]
    copies = Counter(question["content"] for question in questions)
    kept = {question["content"]: reply for question, reply in zip(questions, replies, strict=False)}
    whole = {question: reply["content"] for question, reply in kept.items() if reply["status"] == "complete"}
    return {
        "Acknowledged turns lost or altered": sum(
            turn.reply is not None and whole.get(turn.question) != turn.reply for turn in told
        ),
        "Turns doubled": copies.total() - len(copies),
        "Messages out of their pairs": sum(message["role"] != "user" for message in questions)
        + len(stored) % 2,
        "Turns from another conversation": len(copies.keys() - {turn.question for turn in told}),
        "Unanswered turns stored": sum(
            turn.kind in (REFUSE, HANG) and turn.question in kept for turn in told
        ),
        "Broken replies stored as complete": sum(
            turn.kind in (BREAK, STALL) and turn.question in whole for turn in told
        ),
    }


async def check(soak: Soak, fresh_rss: int, warm: Rest, end: Rest) -> Table:
    server, table = soak.server, Table("Checks", ["Check", "Figure"])
    # Work that never ended would still hold its conversation's lock, or its place in `max_requests`.
    last = [await soak.ask(conversation, "plain") for conversation in soak.ids]
    table.add("Conversations that answer", at_least(Figure(sum(bool(t.reply) for t in last)), len(last)))
    await server.settle()
    async with AsyncExitStack() as stack:
        free = await hold(stack, server, MAX_REQUESTS)
    table.add("Places free in `max_requests`", at_least(Figure(free), MAX_REQUESTS))
    await asyncio.sleep(1)  # Until it has seen those streams close, the server is still full.

    faults: Counter[str] = Counter()
    for conversation, told in soak.told.items():
        faults.update(audit(told, await transcript(server, conversation)))
    turns = [turn for told in soak.told.values() for turn in told]
    faults["Sound turns that failed with the store up"] = sum(
        not any(down < turn.ended and turn.began < up for down, up in soak.outages)
        for turn in turns
        if turn.kind in ("plain", SLOW, FLOOD) and turn.reply is None
    )
    faults["Status 500"] = sum(turn.status == 500 for turn in turns)
    faults["Exceptions in the log"] = len(
        crashes := [line for line in log_of(server) if '"exception"' in line]
    )
    sys.stderr.writelines(crashes[:3])
    for name, count in faults.items():
        table.add(name, at_most(Figure(count), 0))

    if soak.ballast.requests >= Ballast.ENOUGH:  # Then the caches were full by half way.
        table.add("Memory at rest, against half way", at_most(mb(end.rss), round(mb(warm.rss * 1.2).value)))
    table.add("Memory beyond a fresh server's", at_most(mb(end.rss - fresh_rss), CACHES_IN_MB))
    table.add("Sockets and files at rest", at_most(Figure(end.files), warm.files + 10))
    table.add("Threads at rest", at_most(Figure(end.threads), warm.threads + 4))
    began = time.monotonic()
    server.stop()
    table.add("Time to drain and exit", at_most(ms(time.monotonic() - began), 3000))
    return table


def log_of(server: Server) -> list[str]:
    return server.log.read_text().splitlines(keepends=True)


def traffic(soak: Soak, warm: Rest) -> Table:
    events = Counter(
        name for line in log_of(soak.server) for name in ("reloaded", "rejected") if name in line
    )
    table = Table(
        "Traffic",
        ["Kind", "Requests", "Acknowledged", "Statuses"],
        f"{soak.ballast.requests:,} more requests filled the caches. "
        f"{len(soak.outages)} store restarts; {events['reloaded']} configs applied and {events['rejected']} "
        f"broken ones rejected. At rest half way: {mb(warm.rss)}, {warm.files} sockets and files, "
        f"{warm.threads} threads.",
    )
    for kind in MIX:
        turns = [turn for told in soak.told.values() for turn in told if turn.kind == kind]
        statuses = Counter(turn.status or "none" for turn in turns).most_common()
        summary = ", ".join(f"{status}: {count:,}" for status, count in statuses)
        table.add(kind, Figure(len(turns)), Figure(sum(bool(turn.reply) for turn in turns)), summary)
    return table


async def main(options: argparse.Namespace) -> bool:
    async with Lab(options) as lab:
        database, provider = lab.enter_context(SERVERS[options.store]()), await lab.provider()
        store = {"url": database.fresh_url()}
        server = await lab.backscroll(**settings(provider, store, WINDOW))
        fresh_rss = server.rss()
        soak = Soak(server, provider, database, store, options.seed)
        async with watched(server):
            warm, end = await soak.run(options.seconds / 2), await soak.run(options.seconds / 2)
        print(traffic(soak, warm))
        print(checks := await check(soak, fresh_rss, warm, end))
        return not checks.missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of traffic (default: 600)")
    parser.add_argument("--store", choices=["postgresql", "redis", "mysql"], default="postgresql")
    parser.add_argument("--seed", type=int, default=0)
    try:
        sys.exit(0 if uvloop.run(main(parser.parse_args())) else 1)
    except (Failure, MissingServer) as failure:
        sys.exit(f"soak: {failure}")

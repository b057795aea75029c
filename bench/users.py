"""What end users add to a turn, and how listing, searching and erasing follow the size of a tenant."""

import asyncio
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

from middleware.history import Actor
from middleware.memory import Memory
from middleware.stores import create_store
from middleware.support import all_of

from . import text
from .chat import Chat
from .lab import ROOT, Failure, Lab, Server
from .measure import CONNECTIONS, REPLIES, Crowd, cpu_per_turn
from .report import Table, against, at_most, ms

OWN = 10  # Conversations of each user.
SAMPLES = 9
NOTE = "Prefers short answers, in British English. Has the family plan, since March."

COMMANDS = ["list", "search chat", "export", "delete"]  # Each takes --user. `delete` must be last.
# Imports would be most of a command's time, and would hide any growth.
TIMED_COMMAND = """
import sys, time
import proxy.cli.conversations, proxy.cli.listing, proxy.cli.transfer
began = time.process_time()
proxy.cli.main()
print(time.process_time() - began, file=sys.stderr)
"""


async def run(lab: Lab) -> AsyncIterator[Table]:
    routes = {"main": (await lab.provider()).upstream()}
    yield await turns(lab, routes)
    yield await at_size(lab, routes)


async def turns(lab: Lab, routes: dict[str, Any]) -> Table:
    table = Table("A turn with X-User-Id", ["CPU per turn", "With a user", "Without", "Ratio"])
    server = await lab.backscroll(routes)

    async def crowd(kind: str, stream: bool) -> Crowd:
        users = [f"{kind}-{number}" if kind else "" for number in range(CONNECTIONS)]
        if kind == "noted":
            for user in users:
                await call(server, "PUT", f"users/{user}/note", json={"text": NOTE})
        expects = None if kind == "noted" else 10
        chats = [Chat(server, stream=stream, user=user, expects=expects) for user in users]
        return Crowd(server, await all_of(chat.begin() for chat in chats))

    for reply, stream in REPLIES.items():
        crowds = {kind: await crowd(kind, stream) for kind in ("", "named", "noted")}
        plain, named, noted = (await cpu_per_turn(lab, crowds, seconds=6)).values()
        table.add(reply, *against(named, plain, 1.05))
        table.add(f"{reply}, with a note", *against(noted, plain))
    return table


async def at_size(lab: Lab, routes: dict[str, Any]) -> Table:
    few, many = lab.size((1000, 100_000), (100, 1000))
    table = Table(
        "One user among many",
        ["Time for a call", f"Among {many:,}", f"Among {few:,}", "Ratio"],
        f"Conversations of two turns, {OWN} for each user, in SQLite.",
    )
    servers = [await filled(lab, routes, count) for count in (many, few)]

    async def typical(work: Callable[[Server, str], Awaitable[Any]]) -> list[float]:
        rounds = [[await timed(work(server, f"user-{n}")) for server in servers] for n in range(SAMPLES)]
        return list(map(median, zip(*rounds, strict=True)))

    async def list_own(server: Server, user: str) -> None:
        if len((await server.get("/v1/conversations", user=user))["data"]) != OWN:
            raise Failure(f"{user} does not have {OWN} conversations.")

    table.add("Listing a user", *against(*await typical(list_own), 1.5))
    erasing = await typical(lambda server, user: call(server, "DELETE", f"users/{user}"))
    table.add("Erasing a user", *against(*erasing, 1.5))
    for command in COMMANDS:
        users = [f"user-{SAMPLES + n}" for n in range(lab.size(SAMPLES, 1))]
        rounds = [[await cpu_of(command, user, server.folder) for server in servers] for user in users]
        table.add(f"`{command} --user`, CPU", *against(*map(median, zip(*rounds, strict=True)), 1.5))
    pages = await search_all(servers[0])
    table.add(f"Searching the tenant: slowest of {len(pages)} pages", "", "", at_most(ms(max(pages)), 1000))
    return table


async def filled(lab: Lab, routes: dict[str, Any], count: int) -> Server:
    url = f"sqlite:///{lab.folder()}/users.db"
    memory, random = Memory(create_store(url)), Random(0)

    async def add(number: int) -> None:
        actor = Actor("bench", f"user-{number % (count // OWN)}")
        conversation = await memory.conversation(actor.key(f"chat-{number}"), actor)
        await conversation.add(text.history(2, random))

    await memory.open()
    for first in range(0, count, 100):
        await all_of(map(add, range(first, first + 100)))
    await memory.close()
    return await lab.backscroll(routes, store={"url": url})


async def search_all(server: Server) -> list[float]:
    """The time for each page of a search that finds nothing, and so reads everything."""
    times, place = [], {}
    while True:
        began = time.perf_counter()
        page = await server.get("/v1/conversations", q="zyzzyva", **place)
        times.append(time.perf_counter() - began)
        if not page["has_more"]:
            return times
        place = {"cursor": page["next_cursor"]}


async def cpu_of(command: str, user: str, folder: Path) -> float:
    """Of a `backscroll` command, with the config in this folder."""
    options = ["--user", user, "--config", str(folder / "config.yaml")]
    arguments = [sys.executable, "-c", TIMED_COMMAND, *command.split(), *options]
    done = await asyncio.to_thread(
        partial(subprocess.run, arguments, cwd=ROOT, capture_output=True, text=True)
    )
    if done.returncode:
        raise Failure(done.stderr)
    return float(done.stderr)


async def call(server: Server, method: str, path: str, **request: Any) -> None:
    async with server.session.request(method, f"{server.url}/v1/{path}", raise_for_status=True, **request):
        pass


async def timed(work: Awaitable[Any]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began

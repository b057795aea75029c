"""What the default caches hold, and the memory that a server takes once they are full."""

import asyncio
import re
from collections.abc import AsyncIterator
from random import Random

from .ballast import BALLAST_POLICY, BALLAST_ROUTE, Ballast
from .chat import Chat
from .lab import Failure, Lab, Server
from .measure import CONNECTIONS
from .report import Figure, Table, at_most, mb
from .scale import LONG

FULL_MB = 300  # What docs/configuration.md states for a server with full default caches.

_CASES = {
    "Chat, English": {},
    "Chat, Chinese": {"language": "chinese"},
    "Responses, English": {"api": "responses"},
    "Messages, English": {"api": "messages"},
}
_READS = re.compile(r'store_latency_seconds_count\{operation="read"\} (\S+)')


async def run(lab: Lab) -> AsyncIterator[Table]:
    provider = await lab.provider()
    routes = {
        language: provider.upstream(language=language) | {"memory": {"policy": "window", "turns": LONG}}
        for language in ("english", "chinese")
    }
    routes[BALLAST_ROUTE] = provider.upstream() | {"memory": BALLAST_POLICY}
    server = await lab.backscroll(routes)
    size = lab.size(CONNECTIONS, 2)
    windows = Table(
        f"{size} conversations that take turns, each with a window of about 100,000 tokens",
        ["Conversations", "Reads of history from the store"],
    )
    memory = Table(
        "Resident memory as the default caches fill",
        ["After", "Memory"],
        "One server has all of these in a row, so each load drives the one before out of the caches.",
    )
    memory.add("Start-up", mb(server.rss()))
    for case, settings in _CASES.items():
        model = settings.get("language", "english")
        chats = [await Chat(server, model, expects=LONG, **settings).begin(LONG) for _ in range(size)]
        await asyncio.gather(*map(Chat.turn, chats))
        before = await reads(server)
        for _ in range(lab.size(66, 2)):  # Enough for each to have grown as far as it does before a trim.
            await asyncio.gather(*map(Chat.turn, chats))
        windows.add(case, at_most(Figure(await reads(server) - before), 0))
        memory.add(case, at_most(mb(server.rss()), FULL_MB))
    yield windows

    ballast = Ballast(lambda: server, Random(0))
    while ballast.requests < lab.size(Ballast.ENOUGH, 1):
        stop = asyncio.Event()
        asyncio.get_running_loop().call_later(lab.size(20, 1), stop.set)
        await ballast.run(stop)
    memory.add("Many chats with recall and changing system prompts", at_most(mb(server.rss()), FULL_MB))
    yield memory


async def reads(server: Server) -> int:
    async with server.session.get(f"{server.url}/metrics", raise_for_status=True) as response:
        metrics = await response.text()
    if "store_latency_seconds_count" not in metrics:
        raise Failure("The server does not count its calls to the store.")
    found = _READS.search(metrics)
    return int(float(found[1])) if found else 0

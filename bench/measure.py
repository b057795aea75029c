"""Two ways to measure. Both take their contenders in turn, so that a machine's noise hits all alike."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Protocol, TypeVar

from .chat import Answer, Chat
from .lab import Lab, Server

K = TypeVar("K")

CONNECTIONS = 32
WARM_UP, ROUND = 0.3, 0.12  # Seconds. A machine's speed drifts, so many short rounds beat a few long ones.
BURST = 20
REPLIES = {"JSON": False, "stream": True}


class Workload(Protocol):
    server: Server

    async def run(self, seconds: float) -> int:
        """Returns how many turns it took."""


@dataclass
class Crowd:
    """Clients that each ask again as soon as they are answered."""

    server: Server
    chats: list[Chat]

    async def run(self, seconds: float) -> int:
        deadline = time.perf_counter() + seconds

        async def talk(chat: Chat) -> int:
            turns = 0
            while not turns or time.perf_counter() < deadline:
                await chat.turn()
                turns += 1
            return turns

        return sum(await asyncio.gather(*map(talk, self.chats)))


async def crowd(server: Server, turns: int = 10, size: int = CONNECTIONS, **chat: Any) -> Crowd:
    chats = await asyncio.gather(*(Chat(server, **chat).begin(turns) for _ in range(size)))
    return Crowd(server, list(chats))


async def cpu_per_turn(lab: Lab, workloads: Mapping[K, Workload], seconds: float = 3) -> dict[K, float]:
    """The server's CPU seconds for a turn: the median of as many rounds as fit in `seconds` for each."""

    async def cost(workload: Workload, length: float) -> float:
        server = workload.server
        before = server.cpu()
        turns = await workload.run(length)
        await server.settle()
        return (server.cpu() - before) / turns

    for workload in workloads.values():
        await cost(workload, WARM_UP)
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + lab.size(seconds, seconds / 8) * len(workloads)
    while len(rounds) < lab.size(3, 1) or time.perf_counter() < deadline:
        rounds.append([await cost(workload, ROUND) for workload in workloads.values()])
    return dict(zip(workloads, map(median, zip(*rounds, strict=True)), strict=True))


async def one_at_a_time(
    chats: Mapping[K, Chat],
    rounds: int,
    burst: int = BURST,
    ask: Callable[[Chat], Awaitable[Answer]] = Chat.turn,
) -> dict[K, list[Answer]]:
    """In each round, each chat asks `burst` times in a row, alone. A first round warms up."""
    answers: dict[K, list[Answer]] = {name: [] for name in chats}
    for _ in range(1 + rounds):
        for name, chat in chats.items():
            answers[name] += [await ask(chat) for _ in range(burst)]
            await chat.server.settle()
    return {name: each[burst:] for name, each in answers.items()}


def typical(answers: Sequence[Answer]) -> float:
    return median(answer.seconds for answer in answers)

"""Backscroll beside SMG, a gateway in Rust that also keeps Responses conversations in Redis.

SMG has no window: it sends the provider all of a conversation. So both are set to do that, and each round
grows new conversations by ordinary turns, and measures the few turns around each length.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass
from statistics import median

from tests.loopback import free_port
from tests.servers import Redis

from .chat import ALL, Chat
from .lab import KEY, MODEL, Lab, Provider, Server, cpu_seconds, installed
from .measure import CONNECTIONS, REPLIES
from .report import Table, at_least, ms, times

SMG = "smg==1.13.0"
TARGETS = {(10, "JSON"): 2, (10, "stream"): 1.2, (40, "JSON"): 4, (40, "stream"): 2}
LENGTHS = 10, 40
MODEL_NAME = MODEL.removeprefix("openai/")


@dataclass
class Side:
    """A gateway, and a Redis that nothing else uses."""

    server: Server
    redis: Redis

    async def chats(self, count: int) -> list[Chat]:
        chats = [Chat(self.server, MODEL_NAME, api="responses", expects=ALL) for _ in range(count)]
        return list(await asyncio.gather(*map(Chat.create_conversation, chats)))

    async def talk(self, chats: list[Chat], until: int, stream: bool = False) -> tuple[float, float]:
        """Brings each chat to `until` turns. Returns the gateway's CPU seconds for a turn, and Redis's."""

        async def talk_in(chat: Chat) -> None:
            chat.stream = stream
            for _ in range(turns):
                await chat.turn()

        turns = until - len(chats[0].history) // 2
        gateway, redis = self._cpu()
        await asyncio.gather(*map(talk_in, chats))
        await self.server.settle()
        gateway_after, redis_after = self._cpu()
        count = turns * len(chats)
        return (gateway_after - gateway) / count, (redis_after - redis) / count

    def _cpu(self) -> tuple[float, float]:
        return self.server.cpu(), cpu_seconds(self.redis.process.pid)


async def run(lab: Lab) -> AsyncIterator[Table]:
    provider = await lab.provider()
    sides = await start_backscroll(lab, provider), await start_smg(lab, provider)
    spread = lab.size(2, 0)  # Turns that are measured on each side of a length.
    costs = defaultdict(list)
    for _ in range(lab.size(5, 1)):
        for kind, stream in REPLIES.items():
            crowds = [await side.chats(lab.size(CONNECTIONS, 8)) for side in sides]
            for length in LENGTHS:
                for side, chats in zip(sides, crowds, strict=True):
                    await side.talk(chats, length - spread)
                for side, chats in zip(sides, crowds, strict=True):
                    costs[length, kind, side.server].append(
                        await side.talk(chats, length + spread + 1, stream)
                    )

    table = Table(
        "Against SMG, with conversations in Redis",
        ["CPU per turn", "Backscroll", "Its Redis's share", "SMG", "Its Redis's share", "Times less"],
        f"Responses with `conversation`, at {lab.size(CONNECTIONS, 8)} connections, against {SMG}. "
        "Each figure includes that side's own Redis, whose append-only file is synced once a second. "
        "A checksum in each reply shows that the provider got the whole history. "
        "A stream is 100 chunks, 5 ms apart. "
        "What differs: Backscroll keeps recent turns in memory, counts tokens and logs each request. "
        "SMG reads the history from Redis for each turn, also stores each response as an object that can be "
        "fetched, and logs only warnings.",
    )
    for (length, kind), target in TARGETS.items():
        cells, totals = [], []
        for side in sides:
            rounds = costs[length, kind, side.server]
            totals.append(median(map(sum, rounds)))
            cells += ms(totals[-1]), ms(median(redis for _, redis in rounds))
        ours, theirs = totals
        table.add(f"{length} turns, {kind}", *cells, at_least(times(theirs / ours), target))
    yield table


def start_redis(lab: Lab) -> Redis:
    """With Redis's default for syncing. To sync each write would cost SMG more, since it makes more."""
    redis: Redis = lab.enter_context(Redis("--appendfsync", "everysec"))
    return redis


async def start_backscroll(lab: Lab, provider: Provider) -> Side:
    redis = start_redis(lab)
    everything = {"policy": "window", "turns": 2 * max(LENGTHS)}
    routes = {MODEL_NAME: provider.upstream()}
    return Side(await lab.backscroll(routes, memory=everything, store={"url": redis.fresh_url()}), redis)


async def start_smg(lab: Lab, provider: Provider) -> Side:
    redis = start_redis(lab)
    program = (lab.options.smg or installed(SMG, ".venv-smg", "smg")).absolute() / "bin/smg"
    server = await lab.start(
        *("env", "-i", program, "launch", "--backend", "openai", "--api-key", KEY, "--log-level", "warn"),
        *("--worker-urls", provider.base().removesuffix("/v1")),
        *("--history-backend", "redis", "--redis-url", redis.fresh_url()),
        *("--disable-tokenizer-autoload", "--disable-health-check"),
        # Unless it is told, it listens on every address.
        *(
            "--prometheus-host",
            "127.0.0.1",
            "--prometheus-port",
            free_port(),
            "--host",
            "127.0.0.1",
            "--port",
        ),
        health="/readiness",
    )
    return Side(server, redis)

"""Traffic that keeps the caches full and churning: large chats, changing system prompts, read-only calls."""

import asyncio
from collections.abc import Callable
from itertools import cycle
from random import Random

import aiohttp

from . import text
from .chat import Chat
from .lab import Failure, Server

BALLAST_ROUTE = "ballast"
BALLAST_POLICY = {"policy": "token_budget", "max_tokens": 30_000, "recall": {"max_tokens": 500}}
CONVERSATIONS = 500
WORKERS = 4
TURNS = 40
TOKENS_A_REPLY = 700
SYSTEM_TOKENS = 11_000  # About 50 KB.


class Ballast:
    ENOUGH = 6 * CONVERSATIONS  # Requests to fill both replicas' caches.

    def __init__(self, any_server: Callable[[], Server], random: Random) -> None:
        self.requests = 0
        self._any_server, self._random = any_server, random
        self._chats = [Chat(any_server(), BALLAST_ROUTE, expects=None) for _ in range(CONVERSATIONS)]
        self._replies = [text.prose("english", TOKENS_A_REPLY, self._random) for _ in range(300)]
        self._system = text.prose("english", SYSTEM_TOKENS, self._random)

    async def run(self, stop: asyncio.Event) -> None:
        await asyncio.gather(*(self._work(self._chats[start::WORKERS], stop) for start in range(WORKERS)))

    async def _work(self, chats: list[Chat], stop: asyncio.Event) -> None:
        for chat in cycle(chats):
            if stop.is_set():
                return
            chat.server = self._any_server()
            try:
                await self._visit(chat)
                self.requests += 1
            except (Failure, aiohttp.ClientError):  # The store is restarted now and then.
                await asyncio.sleep(0.5)

    async def _visit(self, chat: Chat) -> None:
        question = chat.question()
        if not chat.history:
            replies = self._random.sample(self._replies, TURNS)
            history = [
                message for reply in replies for message in text.turn(chat.question()["content"], reply)
            ]
            await chat.send(chat.body([*history, question]))
            chat.history = history
        elif self._random.random() < 0.5:
            system = {"role": "system", "content": f"{question['content']} {self._system}"}
            await chat.send(chat.body([system, question]))
        else:
            await chat.aside([*chat.history, question] if self._random.random() < 0.5 else [question])

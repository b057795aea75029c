"""Traffic that keeps the caches full and churning: large chats, changing system prompts, read-only calls."""

import asyncio
import time
from contextlib import suppress
from random import Random

import aiohttp

from . import text
from .chat import Chat
from .lab import Failure, Server

CONVERSATIONS = 500
TURNS = 40
TOKENS_A_REPLY = 700
SYSTEM_TOKENS = 11_000  # About 50 KB.


class Ballast:
    ROUTE = "ballast"
    MEMORY = {"policy": "token_budget", "max_tokens": 30_000, "recall": {"max_tokens": 500}}  # noqa: RUF012
    ENOUGH = 6 * CONVERSATIONS  # Requests.

    def __init__(self, server: Server, seed: int) -> None:
        self.requests = 0
        self._random = Random(seed)
        self._chats = [Chat(server, self.ROUTE, expects=None) for _ in range(CONVERSATIONS)]
        self._replies = [text.prose("english", TOKENS_A_REPLY, self._random) for _ in range(300)]
        self._system = text.prose("english", SYSTEM_TOKENS, self._random)

    async def run(self, deadline: float) -> None:
        while time.monotonic() < deadline:
            with suppress(Failure, aiohttp.ClientError):  # The store is restarted now and then.
                await self._visit(self._chats[self.requests % CONVERSATIONS])
                self.requests += 1
            await asyncio.sleep(0.01)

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

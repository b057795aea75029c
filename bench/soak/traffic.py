"""Clients of the three APIs, some with users and tokens, who keep a record of what they were told."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from random import Random

import aiohttp

from .. import text
from ..chat import Chat, read_reply
from ..load import user
from ..provider import BREAK, FLOOD, HANG, REFUSE, STALL
from .cluster import ROUTES, Cluster
from .marks import Mark

APIS = "chat/completions", "responses", "messages"
PLAIN, LEAVE, SLOW = "plain", "leave", "slow"
MIX = {PLAIN: 80, LEAVE: 8, REFUSE: 4, BREAK: 4, SLOW: 2, HANG: 0.8, STALL: 0.8, FLOOD: 0.4}
USERS = [f"user-{number}" for number in range(15)]
# Each conversation's user. Two in five have none.
OWNERS = {f"soak-{number}": USERS[number % len(USERS)] if number < 60 else None for number in range(100)}

_CLIENTS = 32


@dataclass
class Turn:
    """What a client asked, and what it was told."""

    kind: str
    mark: Mark
    question: str
    began: float
    ended: float = 0
    status: int = 0
    reply: str | None = None  # Only if it was told that the reply is whole.
    ending: str = ""  # How it ended, if it has no reply.
    may_be_gone: bool = False  # It has been erased, or was under way when its user was.
    met_erasure: bool = False  # It was under way then.


class Traffic:
    def __init__(self, cluster: Cluster, random: Random) -> None:
        self.told: dict[str, list[Turn]] = defaultdict(list)  # By conversation.
        self.marks_made = 0
        self._cluster, self._random = cluster, random
        self._tokens: dict[str, str] = {}

    async def sign_in(self) -> None:
        for name in USERS:
            replica = self._cluster.any_replica()
            url, terms = f"{replica.url}/v1/users/{name}/tokens", {"expires_in": 86_400}
            async with replica.session.post(url, json=terms, raise_for_status=True) as response:
                self._tokens[name] = (await response.json())["token"]

    async def run(self, stop: asyncio.Event) -> None:
        await asyncio.gather(*(self._talk(stop) for _ in range(_CLIENTS)))

    def turns(self) -> list[Turn]:
        return [turn for told in self.told.values() for turn in told]

    def new_mark(self, owner: str, place: str) -> Mark:
        self.marks_made += 1
        return Mark(self.marks_made, owner, place)

    def headers_of(self, name: str | None) -> dict[str, str]:
        """A user comes with their token, or is named beside the tenant's key."""
        if name is None:
            return {}
        return self._random.choice([{"x-user-id": name}, {"authorization": f"Bearer {self._tokens[name]}"}])

    async def ask(self, conversation: str, kind: str) -> Turn:
        random, replica, owner = self._random, self._cluster.any_replica(), OWNERS[conversation]
        stream = kind in (SLOW, BREAK, STALL, FLOOD) or random.random() < 0.6
        chat = Chat(replica, random.choice(ROUTES), stream, random.choice(APIS))
        mark = self.new_mark(owner or conversation, conversation)
        question = f"{kind} {mark} {text.prose('english', text.QUESTION_TOKENS, random)}"
        turn, data = Turn(kind, mark, question, time.monotonic()), bytearray()
        self.told[conversation].append(turn)

        url, body = f"{replica.url}/v1/{chat.api}", chat.body([user(question)])
        headers = {"x-conversation-id": conversation} | self.headers_of(owner)
        patience = random.uniform(0, 0.12 if stream else 0.01) if kind == LEAVE else 60
        try:
            async with (
                asyncio.timeout(patience),
                replica.session.post(url, data=body, headers=headers) as got,
            ):
                turn.status = got.status
                async for block in got.content.iter_chunked(200 if kind == SLOW else 1 << 16):
                    data += block
                    if kind in (SLOW, FLOOD):
                        await asyncio.sleep(0.03)
        except (TimeoutError, aiohttp.ClientError) as error:
            turn.ending = repr(error)
        turn.ended = time.monotonic()
        with suppress(ValueError):  # It left in the middle of a JSON body.
            reply, finished = read_reply(data, stream) if turn.status == 200 else ("", False)
            turn.reply = reply if finished else None
        if turn.reply is None:
            turn.ending = turn.ending or data[-200:].decode(errors="replace")
        return turn

    async def _talk(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            [kind] = self._random.choices(list(MIX), list(MIX.values()))
            await self.ask(self._random.choice(list(OWNERS)), kind)  # Now and then, two meet in one.
            await asyncio.sleep(0.02)

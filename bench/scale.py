"""How the cost of a turn follows the size of its prompt and request, and what the extras add."""

import json
import time
from collections.abc import AsyncIterator
from itertools import pairwise, takewhile
from operator import eq
from random import Random
from statistics import mean, median

import msgspec

from . import text
from .chat import ALL, Answer, Chat
from .lab import Lab, Provider, Server
from .measure import CONNECTIONS, REPLIES, cpu_per_turn, crowd, one_at_a_time, typical
from .report import Table, against, at_least, at_most, ms, percent, times

LONG = 750  # Turns in about 100,000 tokens.
CROWDS = 8, CONNECTIONS
CODECS = {"msgspec": (msgspec.json.decode, msgspec.json.encode), "json": (json.loads, json.dumps)}


async def run(lab: Lab) -> AsyncIterator[Table]:
    provider = await lab.provider()
    upstream = provider.upstream()
    server = await lab.backscroll(
        {
            "main": upstream,
            "long": upstream | {"memory": {"policy": "window", "turns": LONG}},
            "budget": upstream | {"memory": {"policy": "token_budget", "max_tokens": 8000}},
            "sliding": upstream | {"memory": {"policy": "window", "turns": 50}},
        }
    )
    yield await large_prompts(lab, server)
    yield await reconciling(lab, server)
    yield await extras(lab, provider)
    yield await prefix(lab, server, provider)


async def large_prompts(lab: Lab, server: Server) -> Table:
    table = Table(
        "Large prompts, against parsing and re-encoding their JSON",
        ["CPU per turn", "Backscroll", "Codec", "Its cost", "Ratio"],
    )

    def add(case: str, cpu: float, body: bytes) -> None:
        for codec in CODECS:
            cost = recode(body, codec)
            table.add(case, ms(cpu), codec, ms(cost), at_most(times(cpu / cost), 3))

    for size in lab.size(CROWDS, CROWDS[:1]):
        long = await crowd(server, LONG, size, model="long", expects=LONG)
        cpu, chat = await cpu_per_turn(lab, {"long": long}), long.chats[0]
        tokens = int((await chat.turn()).headers["x-memory-tokens"])
        add(f"History of {tokens:,} tokens, {size} clients", cpu["long"], chat.body(chat.last(LONG)))

        plain, resending = await crowd(server, size=size), await crowd(server, 1000, size, resends=ALL)
        body = chat.body(resending.chats[0].history)
        cpu = await cpu_per_turn(lab, {"plain": plain, "resend": resending}, seconds=1.5)
        add(f"Resending 1,000 turns, over a plain turn, {size} clients", cpu["resend"] - cpu["plain"], body)
    return table


def recode(body: bytes, codec: str) -> float:
    decode, encode = CODECS[codec]
    costs = []
    for _ in range(51):
        before = time.thread_time()
        encode(decode(body))
        costs.append(time.thread_time() - before)
    return median(costs)


async def reconciling(lab: Lab, server: Server) -> Table:
    small, large = lab.size((2000, 8000), (500, 2000))
    table = Table(
        "Reconciling at its worst",
        ["Stored and resent", f"{small:,} turns", f"{large:,} turns", "Ratio"],
        "Time for a request. With four times the turns, linear work gives 4× and quadratic work 16×.",
    )
    random = Random(0)
    cases = {
        "Identical turns": lambda turns: text.turn("yes", "OK") * turns,
        "One question, other replies": lambda turns: [
            message for _ in range(turns) for message in text.turn("yes", text.prose("english", 20, random))
        ],
        "Nothing in common": lambda turns: text.history(turns, random),
    }

    async def resend(chat: Chat) -> Answer:
        return await chat.aside([*chat.history, chat.question()])

    for case, history in cases.items():
        chats = {turns: await Chat(server).begin(history(turns)) for turns in (small, large)}
        for turns, chat in chats.items():
            chat.history = history(turns)
        few, many = map(typical, (await one_at_a_time(chats, lab.size(3, 1), 1, resend)).values())
        table.add(case, ms(few), ms(many), at_most(times(many / few), 8))
    return table


async def extras(lab: Lab, provider: Provider) -> Table:
    table = Table("Responses, metrics and logs", ["CPU per turn", "This", "Against", "Ratio"])
    routes = {"main": provider.upstream()}
    # One server for each, so that all three have the same past.
    server, other = await lab.backscroll(routes), await lab.backscroll(routes)
    quiet = await lab.backscroll(routes, server={"metrics": False, "log_requests": False})
    for kind, stream in REPLIES.items():
        crowds = {
            "responses": await crowd(other, stream=stream, api="responses"),
            "chat": await crowd(server, stream=stream),
            "quiet": await crowd(quiet, stream=stream),
        }
        responses, chat, bare = (await cpu_per_turn(lab, crowds, seconds=5)).values()
        table.add(f"Responses against chat, {kind}", *against(responses, chat, 1.3))
        table.add(f"Metrics and logs on against off, {kind}", *against(chat, bare, 1.1))
    return table


async def prefix(lab: Lab, server: Server, provider: Provider) -> Table:
    table = Table(
        "Share of a prompt that repeats the start of the one before",
        ["Policy", "Mean share"],
        "This is the part that a provider can serve from its cache. The history is full from the start.",
    )
    shares = {}
    for model in "sliding", "budget":
        chat, prompts = await Chat(server, model, expects=None).begin(100), []
        for _ in range(lab.size(400, 100)):
            await chat.turn()
            prompts.append("\n".join(message["content"] for message in await provider.get("/last")))
        shares[model] = mean(shared_start(*pair) / len(pair[1]) for pair in pairwise(prompts))
    table.add("`window`, 50 turns", percent(shares["sliding"]))
    table.add("`token_budget`, 8,000 tokens", at_least(percent(shares["budget"]), 85))
    return table


def shared_start(one: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, one, other)))

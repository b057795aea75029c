"""One thing at a time, varied from a base case, to show anything that is out of line with its work."""

from collections.abc import AsyncIterator
from typing import Any

from .backends import STORES, stores
from .chat import ALL
from .formats import Json
from .lab import Lab, Server
from .measure import cpu_per_turn, crowd
from .report import Figure, Table, against

POLICIES = {
    "none": {"policy": "none"},
    "token_budget": {"policy": "token_budget", "max_tokens": 2000},
    "summary": {"policy": "summary", "max_tokens": 2000},
    "recall": {"policy": "window", "turns": 10, "recall": {"max_tokens": 1500}},
}
CASES: dict[str, Json] = {
    "The base case again": {},
    "Policy `none`": {"model": "none", "expects": 0},
    "Policy `token_budget`, 2,000": {"model": "token_budget", "expects": None},
    "Policy `summary`, 2,000": {"model": "summary", "expects": None},
    "With `recall`, 1,500, from turn 100": {"model": "recall", "expects": None, "turns": 100},
    "Streamed": {"stream": True},
    "Responses": {"api": "responses"},
    "Responses, streamed": {"api": "responses", "stream": True},
    "Resending the last 10 turns": {"resends": 10},
    "Resending all, from turn 10": {"resends": ALL},
    "Resending all, from turn 200": {"resends": ALL, "turns": 200},
    "Resending all to Responses, from turn 10": {"resends": ALL, "api": "responses"},
    "From turn 1,000": {"turns": 1000},
    "Chinese": {"model": "chinese", "language": "chinese"},
    "Code": {"model": "code", "language": "code"},
}


async def run(lab: Lab) -> AsyncIterator[Table]:
    provider = await lab.provider()
    routes = {"main": provider.upstream()}
    routes |= {name: provider.upstream() | {"memory": policy} for name, policy in POLICIES.items()}
    routes |= {language: provider.upstream(language=language) for language in ("chinese", "code")}
    server = await lab.backscroll(routes)
    base = await crowd(server)
    table = Table(
        "The grid",
        ["Differs from the base case in", "History sent", "CPU per turn", "Base case", "Ratio"],
        "The base case: a `window` of 10 turns, SQLite, chat, JSON replies, only new messages, English, "
        "from turn 10. It is measured afresh beside each case.",
    )

    async def add(case: str, server: Server, **chat: Any) -> None:
        clients = await crowd(server, **chat)
        cpu = await cpu_per_turn(lab, {"case": clients, "base": base}, seconds=0.8)
        tokens = int((await clients.chats[0].turn()).headers["x-memory-tokens"])
        table.add(case, Figure(tokens, "tokens"), *against(cpu["case"], cpu["base"]))

    for case, chat in CASES.items():
        await add(case, server, **chat)
    for name, store in stores(lab):
        if name != "sqlite":
            await add(f"Store: {STORES[name]}", other := await lab.backscroll(routes, store=store))
            other.stop()
    yield table

"""Backscroll beside the LiteLLM proxy, which has no memory and so is sent the ten turns by its clients."""

import json
import sys
from collections.abc import AsyncIterator
from statistics import median, quantiles
from typing import Any

import yaml

from . import chart
from .chat import Chat, check_prompt
from .formats import Json
from .lab import KEY, Lab, Provider, Server, installed
from .measure import BURST, CONNECTIONS, REPLIES, Crowd, Workload, cpu_per_turn, crowd, one_at_a_time
from .report import Figure, Table, against, at_least, at_most, mb, ms, times

PEER = "litellm[proxy]==1.108.22"
CLAUDE = "anthropic/claude-sonnet-4-5"
STATELESS: dict[str, Any] = {"stateless": True, "resends": 10}
BRIEF = 4  # Chunks in the streams that time the first token, so that there is time for many.


async def run(lab: Lab) -> AsyncIterator[Table]:
    provider = await lab.provider()
    relayed = {"main": provider.upstream(), "brief": provider.upstream(chunks=BRIEF)}
    translated = {"main": provider.upstream(), "claude": provider.upstream(CLAUDE)}
    peer = await start_peer(lab, relayed | translated)
    startups = []
    for _ in range(lab.size(4, 0)):
        startups.append((server := await lab.backscroll(relayed)).startup)
        server.stop()
    relay = await lab.backscroll(relayed)
    floor = await lab.start(sys.executable, "-m", "bench.floor", provider.base())
    floors = Table(
        "A relay that does nothing else",
        ["CPU per turn", "uvicorn and aiohttp", "LiteLLM proxy", "Times less"],
    )

    table = Table(
        "The relay, with memory, against the LiteLLM proxy, without",
        ["Measure", "Backscroll", "LiteLLM proxy", "Times less"],
        f"CPU is the server's own, at {CONNECTIONS} connections. A stream is 100 chunks, 5 ms apart. "
        f"Added time is for one request at a time, in bursts of {BURST}, less the median time "
        "straight to the provider.",
    )
    for kind, stream in REPLIES.items():
        crowds = {
            "relay": await crowd(relay, stream=stream),
            "peer": await crowd(peer, stream=stream, **STATELESS),
            "floor": await crowd(floor, stream=stream, **STATELESS),
        }
        cpu = await cpu_per_turn(lab, crowds, seconds=8)
        compare(table, f"CPU per turn, {kind}", cpu["relay"], cpu["peer"], 20)
        floors.add(kind, ms(cpu["floor"]), ms(cpu["peer"]), times(cpu["peer"] / cpu["floor"]))
    await added_time(lab, table, provider, relay, peer)
    if lab.options.chart:
        lab.options.chart.write_text(chart.draw(table), encoding="utf-8")
    yield table
    yield floors

    table = Table("Footprint", ["Measure", "LiteLLM proxy", "Backscroll"], "A server that only relays.")
    table.add("Resident memory after the above", mb(peer.rss()), at_most(mb(relay.rss()), 200))
    startup = median([*startups, relay.startup])
    table.add("Start-up, until healthy", Figure(peer.startup, "s"), at_most(Figure(startup, "s"), 1.5))
    yield table

    for table in await through_litellm(lab, translated, peer):
        yield table


def compare(table: Table, measure: str, ours: float, theirs: float, target: float) -> None:
    table.add(measure, ms(ours), ms(theirs), at_least(times(theirs / ours), target))


async def added_time(lab: Lab, table: Table, provider: Provider, relay: Server, peer: Server) -> None:
    base = provider.base(chunks=BRIEF)
    for measure, stream, rounds in ("Added latency", False, 50), ("Added time to first token", True, 15):
        chats = {
            "direct": await Chat(provider, "brief", stream, base=base, **STATELESS).begin(),
            "relay": await Chat(relay, "brief", stream).begin(),
            "peer": await Chat(peer, "brief", stream, **STATELESS).begin(),
        }
        direct, *proxied = (
            [answer.first_token if stream else answer.seconds for answer in answers]
            for answers in (await one_at_a_time(chats, lab.size(rounds, 3))).values()
        )
        for rank in 50, 99:
            added = (
                quantiles(each, n=100, method="inclusive")[rank - 1] - median(direct) for each in proxied
            )
            compare(table, f"{measure}, p{rank}", *added, target=10)
        if not stream:  # The first of each burst finds the caches cold, as on a quiet server.
            ours, theirs = (median(each[::BURST]) - median(direct[::BURST]) for each in proxied)
            table.add(f"{measure} after idling, p50", ms(ours), ms(theirs), times(theirs / ours))


async def through_litellm(lab: Lab, models: Json, peer: Server) -> list[Table]:
    ours = await lab.backscroll({name: route | {"via": "litellm"} for name, route in models.items()})
    bare = sys.executable, "-m", "bench.bare", json.dumps(models)
    endpoint, loop = await lab.start(*bare), await lab.start(*bare)
    tables = [
        Table(f"Through litellm, against {title}", ["CPU per turn", "Backscroll", column, ratio])
        for title, column, ratio in (
            ("the LiteLLM proxy", "LiteLLM proxy", "Times less"),
            ("a bare `litellm.acompletion` in a loop", "Loop", "Ratio"),
            ("a minimal Starlette endpoint around it", "Endpoint", "Ratio"),
        )
    ]
    for model, upstream in ("claude", "Anthropic"), ("main", "OpenAI"):
        for kind, stream in REPLIES.items():
            chat: Json = {"model": model, "stream": stream}
            workloads: dict[str, Workload] = {
                "ours": await crowd(ours, **chat),
                "peer": await crowd(peer, **chat, **STATELESS),
                "loop": Loop(loop, (await crowd(loop, **chat, **STATELESS)).chats),
                "endpoint": await crowd(endpoint, **chat, **STATELESS),
            }
            cpu, case = await cpu_per_turn(lab, workloads), f"{upstream} format, {kind}"
            compare(tables[0], case, cpu["ours"], cpu["peer"], 2)
            for table, name in zip(tables[1:], ("loop", "endpoint"), strict=True):
                table.add(case, *against(cpu["ours"], cpu[name], 1.15))
    tables[0].add("Resident memory", mb(ours.rss()), mb(peer.rss()), times(peer.rss() / ours.rss()))
    return tables


class Loop(Crowd):
    """The same requests, made from inside the process that is measured."""

    async def run(self, seconds: float) -> int:
        prompts = [[*chat.history, chat.question()] for chat in self.chats]
        bodies = b"[%b]" % b",".join(map(Chat.body, self.chats, prompts))
        url = f"{self.server.url}/loop?seconds={seconds}"
        async with self.server.session.post(url, data=bodies, raise_for_status=True) as response:
            results = await response.json()
        for prompt, replies in zip(prompts, results, strict=True):
            for reply in replies:
                check_prompt(reply, prompt)
        return sum(map(len, results))


async def start_peer(lab: Lab, models: Json) -> Server:
    """One worker, a master key, and no database or callbacks: its lightest set-up that has a key."""
    config = {
        "model_list": [{"model_name": name, "litellm_params": params} for name, params in models.items()],
        "general_settings": {"master_key": KEY},
    }
    (folder := lab.folder()).joinpath("config.yaml").write_text(yaml.safe_dump(config))
    program = (lab.options.peer or installed(PEER, ".venv-peer", "litellm")).absolute() / "bin/litellm"
    flags = "--config", "config.yaml", "--host", "127.0.0.1", "--num_workers", 1, "--port"
    return await lab.start(program, *flags, folder=folder, health="/health/liveliness")

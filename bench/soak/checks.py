"""What must hold once the traffic has ended."""

import asyncio
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from middleware.history import CACHE_BYTES

from ..ballast import Ballast
from ..formats import Json
from ..lab import Server
from ..load import hold
from ..provider import BREAK, FLOOD, HANG, REFUSE, STALL
from ..report import Figure, Table, at_least, at_most, mb, ms
from .cluster import MAX_REQUESTS, Cluster
from .desk import Desk
from .marks import marks_in
from .traffic import MIX, OWNERS, PLAIN, SLOW, Traffic, Turn
from .witness import Seen

CACHES_IN_MB = round(1.4 * CACHE_BYTES / 1e6)  # What docs/configuration.md states for a full cache.


class Size(NamedTuple):
    """The most that any replica has."""

    rss: int
    files: int
    threads: int


def size_of(cluster: Cluster) -> Size:
    sizes = [(each.rss(), each.process.num_fds(), each.process.num_threads()) for each in cluster.replicas]
    return Size(*map(max, *sizes))


async def what_happened(cluster: Cluster, traffic: Traffic, desk: Desk, ballast: Ballast) -> Table:
    seen = await _seen_by_provider(cluster)
    events = Counter(name for line in cluster.log() for name in ("reloaded", "rejected") if name in line)
    calls = ", ".join(f"{count:,} {what}" for what, count in sorted(desk.done.items()))
    table = Table(
        "Traffic",
        ["Kind", "Requests", "Acknowledged", "Statuses"],
        f"{ballast.requests:,} more requests filled the caches. {len(cluster.outages)} store restarts; "
        f"{events['reloaded']} configs applied and {events['rejected']} broken ones rejected; {calls}. "
        f"{seen.with_note:,} prompts had a note, {seen.with_other_conversation:,} recalled from another "
        f"conversation, and {seen.summaries:,} asked for a summary. {cluster.rotation}",
    )
    for kind in MIX:
        turns = [turn for turn in traffic.turns() if turn.kind == kind]
        statuses = Counter(turn.status or "none" for turn in turns).most_common()
        summary = ", ".join(f"{status}: {count:,}" for status, count in statuses)
        table.add(kind, Figure(len(turns)), Figure(sum(bool(turn.reply) for turn in turns)), summary)
    return table


async def data(cluster: Cluster, traffic: Traffic, desk: Desk) -> Table:
    table = Table("Turns, users and erasure", ["Check", "Figure"])
    # Work that never ended would still hold its conversation's gate.
    last = [await traffic.ask(conversation, PLAIN) for conversation in OWNERS]
    table.add(
        "Conversations that answer", at_least(Figure(sum(bool(turn.reply) for turn in last)), len(last))
    )

    faults: Counter[str] = Counter()
    for conversation, told in traffic.told.items():
        faults.update(_audit(told, await _transcript(cluster.any_replica(), conversation)))
    failed = [turn for turn in traffic.turns() if turn.kind in (PLAIN, SLOW, FLOOD) and not turn.reply]
    failed = [turn for turn in failed if not (turn.status == 409 and turn.met_erasure)]
    unexplained = [turn for turn in failed if not cluster.had_outage(turn.began, turn.ended)]
    faults["Sound turns that failed with the store up"] = len(unexplained)
    for turn in unexplained[:10]:
        print(f"{turn.status} after {turn.ended - turn.began:.1f} s: {turn.ending!r}", file=sys.stderr)
    faults.update(await _privacy(cluster, desk))
    faults["Status 500"] = sum(turn.status == 500 for turn in traffic.turns())
    crashes = [line for line in cluster.log() if '"exception"' in line]
    faults["Exceptions in the log"] = len(crashes)
    sys.stderr.writelines(crashes[:3])
    for name, count in faults.items():
        table.add(name, at_most(Figure(count), 0))
    return table


async def processes(cluster: Cluster, fresh: Size, warm: Size, end: Size, were_caches_full: bool) -> Table:
    table = Table("The replicas, at rest", ["Check", "The worse of the two"])
    free = min([await _free_places(replica) for replica in cluster.replicas])
    table.add("Places free in `max_requests`", at_least(Figure(free), MAX_REQUESTS))
    if were_caches_full:
        table.add("Memory, against the part before", at_most(mb(end.rss), round(mb(warm.rss * 1.2).value)))
    table.add("Memory beyond a fresh server's", at_most(mb(end.rss - fresh.rss), CACHES_IN_MB))
    table.add("Sockets and files", at_most(Figure(end.files), warm.files + 10))
    table.add("Threads", at_most(Figure(end.threads), warm.threads + 4))
    table.add("Time to drain and exit", at_most(ms(max(map(_time_to_stop, cluster.replicas))), 3000))
    return table


def _audit(told: list[Turn], stored: list[Json]) -> dict[str, int]:
    """Every question is different, so each must be in the store at most once."""
    questions, replies = stored[::2], stored[1::2]
    copies = Counter(question["content"] for question in questions if question["status"] != "erased")
    kept = {question["content"]: reply for question, reply in zip(questions, replies, strict=False)}
    whole = {question: reply["content"] for question, reply in kept.items() if reply["status"] == "complete"}
    acknowledged = [turn for turn in told if turn.reply is not None and not turn.may_be_gone]
    return {
        "Acknowledged turns lost or altered": sum(whole.get(t.question) != t.reply for t in acknowledged),
        "Turns doubled": copies.total() - len(copies),
        "Messages out of their pairs": sum(each["role"] != "user" for each in questions) + len(stored) % 2,
        "Turns from another conversation": len(copies.keys() - {turn.question for turn in told}),
        "Unanswered turns stored": sum(t.kind in (REFUSE, HANG) and t.question in kept for t in told),
        "Broken replies stored as complete": sum(
            t.kind in (BREAK, STALL) and t.question in whole for t in told
        ),
    }


async def _privacy(cluster: Cluster, desk: Desk) -> dict[str, int]:
    """The export is made with the new key alone, so it also shows that every record has been rewritten."""
    seen = await _seen_by_provider(cluster)
    with (await cluster.command("export")).open("rb") as export:
        exported = {mark.number for line in export for mark in marks_in(line)}
    replica = cluster.any_replica()
    notes = {mark: await replica.get(f"/v1/users/{name}/note") for name, mark in desk.notes.items()}
    return {
        "Prompts with another user's text": seen.mixed,
        "Erased texts in a later prompt": sum(
            seen.latest_asker.get(number, 0) > made_by_then for number, made_by_then in desk.erased.items()
        ),
        "Erased texts in an export": len(exported & desk.erased.keys()),
        "Notes lost": sum(str(mark) not in note["text"] for mark, note in notes.items()),
        "Database files with readable text": sum(map(_has_marks, cluster.database.folder.rglob("*"))),
    }


def _has_marks(path: Path) -> bool:
    with suppress(FileNotFoundError):  # The database is still running.
        return path.is_file() and bool(marks_in(path.read_bytes()))
    return False


async def _seen_by_provider(cluster: Cluster) -> Seen:
    return msgspec.convert(await cluster.provider.get("/seen"), Seen, str_keys=True)


async def _transcript(server: Server, conversation: str) -> list[Json]:
    """The live messages, with a stand-in for each erased one."""
    path = f"/v1/conversations/{conversation}/messages"
    page = await server.get(path, limit=1000, all="true")
    messages = page["data"]
    while page["has_more"]:
        page = await server.get(path, limit=1000, all="true", after=messages[-1]["id"])
        messages += page["data"]
    return [message for message in messages if message["status"] != "superseded"]


async def _free_places(replica: Server) -> int:
    await replica.settle()
    async with AsyncExitStack() as stack:
        free = await hold(stack, replica, MAX_REQUESTS)
    await asyncio.sleep(1)  # Until it has seen those streams close, the server is still full.
    return free


def _time_to_stop(replica: Server) -> float:
    began = time.monotonic()
    replica.stop()
    return time.monotonic() - began

"""Adds a file's conversations to a store.

A file is read and checked whole, then compared with the store, and only then written. Writes only ever
append, and any prefix of a log is a log, so an import that stops half-way is finished by running it again.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Literal

from msgspec.structs import replace

from middleware.history import Log
from middleware.memory import Memory
from middleware.stores import Head, Key

from .bulk import each
from .merge import Conflict, compare_messages, write_messages
from .reader import FileReader, Names
from .source import Source
from .spool import Incoming, Spool, spooling
from .verify import BadFile

Advance = Callable[[int], object]
Progress = Callable[[str, int, str], Advance]  # Begins a stage, given its name, its total and their unit.

_WRITTEN = ("new", "renewed", "extended")
_size_of = attrgetter("size")


class Overtaken(Exception):
    """A conversation changed after it was compared. Part of the file may have been stored."""


@dataclass
class Report:
    """What became of a file."""

    outcomes: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)
    conflicts: list[str] = field(default_factory=list)


@dataclass
class Importer:
    memory: Memory
    ttl: float | None
    expired: Literal["renew", "skip"] | None
    tenants: set[str] = field(default_factory=set)  # Those that have been written to.

    async def add(self, source: Source, names: Names, progress: Progress) -> Report:
        report = Report()
        with spooling() as spool:
            FileReader(source, spool, names, report.left_out).read(progress("reading", source.size, "B"))

            advance = progress("comparing", len(spool), " conversations")
            rows = 0
            async for incoming, outcome in each(partial(self._compare, spool, report), spool, _size_of):
                report.outcomes[outcome] += 1
                if outcome in _WRITTEN:
                    spool.put(incoming)
                    rows += incoming.head.length - incoming.stored
                else:
                    spool.remove(incoming.number)
                advance(1)

            advance = progress("writing", rows, " entries")
            async for _ in each(partial(self._write, spool, advance), spool, _size_of):
                pass
        return report

    async def _compare(self, spool: Spool, report: Report, incoming: Incoming) -> tuple[Incoming, str]:
        key = incoming.key
        if not (found := (await self.memory.store.tail(key, 0, 0))[0]):
            return self._as_new(incoming)
        log = Log(self.memory.store, key, found)
        try:
            if incoming.preface:
                incoming = await compare_messages(log, incoming, incoming.preface, spool)
            else:
                incoming = await _compare_records(log, incoming, spool)
        except Conflict as conflict:
            problem = (
                f"{_place(incoming)}Tenant `{key.tenant}` already has a conversation `{key.id}`, which "
                f"differs in {conflict}. Delete it first, or import under another name."
            )
            if not incoming.is_optional:
                raise BadFile(problem) from None
            report.conflicts.append(problem)
            return incoming, "in conflict"
        head = replace(incoming.head, updated=max(incoming.head.updated, found.updated))
        return replace(incoming, head=head, found=found), "extended" if incoming.has_news else "unchanged"

    def _as_new(self, incoming: Incoming) -> tuple[Incoming, str]:
        head, now = incoming.head, time.time_ns() // 1000
        if not incoming.has_news:
            return incoming, "empty"
        if not self.ttl or head.updated > now - self.ttl * 1e6:
            return incoming, "new"
        if self.expired == "renew":
            return replace(incoming, head=replace(head, updated=now)), "renewed"
        if self.expired == "skip":
            return incoming, "skipped as expired"
        raise BadFile(
            f"{_place(incoming)}`{incoming.key.id}` has been idle for longer than store.ttl, so it "
            "would expire at once. Pass `--expired renew` or `--expired skip`."
        )

    async def _write(self, spool: Spool, advance: Advance, incoming: Incoming) -> None:
        key, wanted, head = incoming.key, incoming.head, incoming.found

        async def append(records: list[bytes], rows: int) -> Head:
            """Every write of an import is made here."""
            nonlocal head
            head = await self.memory.restore(key, head, records, wanted.created, wanted.updated)
            if not head:
                raise Overtaken(f"`{key.id}` changed in the store during the import. Run it again.")
            self.tenants.add(key.tenant)
            advance(rows)
            return head

        if incoming.preface:
            await write_messages(await self._log(key, head), incoming, incoming.preface, spool, append)
            return
        done = incoming.stored
        while done < wanted.length:
            records = spool.page(incoming.number, done)
            done = (await append(records, len(records))).length

    async def _log(self, key: Key, found: Head | None) -> Log:
        """The log that new records follow. If it has changed since it was `found`, their write fails."""
        if not found:
            return Log(self.memory.store, key)
        return (await self.memory.conversation(key)).log


async def _compare_records(log: Log, incoming: Incoming, spool: Spool) -> Incoming:
    shared = min(log.length, incoming.head.length)
    async for entry in log.scan(1, shared):
        if entry.record != spool.record(incoming.number, entry.seq):
            raise Conflict(f"record {entry.seq}")
    return replace(incoming, stored=shared)


def _place(incoming: Incoming) -> str:
    return "" if incoming.preface else f"line {incoming.number}: "

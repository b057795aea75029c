"""Adds a file's conversations and notes to a store.

A file is read and checked whole, then compared with the store, and only then written. Writes only ever
append, and any prefix of a log is a log, so an import that stops half-way is finished by running it again.
The exception is a note, which a later version of itself replaces.
"""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Literal

from msgspec.structs import replace

from middleware.history import Actor, Log, Note
from middleware.memory import Memory
from middleware.stores import Head, Key
from middleware.support import each

from .merge import Conflict, compare, write_messages
from .reader import FileReader, Names
from .source import Source
from .spool import Incoming, Spool, spooling
from .verify import BadFile

Advance = Callable[[int], object]
Progress = Callable[[str, int, str], Advance]  # Begins a stage, given its name, its total and their unit.

_WRITTEN = ("new", "renewed", "extended", "given an owner", "replaced")
_size_of = attrgetter("size")


class Overtaken(Exception):
    """A conversation changed after it was compared. Part of the file may have been stored."""

    def __init__(self, incoming: Incoming) -> None:
        super().__init__(f"{_name(incoming)} changed in the store during the import. Run it again.")


@dataclass
class Report:
    """What became of a file."""

    outcomes: Counter[str] = field(default_factory=Counter)
    note_outcomes: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)
    remarks: list[str] = field(default_factory=list)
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

            advance = progress("comparing", len(spool), " items")
            rows = others = 0
            async for incoming, outcome in each(partial(self._compare, spool, report), spool, _size_of):
                outcomes = report.note_outcomes if incoming.note else report.outcomes
                outcomes[outcome] += 1
                others += not incoming.note and incoming.head.user != names.user
                if outcome in _WRITTEN:
                    spool.put(incoming)
                    rows += incoming.head.length - incoming.stored
                else:
                    spool.remove(incoming.number)
                advance(1)
            if names.user and others:
                report.remarks.append(
                    f"--user does not apply to conversations that have an owner: {others:,}"
                )

            await self._write_all(spool, progress("writing", rows, " entries"))
        return report

    async def _compare(self, spool: Spool, report: Report, incoming: Incoming) -> tuple[Incoming, str]:
        if incoming.note:
            return await self._compare_note(report, incoming, incoming.note)
        key = incoming.key
        if not (found := (await self.memory.store.tail(key, 0, 0))[0]):
            return self._as_new(incoming)
        try:
            incoming = await compare(Log(self.memory.store, key, found), incoming, spool)
        except Conflict as conflict:
            problem = (
                f"{_place(incoming)}Tenant `{key.tenant}` already has a conversation `{key.id}`, "
                f"which {conflict}"
            )
            if not incoming.is_optional:
                raise BadFile(problem) from None
            report.conflicts.append(problem)
            return incoming, "in conflict"
        if incoming.has_erased_text:
            report.remarks.append(
                f"`{key.id}` has text that has since been erased from the store. It stays erased."
            )
        head = replace(incoming.head, updated=max(incoming.head.updated, found.updated))
        incoming = replace(incoming, head=head, found=found)
        if incoming.has_news:
            return incoming, "extended"
        return incoming, "given an owner" if head.user and not found.user else "unchanged"

    async def _compare_note(self, report: Report, incoming: Incoming, note: Note) -> tuple[Incoming, str]:
        tenant, user = incoming.key.tenant, incoming.head.user
        stored, found = await self.memory.notes.read_with_head(tenant, user)
        if not found:
            return self._as_new(incoming)
        if stored.text == note.text:
            return incoming, "unchanged"
        if found.created != incoming.head.created:
            report.conflicts.append(
                f"{_place(incoming)}User `{user}` of tenant `{tenant}` already has another note, "
                "which is kept. To replace it, use `PUT /v1/users/{id}/note`."
            )
            return incoming, "in conflict"
        return incoming, "replaced" if stored.written < note.written else "older than the store's"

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
            f"{_place(incoming)}{_name(incoming)} has been idle for longer than store.ttl, so it "
            "would expire at once. Pass `--expired renew` or `--expired skip`."
        )

    async def _write_all(self, spool: Spool, advance: Advance) -> None:
        """A note adds a record to its user's recent conversations, which the file's records could not follow.

        So it comes after those that are extended, and before the new ones, which need no such record.
        """

        async def write(work: Callable[[Incoming], Awaitable[None]], items: Iterable[Incoming]) -> None:
            async for _ in each(work, items, _size_of):
                pass

        conversation = partial(self._write, spool, advance)
        await write(conversation, (item for item in spool if item.found))
        await write(partial(self._write_note, advance), (item for item in spool if item.note))
        await write(conversation, (item for item in spool if not item.found and not item.note))

    async def _write_note(self, advance: Advance, incoming: Incoming) -> None:
        assert incoming.note
        tenant, head = incoming.key.tenant, incoming.head
        if not await self.memory.notes.restore(tenant, head.user, incoming.note, head.created, head.updated):
            raise Overtaken(incoming)
        self.tenants.add(tenant)
        advance(1)

    async def _write(self, spool: Spool, advance: Advance, incoming: Incoming) -> None:
        key, wanted, head = incoming.key, incoming.head, incoming.found
        self.tenants.add(key.tenant)

        async def append(records: list[bytes], rows: int) -> Head:
            nonlocal head
            head = await self.memory.restore(key, head, records, wanted.created, wanted.updated, wanted.user)
            if not head:
                raise Overtaken(incoming)
            advance(rows)
            return head

        if not incoming.has_news:
            await self._give_owner(incoming)
            return
        if incoming.preface:
            await write_messages(await self._log(key, head), incoming, incoming.preface, spool, append)
            return
        done = incoming.stored
        while done < wanted.length:
            records = spool.page(incoming.number, done)
            done = (await append(records, len(records))).length

    async def _give_owner(self, incoming: Incoming) -> None:
        conversation = await self.memory.conversation(
            incoming.key, Actor(incoming.key.tenant, incoming.head.user)
        )
        if conversation.head != incoming.found:
            raise Overtaken(incoming)
        await conversation.take()

    async def _log(self, key: Key, found: Head | None) -> Log:
        """The log that new records follow. If it has changed since it was `found`, their write fails."""
        if not found:
            return Log(self.memory.store, key)
        return (await self.memory.conversation(key)).log


def _name(incoming: Incoming) -> str:
    return f"The note of `{incoming.head.user}`" if incoming.note else f"`{incoming.key.id}`"


def _place(incoming: Incoming) -> str:
    return "" if incoming.preface else f"line {incoming.number}: "

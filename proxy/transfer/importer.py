"""Adds a file's conversations to a store.

A file is read and checked whole, then compared with the store, and only then written. Writes only ever
append, and any prefix of a log is a log, so an import that stops half-way is finished by running it again.
"""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from msgspec.structs import replace

from middleware.api.transcript import add_messages
from middleware.history.draft import Draft
from middleware.history.log import Log
from middleware.history.logs import Logs
from middleware.history.records import System, decode
from middleware.messages import SYSTEM_ROLES, Message, calls_of, media_of, signature_of, text_of
from middleware.stores import Head, Key, Store
from middleware.support.json import dumps

from .bulk import each
from .exported import read_export
from .spool import Incoming, Spool, spooling
from .verify import BadFile

Progress = Callable[[int, int], object]  # The records that a write added, and that the file adds in all.


class Overtaken(Exception):
    """A conversation changed after it was compared. Part of the file may have been stored."""


@dataclass
class Importer:
    store: Store
    ttl: float | None
    expired: Literal["renew", "skip"] | None
    outcomes: Counter[str] = field(default_factory=Counter)
    tenants: set[str] = field(default_factory=set)

    async def add_export(self, lines: Iterable[bytes], tenant: str | None, progress: Progress) -> None:
        with spooling() as spool:
            read_export(lines, spool, tenant)
            outcomes: Counter[str] = Counter()
            total = 0
            async for incoming, outcome in each(partial(self._compare, spool), spool):
                spool.put(incoming)
                outcomes[outcome] += 1
                total += incoming.head.length - incoming.stored
            await self._write(spool, total, progress)
            self.outcomes += outcomes

    async def add_messages(self, messages: list[Message], key: Key, progress: Progress) -> None:
        log = await Logs(self.store).load(key)
        draft = await add_messages(await Draft.begin(log), await _missing(log, messages))
        if not draft.entries:
            self.outcomes["unchanged" if log.head else "empty"] += 1
            return
        now, last = time.time_ns() // 1000, draft.entries[-1]
        head = log.head or Head(_generation(), 0, 0, now, now)
        with spooling() as spool:
            for entry in draft.entries:
                spool.add(1, entry.seq, dumps(entry.record))
            spool.put(Incoming(1, key, replace(head, length=last.seq, updated=now), log.length))
            await self._write(spool, len(draft.entries), progress)
        self.outcomes["extended" if log.head else "new"] += 1

    async def _compare(self, spool: Spool, incoming: Incoming) -> tuple[Incoming, str]:
        number, key, head = incoming.number, incoming.key, incoming.head
        if not (found := (await self.store.tail(key, 0, 0))[0]):
            return self._as_new(incoming)
        shared = min(found.length, head.length)
        async for entry in Log(self.store, key, found).scan(1, shared):
            if entry.record != spool.record(number, entry.seq):
                raise BadFile(f"line {number}: {_conflict(key, f'record {entry.seq}')}")
        head = replace(head, generation=found.generation, updated=max(head.updated, found.updated))
        return Incoming(number, key, head, shared), "extended" if shared < head.length else "unchanged"

    def _as_new(self, incoming: Incoming) -> tuple[Incoming, str]:
        head, now = replace(incoming.head, generation=_generation()), time.time_ns() // 1000
        if not self.ttl or head.updated > now - self.ttl * 1e6:
            return replace(incoming, head=head), "new"
        if self.expired == "renew":
            return replace(incoming, head=replace(head, updated=now)), "renewed"
        if self.expired == "skip":
            return replace(incoming, stored=head.length), "skipped as expired"
        raise BadFile(
            f"line {incoming.number}: `{incoming.key.id}` has been idle for longer than store.ttl, so it "
            "would expire at once. Pass `--expired renew` or `--expired skip`."
        )

    async def _write(self, spool: Spool, total: int, progress: Progress) -> None:
        async def write(incoming: Incoming) -> None:
            key, length = incoming.key, incoming.stored
            while length < incoming.head.length:
                rows = spool.page(incoming.number, length)
                length += len(rows)
                head = replace(incoming.head, length=length, turns=decode(rows[-1]).turn)
                if not await self.store.append(key, head, rows):
                    raise Overtaken(f"`{key.id}` changed in the store during the import. Run it again.")
                self.tenants.add(key.tenant)
                progress(len(rows), total)

        async for _ in each(
            write, (incoming for incoming in spool if incoming.stored < incoming.head.length)
        ):
            pass


async def _missing(log: Log, messages: list[Message]) -> list[Message]:
    """What a file adds to a conversation. Superseded messages count, so that a rewind is not undone."""
    system = [message for message in messages if message["role"] in SYSTEM_ROLES]
    said = [message for message in messages if message["role"] not in SYSTEM_ROLES]
    position, branched = 0, False
    async for entry in log.scan():
        branched |= entry.record.parent != entry.seq - 1
        if entry.record.state.system == entry.seq:
            stored = (await log.note(entry.seq, System)).messages
            system = [] if list(map(_gist, stored)) == list(map(_gist, system)) else system
        for message in entry.record.messages:
            if position < len(said) and _gist(message) != _gist(said[position]):
                raise BadFile(_conflict(log.key, f"turn {entry.record.turn}"))
            position += 1
    if (new := said[position:]) and branched:
        raise BadFile(_conflict(log.key, "its superseded turns"))
    if system and position and not new:
        raise BadFile(_conflict(log.key, "its system prompt"))
    return system + new


def _gist(message: Message) -> tuple[object, ...]:
    return message["role"], text_of(message), media_of(message), list(map(signature_of, calls_of(message)))


def _conflict(key: Key, place: str) -> str:
    return (
        f"Tenant `{key.tenant}` already has a conversation `{key.id}`, which differs in {place}. "
        "Delete it first, or import under another name."
    )


def _generation() -> int:
    """Never the exported one: a server may have cached what a deleted conversation held under that."""
    return secrets.randbits(52)

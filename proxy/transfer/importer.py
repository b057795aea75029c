"""Adds a file's conversations to a store.

A file is read and checked whole, then compared with the store, and only then written. Writes only ever
append, and any prefix of a log is a log, so an import that stops half-way is finished by running it again.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from msgspec.structs import replace

from middleware.history import Log, System
from middleware.memory import Memory
from middleware.messages import SYSTEM_ROLES, Message, calls_of, media_of, signature_of, text_of
from middleware.stores import Key

from .bulk import PAGE, each
from .exported import read_export
from .spool import Incoming, Spool, spooling
from .verify import BadFile

_BATCH_MESSAGES = 2 * PAGE
_BATCH_CHARACTERS = 1 << 20

Progress = Callable[[int, int], object]  # The records that a write added, and that the file adds in all.


class Overtaken(Exception):
    """A conversation changed after it was compared. Part of the file may have been stored."""


@dataclass
class Importer:
    memory: Memory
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
        conversation = await self.memory.conversation(key)
        existed = conversation.head is not None
        missing = await _missing(conversation.log, messages)
        for batch in _batches(missing):
            if not await conversation.add(batch, unless_changed=True):
                raise _overtaken(key)
            self.tenants.add(key.tenant)
            progress(len(batch), len(missing))
        if missing:
            self.outcomes["extended" if existed else "new"] += 1
        else:
            self.outcomes["unchanged" if existed else "empty"] += 1

    async def _compare(self, spool: Spool, incoming: Incoming) -> tuple[Incoming, str]:
        number, key, head = incoming.number, incoming.key, incoming.head
        if not (found := (await self.memory.store.tail(key, 0, 0))[0]):
            return self._as_new(incoming)
        shared = min(found.length, head.length)
        async for entry in Log(self.memory.store, key, found).scan(1, shared):
            if entry.record != spool.record(number, entry.seq):
                raise BadFile(f"line {number}: {_conflict(key, f'record {entry.seq}')}")
        head = replace(found, length=head.length, updated=max(head.updated, found.updated))
        return Incoming(number, key, head, shared), "extended" if shared < head.length else "unchanged"

    def _as_new(self, incoming: Incoming) -> tuple[Incoming, str]:
        head, now = incoming.head, time.time_ns() // 1000
        if not self.ttl or head.updated > now - self.ttl * 1e6:
            return incoming, "new"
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
            key, wanted = incoming.key, incoming.head
            head = replace(wanted, length=incoming.stored) if incoming.stored else None
            while not head or head.length < wanted.length:
                rows = spool.page(incoming.number, head.length if head else 0)
                head = await self.memory.restore(key, head, rows, wanted.created, wanted.updated)
                if not head:
                    raise _overtaken(key)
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


def _overtaken(key: Key) -> Overtaken:
    return Overtaken(f"`{key.id}` changed in the store during the import. Run it again.")


def _batches(messages: list[Message]) -> Iterator[list[Message]]:
    """Runs of messages that are small enough for one write. Each ends with a reply, if it can."""
    batch: list[Message] = []
    size = 0
    for message in messages:
        batch.append(message)
        size += len(text_of(message))
        if message["role"] == "assistant" and (len(batch) >= _BATCH_MESSAGES or size >= _BATCH_CHARACTERS):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch

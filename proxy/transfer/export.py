"""Writes conversations and notes out, while the server goes on writing to them."""

import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from middleware.history import decode, front_page, is_note, walk
from middleware.memory import Memory
from middleware.stores import FORMAT, Head, Key, Store
from middleware.support import dumps, each

from .bulk import PAGE, scratch
from .lines import Conversation, Deleted, End, Start, UserNote

Write = Callable[[list[bytes]], object]  # It is given lines without their ends.

_SHORT = 16  # A conversation of this many records comes whole with its head.
_LAG = 300_000_000  # How far a write's time may trail the latest one's: clocks differ, and commits wait.


async def export(memory: Memory, keys: Iterable[Key], write: Write) -> None:
    """Each conversation is written as it was at one moment."""
    store = memory.store

    async def snapshot(key: Key) -> tuple[Key, Head | None, list[bytes]]:
        return key, *await store.tail(key, 0, _SHORT)

    write([dumps(Start(FORMAT))])
    end = End(conversations=0)
    async for key, head, tail in each(snapshot, keys):
        if not is_note(key.id):
            while head:
                end.conversations += 1
                if await _write_conversation(store, key, head, tail, write):
                    break
                write([dumps(Deleted())])
                _, head, tail = await snapshot(key)
        elif head and (note := await _note_line(memory, key.tenant, head.user)):
            write([dumps(note)])
            end.notes += 1
    write([dumps(end)])


async def _write_conversation(store: Store, key: Key, head: Head, tail: list[bytes], write: Write) -> bool:
    """False if it had to stop, because the conversation or one of its messages was erased meanwhile."""
    write([dumps(Conversation(*key, head.length, head.turns, head.created, head.updated, head.user))])
    older = head.length - len(tail)
    for first in range(1, older + 1, PAGE):
        if not (rows := await store.read(key, head.generation, first, min(older, first + PAGE - 1))):
            return False
        write(rows)
    if older:
        _, newer = await store.tail(key, head.length, 1)
        if newer and decode(newer[-1]).state.erased > head.length:
            return False
    write(tail)
    return True


async def _note_line(memory: Memory, tenant: str, user: str) -> UserNote | None:
    note, head = await memory.notes.read_with_head(tenant, user)
    return UserNote(tenant, user, note.text, head.created, note.written, head.updated) if head else None


async def export_tenants(memory: Memory, tenants: list[str], write: Write, user: str = "") -> None:
    """All that these tenants have, or all that is one user's in them."""
    async with every_key(memory.store, tenants, user) as (keys, _):
        await export(memory, keys, write)


@asynccontextmanager
async def every_key(
    store: Store, tenants: list[str], user: str = ""
) -> AsyncIterator[tuple[Iterable[Key], int]]:
    """The key of each of these tenants' logs, once and in order, and how many there are."""
    with scratch(
        "CREATE TABLE found (tenant TEXT, id TEXT, PRIMARY KEY (tenant, id)) WITHOUT ROWID"
    ) as found:
        for tenant in tenants:
            async for id in _every_id(store, tenant, user):
                found.execute("INSERT OR IGNORE INTO found VALUES (?, ?)", (tenant, id))
        [(count,)] = found.execute("SELECT count(*) FROM found")
        yield map(Key._make, found.execute("SELECT * FROM found ORDER BY tenant, id")), count


async def _every_id(store: Store, tenant: str, user: str) -> AsyncIterator[str]:
    """Every log at least once, though a write moves one to the part that has been listed."""
    if not (latest := await store.conversations(tenant, 1, None, user)):
        return
    began = min(latest[0][1].updated, time.time_ns() // 1000)
    async for key, _ in walk(store, tenant, user, with_notes=True):
        yield key.id
    moved = await front_page(store, tenant, user, since=began + 1, size=PAGE)
    for key, _ in moved:
        yield key.id
    if len(moved) < PAGE:  # That was all of them.
        return
    async for key, head in walk(store, tenant, user, moved[-1], with_notes=True):
        if head.updated < began - _LAG:
            break
        yield key.id

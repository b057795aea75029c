"""Compares another program's messages with a stored conversation, and makes records of those it lacks."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from middleware.history import Draft, Log, System
from middleware.stores import Head
from middleware.support import dumps

from .spool import Incoming, Preface, Spool, gist

Append = Callable[[list[bytes], int], Awaitable[Head]]  # Stores records that hold so many of a spool's rows.


class Conflict(Exception):
    """The store has other content under a conversation's id. The message says in which part."""


async def compare_messages(log: Log, incoming: Incoming, preface: Preface, spool: Spool) -> Incoming:
    """What is left to write. Superseded messages count as stored, so that a rewind is not undone."""
    said = spool.messages(incoming.number)
    system, metadata = preface.system, preface.metadata
    position, is_branched = 0, False
    async for entry in log.scan():
        record = entry.record
        is_branched |= record.parent != entry.seq - 1
        if record.state.metadata:
            metadata = {}
        if record.state.system == entry.seq:
            stored = (await log.note(entry.seq, System)).messages
            if list(map(gist, stored)) == list(map(gist, system)):
                system = []
        for message in record.messages:
            if (ours := next(said, None)) and gist(ours) != gist(message):
                raise Conflict(f"turn {record.turn}")
            position += 1
    has_more = position < incoming.head.length
    if has_more and is_branched:
        raise Conflict("its superseded turns")
    if system and position and not has_more:
        raise Conflict("its system prompt")
    preface = replace(preface, system=system, metadata=metadata)
    return replace(incoming, stored=min(position, incoming.head.length), preface=preface)


async def write_messages(
    log: Log, incoming: Incoming, preface: Preface, spool: Spool, append: Append
) -> None:
    done = incoming.stored
    draft = await Draft.begin(log)
    draft.preface(preface.system, preface.metadata or None)
    while True:
        page = spool.dated_messages(incoming.number, done)
        draft.add([message for message, _ in page], times=[time for _, time in page])
        head = await append([dumps(entry.record) for entry in draft.entries], len(page))
        done += len(page)
        if done == incoming.head.length:
            return
        log = log.plus(draft.entries, head)
        log.keep_only(1)
        draft = Draft(log)

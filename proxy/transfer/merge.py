"""Compares a file's conversation with a stored one, and makes records of the messages that it lacks."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from middleware.history import Draft, Log, System
from middleware.messages import ERASED
from middleware.stores import Head
from middleware.support import dumps

from .spool import Incoming, Preface, Spool, gist

Append = Callable[[list[bytes], int], Awaitable[Head]]  # Stores records that hold so many of a spool's rows.


class Conflict(Exception):
    """The store has other content under a conversation's id. The message says what sets it apart."""

    def __init__(self, reason: str, remedy: str = "Delete it first, or import under another name") -> None:
        super().__init__(f"{reason}. {remedy}.")


async def compare(log: Log, incoming: Incoming, spool: Spool) -> Incoming:
    """What is left to write. Raises Conflict."""
    assert log.head
    owner, user = log.head.user, incoming.head.user
    if owner and user and owner != user:
        raise Conflict(f"belongs to user `{owner}`, and not to `{user}`")
    if incoming.preface:
        incoming = await _compare_messages(log, incoming, incoming.preface, spool)
    else:
        incoming = await _compare_records(log, incoming, spool)
    if owner and not user and incoming.has_news:
        raise Conflict(f"belongs to user `{owner}`", "If what the file adds is theirs, say so with --user")
    return incoming


async def _compare_records(log: Log, incoming: Incoming, spool: Spool) -> Incoming:
    """An erasure changes earlier records but keeps their ids, by which a copy from before it is known."""
    length = incoming.head.length
    shared = min(log.length, length)
    erasure = None  # The number of the store's latest.
    async for entry in log.scan(1, shared):
        ours = spool.record(incoming.number, entry.seq)
        if entry.record == ours:
            continue
        if entry.record.id != ours.id:
            raise Conflict(f"differs in record {entry.seq}")
        if erasure is None:
            (last,) = await log.read(log.length, log.length)
            erasure = last.record.state.erased
        if erasure <= length:
            raise _conflict_in(entry.seq, erasure, spool.record(incoming.number, length).state.erased)
    return replace(incoming, stored=shared, has_erased_text=erasure is not None)


def _conflict_in(seq: int, stores_erasure: int, files_erasure: int) -> Conflict:
    if files_erasure > max(seq, stores_erasure):
        return Conflict(f"still has text in record {seq} that was erased before this export")
    if stores_erasure > max(seq, files_erasure):
        return Conflict(
            f"has had text erased from record {seq}, while the file's copy went on with it",
            "Importing that copy in its place would bring the text back",
        )
    return Conflict(f"differs in record {seq}")


async def _compare_messages(log: Log, incoming: Incoming, preface: Preface, spool: Spool) -> Incoming:
    """What is left to write. Superseded and erased messages count as stored, so that neither comes back."""
    said = spool.messages(incoming.number)
    system, metadata = preface.system, preface.metadata
    position, is_branched, has_erased_text = 0, False, False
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
                if ERASED not in message or ours["role"] != message["role"]:
                    raise Conflict(f"differs in turn {record.turn}")
                has_erased_text = True
            position += 1
    has_more = position < incoming.head.length
    if has_more and is_branched:
        raise Conflict("differs in its superseded turns")
    if system and position and not has_more:
        raise Conflict("differs in its system prompt")
    preface = replace(preface, system=system, metadata=metadata)
    shared = min(position, incoming.head.length)
    return replace(incoming, stored=shared, preface=preface, has_erased_text=has_erased_text)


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

"""A user's note: standing facts that go into each of their prompts.

A turn should not pay for a second read of the store, so a conversation's cache keeps the note. That is safe
because `write` adds a record to each of the user's recent conversations, which every replica sees at the next
turn. A note that was read for any other conversation is not kept.
"""

import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import Struct, ValidationError
from msgspec.structs import replace

from ..errors import ApiError
from ..messages.tokens import count
from ..stores import Head, Key
from ..support import dumps, each
from .access import Actor
from .directory import active_since
from .draft import Draft
from .keys import note_key
from .log import Deleted, Log
from .logs import Logs

MAX_NOTE_TOKENS = 1000

_MAX_CHARACTERS = 100_000  # Not worth counting.
_TRUSTED = 600  # Seconds after a conversation's last write, for which a note that was read then is kept.
_RECENT = _TRUSTED + 300  # With room for clocks that differ.
_TOLD_AT_ONCE = 16
_KEPT = object()  # Its key among a conversation's lessons.


class Note(Struct, frozen=True):
    text: str = ""
    tokens: int = 0
    written: int = 0  # In microseconds. The log's own time also moves when the note is used.


class _Kept(NamedTuple):
    note: Note
    renoted: int  # As in the conversation's `State`, when the note was read.
    until: float


class Notes:
    def __init__(self, logs: Logs) -> None:
        self._logs = logs

    async def read(self, tenant: str, user: str) -> Note:
        note, _ = await self.read_with_head(tenant, user)
        return note

    async def read_with_head(self, tenant: str, user: str) -> tuple[Note, Head | None]:
        """There is no head if the user never had a note."""
        log = await self._logs.load(note_key(tenant, user))
        with suppress(Deleted):
            return await self._note_in(log), log.head
        return Note(), None

    async def for_turn(self, log: Log, user: str) -> Note:
        """The note for a user's turn in this conversation. A note that is in use does not expire."""
        kept: _Kept | None = log.cache.lessons.get(_KEPT)
        if kept and kept.renoted == log.state.renoted and time.time() < kept.until:
            return kept.note
        own_log = await self._logs.load(note_key(log.key.tenant, user))
        note = Note()
        with suppress(Deleted):
            note = await self._note_in(await self._logs.renew(own_log))
        if log.head and log.head.user == user:
            seconds = min(_TRUSTED, self._logs.ttl / 4) if self._logs.ttl else _TRUSTED
            log.cache.lessons[_KEPT] = _Kept(note, log.state.renoted, log.head.updated / 1e6 + seconds)
        return note

    async def write(self, tenant: str, user: str, text: str) -> None:
        """Replace a note, and erase the old one. Raises ApiError if it is too long."""
        note = note_of(text, time.time_ns() // 1000)
        log = await self._logs.load(note_key(tenant, user))
        if not (text or log.head):  # Clearing it must not bring back the id of a user who was erased.
            return
        author = await self._logs.admit(log, Actor(tenant, user))
        await self._logs.write(log, partial(_replacing, note), by=author)
        await self._tell_conversations(tenant, user)

    async def restore(self, tenant: str, user: str, note: Note, created: int, updated: int) -> bool:
        """Store an exported note, unless the store's is later. False if a first one came meanwhile."""

        async def replacing_earlier(log: Log) -> Draft | None:
            stored = await self._note_in(log)
            return await _replacing(note, log) if stored.written < note.written else None

        log = await self._logs.load(note_key(tenant, user))
        if log.head:
            await self._logs.write(log, replacing_earlier)
        else:
            rows = [dumps(entry.record) for entry in (await _replacing(note, log)).entries]
            if not await self._logs.append_rows(log.key, None, rows, created, updated, user):
                return False
        await self._tell_conversations(tenant, user)
        return True

    async def _note_in(self, log: Log) -> Note:
        while log.state.renoted:
            try:
                return await log.note(log.state.renoted, Note)
            except ValidationError:  # It may have been replaced, and so erased, since the log was loaded.
                known, log = log, await self._logs.load(log.key)
                if log.head == known.head:
                    raise
        return Note()

    async def _tell_conversations(self, tenant: str, user: str) -> None:
        keys = await active_since(self._logs.store, tenant, user, time.time() - _RECENT)
        async for _ in each(self._tell, keys, at_once=_TOLD_AT_ONCE):
            pass

    async def _tell(self, key: Key) -> None:
        async def mark(log: Log) -> Draft:
            return Draft(log, is_activity=False).note("renoted")

        log = await self._logs.load(key)
        if log.head:
            with suppress(Deleted):
                await self._logs.write(log, mark, len(log.turns))


async def _replacing(note: Note, log: Log) -> Draft:
    draft = Draft(log)
    if seq := log.state.renoted:
        (old,) = await log.read(seq, seq)
        draft.replace(seq, replace(old.record, note=None))
        draft.note("erased")
    return draft.note("renoted", note)


def note_of(text: str, written: int) -> Note:
    """Raises ApiError if the text is too long."""
    tokens = count(text[:_MAX_CHARACTERS])
    if tokens > MAX_NOTE_TOKENS or len(text) > _MAX_CHARACTERS:
        message = f"A note may have up to {MAX_NOTE_TOKENS:,} tokens, and this one has {tokens:,} or more."
        raise ApiError(400, message, "note_too_long")
    return Note(text, tokens, written)

"""Erases one message: the only thing that changes a record once it is written.

It is a single write. That replaces each record that holds a copy of the message or anything made from it,
and appends a note of "erased", which tells every process to drop what it has read. Any write that was
planned before then loses its race, as it would to any other, and is planned again without the text.

The log is read once, while turns go on. This process's other writes then wait for ours. If another
process comes first, only what it added is read, so the next attempt is nearly as quick as a turn's.
"""

import asyncio
from collections import defaultdict
from functools import partial
from weakref import WeakValueDictionary

from msgspec import convert
from msgspec.structs import replace

from ..messages import Message
from ..messages.erased import placeholder, size_of
from ..messages.likeness import fingerprint, fingerprint_of_start
from ..messages.tokens import count_message
from ..stores import Key
from ..support import offload
from ..wire import emptied_item, listed_items
from .conversation import Conversation
from .copies import Copies, Copy
from .draft import Draft
from .log import Log
from .logs import Logs
from .lookup import Located, locate_message, message_id
from .records import Amendment, Entry, Failure, Record, Summary

_MANY_RECORDS = 50  # To compare on the event loop.


class Eraser:
    """Erasures of one conversation wait for one another, since each would make the others start again."""

    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._locks: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    async def erase(self, conversation: Conversation, name: str) -> None:
        """Erase the message that has this id, or an item with it. Raises ApiError if none ever had."""
        erasure = _Erasure(await locate_message(conversation.log, name))
        async with self._locks.setdefault(conversation.key, asyncio.Lock()):
            conversation.log = await self._logs.reload(conversation.log)
            await erasure.catch_up(conversation.log)
            with self._logs.holding_appends(conversation.key):
                await conversation.write(erasure.draft)
        assert conversation.head
        # A rewrite may land and then fail to clear the old bytes away. An empty one finishes that, or raises.
        await self._logs.store.rewrite(conversation.key, conversation.head, [], {})


class _Erasure:
    """What has been read for one erasure, which is kept from each attempt to the next."""

    def __init__(self, target: Located) -> None:
        self._target = target
        self._start_again(0)

    async def catch_up(self, log: Log) -> None:
        """Read the records that are new, or all again if another erasure has changed some."""
        if log.state.erased != self._previous_erasure:
            self._start_again(log.state.erased)
        unread = [entry async for entry in log.scan(len(self._entries) + 1)]
        await offload(len(unread) > _MANY_RECORDS or not self._entries, partial(self._read, unread))

    async def draft(self, log: Log) -> Draft | None:
        """None if the message has been erased already."""
        await self.catch_up(log)
        if not self._doomed:
            return None
        draft = Draft(log)
        for seq, record in self._replacements.items():
            draft.replace(seq, record)
        passing = self._without_fingerprints(log.state.passing)
        draft.set(summary=self._last_clean(log.state.summary), failure=0, passing=passing)
        return draft.note("erased")

    def _start_again(self, previous_erasure: int) -> None:
        self._previous_erasure = previous_erasure
        self._entries: list[Entry] = []
        self._copies = Copies()
        self._doomed: set[Copy] = set()
        self._fingerprints: set[int] = set()
        self._replacements: dict[int, Record] = {}
        self._blanked: dict[int, Summary] = {}

    def _read(self, unread: list[Entry]) -> None:
        self._entries += unread
        self._copies.add(unread)
        doomed = self._copies.of(*self._target)
        if doomed != self._doomed:  # Then old records may be affected too.
            self._doomed, unread = doomed, self._entries
            self._replace_messages()
        if doomed:
            for entry in unread:
                self._replace_traces(entry)

    def _replace_messages(self) -> None:
        """Running totals stay as they are, so that no later record has to change."""
        sizes = {size_of(copy.message) for copy in self._doomed}
        placeholders: defaultdict[int, dict[int, Message]] = defaultdict(dict)  # By record and position.
        for copy in self._doomed:
            items = listed_items(copy.message, message_id(copy.entry, copy.position))
            empty = placeholder(copy.message, sizes, map(emptied_item, items))
            placeholders[copy.stored_in][copy.position] = empty
            self._fingerprints |= {fingerprint(copy.message), fingerprint_of_start(copy.message)}

        affected = {copy.entry.seq for copy in self._doomed}
        self._replacements, self._blanked = {}, {}
        for entry in self._entries:
            seq, record = entry.seq, entry.record
            if seq in affected:
                messages = _with(placeholders[seq], record.messages)
                tokens = min(record.tokens, _tokens_in(messages)) if placeholders[seq] else record.tokens
                self._replacements[seq] = replace(record, messages=messages, tokens=tokens)
            elif record.state.amended == seq and record.note["record"] in affected:
                amendment = convert(record.note, Amendment)
                messages = _with(placeholders[seq], amendment.messages)
                growth = _tokens_in(messages) - self._replacements[amendment.record].tokens
                self._replacements[seq] = replace(record, note=Amendment(amendment.record, messages, growth))

    def _replace_traces(self, entry: Entry) -> None:
        """Of what was made from the message: a summary, an error that may quote it, or a fingerprint."""
        seq, state = entry.seq, entry.record.state
        record = self._replacements.get(seq, entry.record)
        if state.summary == seq and self._may_hold_it(summary := convert(record.note, Summary)):
            self._blanked[seq] = summary
            record = replace(record, note=replace(summary, text="", tokens=0))
        elif state.failure == seq:
            record = replace(record, note=replace(convert(record.note, Failure), message=""))
        if not self._fingerprints.isdisjoint(state.passing):
            record = replace(record, state=replace(state, passing=self._without_fingerprints(state.passing)))
        if record is not entry.record:
            self._replacements[seq] = record

    def _may_hold_it(self, summary: Summary) -> bool:
        if summary.previous in self._blanked:
            return True
        return any(self._copies.was_live(copy, summary.through) for copy in self._doomed)

    def _last_clean(self, summary: int) -> int:
        while summary in self._blanked:
            summary = self._blanked[summary].previous
        return summary

    def _without_fingerprints(self, passing: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(mark for mark in passing if mark not in self._fingerprints)


def _with(placeholders: dict[int, Message], messages: list[Message]) -> list[Message]:
    return [placeholders.get(position, message) for position, message in enumerate(messages)]


def _tokens_in(messages: list[Message]) -> int:
    return sum(map(count_message, messages))

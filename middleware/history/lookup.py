"""Finds stored Responses items and responses by their ids, within one conversation."""

import re
from collections.abc import AsyncIterator, Callable, Collection
from typing import NamedTuple

from ..errors import ApiError
from ..messages import ERASED, RESPONSE, Message
from ..support import Json
from ..wire import listed_items
from .log import Log
from .records import Entry, Turn

Ids = Callable[[Entry], list[str]]


class Located(NamedTuple):
    """A message, with the number of its record and its position there."""

    seq: int
    position: int
    message: Message


def message_id(entry: Entry, position: int) -> str:
    return f"msg_{entry.record.id}_{entry.seq}_{position}"


def former_id(entry: Entry, position: int) -> str:
    """The id of a message as it was before its record was amended."""
    return f"{message_id(entry, position)}_former"


def seq_in(row_id: str) -> int:
    """The number of the record that a `message_id` names, or 0."""
    match = re.match(r"msg_[^_]+_(\d{1,15})_", row_id)
    return int(match[1]) if match else 0


def items_of(entry: Entry) -> list[Json]:
    """An entry's messages as items, each with an id: the provider's if it gave one, else ours."""
    return [item for position in range(len(entry.record.messages)) for item in _items_at(entry, position)]


def erased_items(entry: Entry) -> set[str]:
    """The ids of those of its items that have been erased. They are empty, and can still be referred to."""
    erased = (message[ERASED] for message in entry.record.messages if ERASED in message)
    return {item["id"] for marks in erased for item in marks["items"]}


async def locate_message(log: Log, name: str) -> Located:
    """The message that has this id, or an item with it. Raises ApiError."""
    if 1 <= (seq := seq_in(name)) <= log.length:
        entry = await log.entry(seq)
        for messages, id_at in (entry.record.messages, message_id), (entry.former or [], former_id):
            for position, message in enumerate(messages):
                if id_at(entry, position) == name:
                    return Located(seq, position, message)
    entry = (await locate_items(log, [name]))[name]
    return next(
        Located(entry.seq, position, message)
        for position, message in enumerate(entry.record.messages)
        if any(item["id"] == name for item in _items_at(entry, position))
    )


async def find_items(log: Log, ids: Collection[str]) -> dict[str, Json]:
    if not ids:
        return {}
    entries = await locate_items(log, ids)
    return {name: next(item for item in items_of(entries[name]) if item["id"] == name) for name in ids}


async def locate_items(log: Log, ids: Collection[str]) -> dict[str, Entry]:
    return await _locate(log, ids, "Item", _item_ids)


async def branch_from(log: Log, response: str) -> tuple[int, list[Message]]:
    """The last live record that led to a response, and any superseded messages from there to the response."""
    entry = (await _locate(log, [response], "Previous response", _response_ids))[response]
    superseded: list[Message] = []
    while not await _is_live(log, entry.seq):
        superseded[:0] = entry.record.messages
        if not entry.record.parent:
            return 0, superseded
        (entry,) = await log.read(entry.record.parent, entry.record.parent)
    return entry.seq, superseded


async def _is_live(log: Log, seq: int) -> bool:
    await log.reach(lambda oldest: oldest.entries[0].seq > seq)
    return any(entry.seq == seq for turn in reversed(log.turns) for entry in turn.entries)


def _items_at(entry: Entry, position: int) -> list[Json]:
    message = entry.record.messages[position]
    if ERASED in message:
        return list(message[ERASED]["items"])
    return listed_items(message, message_id(entry, position))


def _item_ids(entry: Entry) -> list[str]:
    return [item["id"] for item in items_of(entry)]


def _response_ids(entry: Entry) -> list[str]:
    return [message[RESPONSE] for message in entry.record.messages if RESPONSE in message]


async def _locate(log: Log, ids: Collection[str], kind: str, ids_in: Ids) -> dict[str, Entry]:
    """The newest entry that has each id. The loaded turns nearly always do."""
    missing = set(ids)
    found: dict[str, Entry] = {}
    await log.reach_back(len(missing))
    async for index in _places_to_look(log, ids_in, missing):
        for name in missing.intersection(index):
            found[name] = index[name]
            missing.remove(name)
        if not missing:
            return found
    raise ApiError(400, f"{kind} with id {min(missing)[:100]!r} is not in this conversation.", "not_found")


async def _places_to_look(log: Log, ids_in: Ids, missing: set[str]) -> AsyncIterator[dict[str, Entry]]:
    """The loaded turns, then the records that our own ids name, and only then all the log."""
    for turn in reversed(log.turns):
        yield _index(turn, ids_in)
    for name in list(missing):
        if 1 <= (seq := seq_in(name)) <= log.length:
            entry = await log.entry(seq)
            if name in ids_in(entry):
                yield {name: entry}
    async for entry, _ in log.backwards():
        yield dict.fromkeys(ids_in(entry), entry)


def _index(turn: Turn, ids_in: Ids) -> dict[str, Entry]:
    if ids_in not in turn.derived:
        turn.derived[ids_in] = {name: entry for entry in turn.entries for name in ids_in(entry)}
    index: dict[str, Entry] = turn.derived[ids_in]
    return index

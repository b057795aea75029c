"""Finds stored Responses items and responses by their ids, within one conversation."""

from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from ..errors import ApiError
from ..messages import RESPONSE, Message
from ..support.json import Json
from ..wire.responses.items import listed_items
from .log import Log
from .records import Entry, Turn

T = TypeVar("T")


def message_id(entry: Entry, position: int) -> str:
    return f"msg_{entry.record.id}_{entry.seq}_{position}"


def items_of(entry: Entry) -> list[Json]:
    """An entry's messages as items, each with an id: the provider's if it gave one, else ours."""
    return [
        item
        for position, message in enumerate(entry.record.messages)
        for item in listed_items(message, message_id(entry, position))
    ]


async def find_items(log: Log, ids: Collection[str]) -> dict[str, Json]:
    return {name: item for name, (item, _) in (await locate_items(log, ids)).items()}


async def locate_items(log: Log, ids: Collection[str]) -> dict[str, tuple[Json, Entry]]:
    return await _find(log, ids, "Item", lambda entry: ((item["id"], item) for item in items_of(entry)))


async def branch_from(log: Log, response: str) -> tuple[int, list[Message]]:
    """The last live record that led to a response, and any superseded messages from there to the response."""
    found = await _find(
        log,
        [response],
        "Previous response",
        lambda e: ((m[RESPONSE], None) for m in e.record.messages if RESPONSE in m),
    )
    entry = found[response][1]
    superseded: list[Message] = []
    while True:
        await log.reach(lambda oldest: oldest.entries[0].seq > entry.seq)  # noqa: B023
        if any(entry.seq == live.seq for turn in log.turns for live in turn.entries):
            return entry.seq, superseded
        superseded[:0] = entry.record.messages
        if not entry.record.parent:
            return 0, superseded
        (entry,) = await log.read(entry.record.parent, entry.record.parent)


async def _find(
    log: Log, ids: Collection[str], kind: str, names: Callable[[Entry], Iterable[tuple[str, T]]]
) -> dict[str, tuple[T, Entry]]:
    """The newest match for each id. The loaded turns nearly always have it."""

    def index(turn: Turn) -> dict[str, tuple[T, Entry]]:
        if kind not in turn.derived:
            turn.derived[kind] = {
                name: (value, entry) for entry in turn.entries for name, value in names(entry)
            }
        return turn.derived[kind]  # type: ignore[no-any-return]

    missing = set(ids)
    found: dict[str, tuple[T, Entry]] = {}
    await log.reach_back(len(missing))
    for turn in reversed(log.turns):
        if not missing:
            return found
        known = index(turn)
        for name in missing.intersection(known):
            found[name] = known[name]
            missing.remove(name)
    if missing:
        async for entry in log.scan(reverse=True):
            for name, value in names(entry):
                if name in missing:
                    found[name] = value, entry
                    missing.remove(name)
            if not missing:
                break
        else:
            raise ApiError(
                400, f"{kind} with id {min(missing)[:100]!r} is not in this conversation.", "not_found"
            )
    return found

"""Calls on a conversation's transcript, as chat messages or as Responses items."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import aclosing
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..errors import ApiError
from ..history.draft import Draft
from ..history.log import Log
from ..history.lookup import find_items, items_of, locate_items, message_id
from ..history.records import Entry, System
from ..messages import INTERRUPTED, MODEL, SYSTEM_ROLES, Message, public
from ..messages.tokens import count_message
from ..support.json import Json
from ..support.work import offload
from ..wire.responses import RESPONSES
from ..wire.responses.items import Item
from .request import Request, page

Items = Annotated[list[Item], Meta(max_length=1000)]


class _Messages(Struct):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    order: Literal["asc", "desc"] = "asc"
    after: str | None = None
    all: bool = False
    turn: Annotated[int, Meta(ge=1)] | None = None  # Where to start, when there is no `after`.


class _Items(Struct):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None


class _Add(Struct):
    items: Items


async def messages(request: Request) -> Json:
    query, log = request.query(_Messages), await request.log()
    start = None
    if query.after:
        seq = query.after.split("_")[2:3]
        start = int(seq[0]) if seq and seq[0].isdecimal() and len(seq[0]) < 16 else 0
    elif query.turn and log.last.turn:
        start = await _edge(log, min(query.turn, log.last.turn), last=query.order == "desc")

    def rows(entry: Entry, live: bool) -> list[Json]:
        return messages_of(entry, live) if live or query.all else []

    return await _page(log, rows, query, start)


async def items(request: Request) -> Json:
    query, log = request.query(_Items), await request.log()
    start = (await locate_items(log, [query.after]))[query.after][1].seq if query.after else None
    return await _page(log, lambda entry, live: items_of(entry) if live else [], query, start)


async def item(request: Request) -> Json:
    log = await request.log()
    try:
        return (await find_items(log, request.ids[1:]))[request.ids[1]]
    except ApiError as error:
        error.status = 404 if error.status == 400 else error.status
        raise


async def add_items(request: Request) -> Json:
    body, log = await request.body(_Add), await request.log()
    messages = await messages_in(log, body["items"])
    drafts: list[Draft] = []

    async def build(log: Log) -> Draft:
        drafts.append(await add_messages(await Draft.begin(log), messages))
        return drafts[-1]

    await request.memory.logs.write(log, build)
    added = [item for entry in drafts[-1].entries for item in items_of(entry)]
    return page(added, len(added))


def messages_of(entry: Entry, live: bool) -> list[Json]:
    record = entry.record
    rows = []
    for position, message in enumerate(record.messages):
        status = (
            "superseded" if not live else "interrupted" if INTERRUPTED in record.messages[-1] else "complete"
        )
        row = {
            "id": message_id(entry, position),
            "created_at": record.at,
            "status": status,
            "turn": record.turn,
        }
        # Counts are stored for a record as a whole, so its last message carries them.
        row["tokens"] = record.tokens if position == len(record.messages) - 1 else 0
        rows.append(
            public(message) | row | ({"model": message[MODEL].partition("#")[0]} if MODEL in message else {})
        )
    return rows


async def messages_in(log: Log, items: list[Json]) -> list[Message]:
    body = {"input": items}
    references = RESPONSES.references(body)
    return RESPONSES.read(body, await find_items(log, references) if references else {})


async def add_messages(draft: Draft, messages: list[Message], route: str = "") -> Draft:
    """Add messages that come with no request. System messages among them become the system prompt."""

    def add() -> Draft:
        if system := [message for message in messages if message["role"] in SYSTEM_ROLES]:
            draft.note("system", System(route, system, sum(map(count_message, system))))
        return draft.add(message for message in messages if message["role"] not in SYSTEM_ROLES)

    return await offload(True, add)


async def _edge(log: Log, turn: int, last: bool) -> int:
    """The first or last live record of a turn, by bisection: an old turn costs no more than a new one."""
    live = await log.live()
    low, high = 0, len(live)
    while low < high:
        middle = (low + high) // 2
        (entry,) = await log.read(live[middle], live[middle])
        low, high = (middle + 1, high) if entry.record.turn < turn + last else (low, middle)
    return live[low - last]


async def _page(
    log: Log, rows_of: Callable[[Entry, bool], list[Json]], query: _Messages | _Items, start: int | None
) -> Json:
    """`start` is the first record to read. It holds the row named by `after`, if there is one."""
    live, reverse = await log.live(), query.order == "desc"
    unknown = ApiError(400, "`after` names nothing in this conversation.", "not_found")
    if start is not None and not 1 <= start <= log.length:
        raise unknown
    rows: list[Json] = []
    async with aclosing(log.scan(1, start, reverse=True) if reverse else log.scan(start or 1)) as entries:
        async for entry in entries:
            is_live = live[bisect_left(live, entry.seq)] == entry.seq
            found = rows_of(entry, is_live)[:: -1 if reverse else 1]
            if entry.seq == start and query.after:
                ids = [row["id"] for row in rows_of(entry, True)][:: -1 if reverse else 1]
                if query.after not in ids:
                    raise unknown
                found = found[ids.index(query.after) + 1 :]
            rows += found
            if len(rows) > query.limit:
                break
    return page(rows, query.limit)

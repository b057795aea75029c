"""Calls on a conversation's transcript, as chat messages or as Responses items."""

from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ..errors import ApiError
from ..history import Conversation, Entry, Log
from ..history.conversation import HIDDEN, listed_messages
from ..history.lookup import erased_items, find_items, items_of, locate_items, seq_in
from ..messages import Message
from ..support import HEAVY_BYTES, Json, offload
from ..wire import RESPONSES_IN, Item
from .request import Request, page

Items = Annotated[list[Item], Meta(max_length=1000)]


class MessagesQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    order: Literal["asc", "desc"] = "asc"
    after: str | None = None
    all: bool = False
    turn: Annotated[int, Meta(ge=1)] | None = None  # Where to start, when there is no `after`.


class ItemsQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None


class _Add(Struct):
    items: Items


async def messages(request: Request) -> Json:
    query = request.query(MessagesQuery)
    log = (await request.conversation()).log
    start = None
    if query.after:
        start = seq_in(query.after)
    elif query.turn and log.last.turn:
        start = await _edge_of_turn(log, min(query.turn, log.last.turn), wants_last=query.order == "desc")
    return await _page(log, listed_messages, query, start, with_superseded=query.all)


async def items(request: Request) -> Json:
    query = request.query(ItemsQuery)
    log = (await request.conversation()).log
    start = (await locate_items(log, [query.after]))[query.after].seq if query.after else None
    return await _page(log, _listed_items, query, start, with_superseded=False)


async def item(request: Request) -> Json:
    log = (await request.conversation()).log
    item_id = request.ids[1]
    with item_in_path():
        entry = (await locate_items(log, [item_id]))[item_id]
    if item_id in erased_items(entry):
        raise ApiError(404, f"Item with id {item_id[:100]!r} has been erased.", "not_found")
    return next(item for item in items_of(entry) if item["id"] == item_id)


@contextmanager
def item_in_path() -> Iterator[None]:
    """An unknown id is a 400 in a body, and a 404 here."""
    try:
        yield
    except ApiError as error:
        if error.status == 400:
            error.status = 404
        raise


async def add_items(request: Request) -> Json:
    body = await request.body(_Add)
    conversation = await request.conversation()
    entries = await conversation.add(await messages_in(conversation, body["items"]))
    added = await offload(bool(entries), lambda: [item for entry in entries for item in items_of(entry)])
    return page(added, len(added))


async def messages_in(conversation: Conversation, items: list[Json]) -> list[Message]:
    body = {"input": items}
    referenced = await find_items(conversation.log, RESPONSES_IN.references(body))
    tenant = conversation.key.tenant
    return await offload(bool(items), lambda: RESPONSES_IN.read(body, referenced, isolate_as=tenant))


def _listed_items(entry: Entry, is_live: bool) -> list[Json]:
    """With the erased ones, since a client that deletes as it pages will name one as `after`."""
    erased = erased_items(entry)
    return [item | {"status": "erased"} if item["id"] in erased else item for item in items_of(entry)]


async def _edge_of_turn(log: Log, turn: int, wants_last: bool) -> int:
    """The first or last live record of a turn, by bisection: an old turn costs no more than a new one."""
    live = await log.live()
    sought = turn + 1 if wants_last else turn
    low, high = 0, len(live)
    while low < high:
        middle = (low + high) // 2
        (entry,) = await log.read(live[middle], live[middle])
        if entry.record.turn < sought:
            low = middle + 1
        else:
            high = middle
    return live[low - 1] if wants_last else live[low]


async def _page(
    log: Log,
    rows_of: Callable[[Entry, bool], list[Json]],
    query: MessagesQuery | ItemsQuery,
    start: int | None,
    with_superseded: bool,
) -> Json:
    """`start` is the first record to read. It holds the row named by `after`, if there is one."""
    if start is not None and not 1 <= start <= log.length:
        raise _unknown_after()
    newest_first = query.order == "desc"
    if not newest_first:
        entries = log.transcript(start or 1)
    elif start:
        entries = log.transcript(1, start, reverse=True)
    else:
        entries = log.backwards()
    rows: list[Json] = []
    async with aclosing(entries):
        async for entry, is_live in entries:
            found = await offload(entry.size > HEAVY_BYTES, partial(rows_of, entry, is_live))
            if newest_first:
                found.reverse()
            if entry.seq == start and query.after:
                found = _rows_after(query.after, found)
            if with_superseded:
                rows += found
            elif is_live:
                rows += [row for row in found if row["status"] not in HIDDEN]
            if len(rows) > query.limit:
                break
    return page(rows, query.limit)


def _rows_after(row_id: str, rows: list[Json]) -> list[Json]:
    ids = [row["id"] for row in rows]
    if row_id not in ids:
        raise _unknown_after()
    return rows[ids.index(row_id) + 1 :]


def _unknown_after() -> ApiError:
    return ApiError(400, "`after` names nothing in this conversation.", "not_found")

"""Calls on a conversation as a whole."""

import secrets
from typing import Annotated

from msgspec import Meta, Struct

from ..call import check_id
from ..errors import ApiError
from ..history.draft import Draft
from ..history.log import Log
from ..stores import Head, Key
from ..support.json import Json
from .request import Request, page
from .transcript import Items, add_messages, messages_in

Metadata = Annotated[
    dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]], Meta(max_length=16)
]


class _Index(Struct):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    after: str | None = None


class _Create(Struct):
    items: Items | None = None
    metadata: Metadata | None = None


class _Update(Struct):
    metadata: Metadata | None


class _Rewind(Struct, forbid_unknown_fields=True):
    turns: Annotated[int, Meta(ge=1)] = 1


async def index(request: Request) -> Json:
    query, store = request.query(_Index), request.memory.store
    after = None
    if query.after:
        head, _ = await store.tail(Key(request.tenant, check_id(query.after.encode())), 0, 1)
        if head is None:
            raise ApiError(404, "`after` names no conversation. It may have been deleted.", "not_found")
        after = query.after, head
    found = await store.conversations(request.tenant, query.limit + 1, after)
    return page([_summary(name, head) for name, head in found], query.limit)


async def create(request: Request) -> Json:
    body = await request.body(_Create)
    log = Log(request.memory.store, Key(request.tenant, f"conv_{secrets.token_hex(24)}"))
    messages = await messages_in(log, body.get("items") or [])

    async def build(log: Log) -> Draft:
        return await add_messages(Draft(log).note("metadata", body.get("metadata") or {}), messages)

    return await _describe(await request.memory.logs.write(log, build))


async def retrieve(request: Request) -> Json:
    return await _describe(await request.log())


async def update(request: Request) -> Json:
    body = await request.body(_Update)

    async def build(log: Log) -> Draft:
        return Draft(log).note("metadata", body["metadata"] or {})

    return await _describe(await request.memory.logs.write(await request.log(), build))


async def delete(request: Request) -> Json:
    if not await request.memory.delete(request.key):
        raise request.not_found()
    return {"id": request.key.id, "object": "conversation.deleted", "deleted": True}


async def rewind(request: Request) -> Json:
    count = (await request.body(_Rewind)).get("turns") or request.query(_Rewind).turns

    async def build(log: Log) -> Draft | None:
        log = log.copy()
        await log.reach_back(count)
        return (await Draft.begin(log, log.turns[-count:][0].entries[0])).note() if log.turns else None

    return await _describe(await request.memory.logs.write(await request.log(), build))


async def _describe(log: Log) -> Json:
    assert log.head
    metadata = await log.note(log.state.metadata, dict[str, str]) if log.state.metadata else {}
    return _summary(log.key.id, log.head) | {"metadata": metadata}


def _summary(name: str, head: Head) -> Json:
    times = {"created_at": head.created // 10**6, "updated_at": head.updated // 10**6}
    return {"id": name, "object": "conversation", **times, "turns": head.turns}

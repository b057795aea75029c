"""Calls on a conversation as a whole."""

import secrets
from typing import Annotated

from msgspec import Meta, Struct

from ..errors import ApiError
from ..history import Conversation, check_id, describe
from ..stores import Key
from ..support import Json
from .request import Request, page
from .transcript import Items, messages_in

Metadata = Annotated[
    dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]], Meta(max_length=16)
]


_KIND = {"object": "conversation"}


class IndexQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    after: str | None = None


class _Create(Struct):
    items: Items | None = None
    metadata: Metadata | None = None


class _Update(Struct):
    metadata: Metadata | None


class Rewind(Struct):
    turns: Annotated[int, Meta(ge=1)] = 1


class _RewindBody(Rewind, forbid_unknown_fields=True):
    pass


async def index(request: Request) -> Json:
    query, store = request.query(IndexQuery), request.memory.store
    after = None
    if query.after:
        head, _ = await store.tail(Key(request.tenant, check_id(query.after.encode())), 0, 1)
        if head is None:
            raise ApiError(404, "`after` names no conversation. It may have been deleted.", "not_found")
        after = query.after, head
    found = await store.conversations(request.tenant, query.limit + 1, after)
    return page([describe(name, head) | _KIND for name, head in found], query.limit)


async def create(request: Request) -> Json:
    body = await request.body(_Create)
    conversation = await request.memory.conversation(Key(request.tenant, f"conv_{secrets.token_hex(24)}"))
    messages = await messages_in(conversation, body.get("items") or [])
    await conversation.add(messages, body.get("metadata") or {})
    return await _describe(conversation)


async def retrieve(request: Request) -> Json:
    return await _describe(await request.conversation())


async def update(request: Request) -> Json:
    body = await request.body(_Update)
    conversation = await request.conversation()
    await conversation.add([], body["metadata"] or {})
    return await _describe(conversation)


async def delete(request: Request) -> Json:
    if not await request.memory.erase(request.key):
        raise request.not_found()
    return {"id": request.key.id, "object": "conversation.deleted", "deleted": True}


async def rewind(request: Request) -> Json:
    body = await request.body(_RewindBody)
    conversation = await request.conversation()
    await request.memory.rewind(conversation, body.get("turns") or request.query(Rewind).turns)
    return await _describe(conversation)


async def _describe(conversation: Conversation) -> Json:
    return conversation.describe() | _KIND | {"metadata": await conversation.metadata()}

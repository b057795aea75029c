"""Calls on a conversation as a whole."""

import secrets
from typing import Annotated

from msgspec import Meta, Struct

from ..history import Conversation, no_conversation
from ..support import Json
from .request import Request
from .transcript import Items, item_in_path, messages_in

Metadata = Annotated[
    dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]], Meta(max_length=16)
]


class _Create(Struct):
    items: Items | None = None
    metadata: Metadata | None = None


class _Update(Struct):
    metadata: Metadata | None


class Rewind(Struct):
    turns: Annotated[int, Meta(ge=1)] = 1


class _RewindBody(Rewind, forbid_unknown_fields=True):
    last_message_id: str | None = None


async def create(request: Request) -> Json:
    body = await request.body(_Create)
    key = request.actor.key(f"conv_{secrets.token_hex(24)}")
    conversation = await request.memory.conversation(key, request.actor)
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
    if not await request.memory.erase(request.key, request.actor):
        raise no_conversation(request.key.id)
    return {"id": request.key.id, "object": "conversation.deleted", "deleted": True}


async def rewind(request: Request) -> Json:
    body = await request.body(_RewindBody)
    conversation = await request.conversation()
    turns = body.get("turns") or request.query(Rewind).turns
    await request.memory.rewind(conversation, turns, body.get("last_message_id"))
    return await _describe(conversation)


async def erase_item(request: Request) -> Json:
    conversation = await request.conversation()
    with item_in_path():
        await request.memory.erase_message(conversation, request.ids[1])
    return await _describe(conversation)


async def _describe(conversation: Conversation) -> Json:
    log = conversation.log
    return conversation.describe() | {
        "object": "conversation",
        "metadata": await conversation.metadata(),
        "route": await conversation.last_route(),
        "revision": f"{log.last.id}_{log.length}",
    }

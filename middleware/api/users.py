"""Calls on an end user."""

from typing import Annotated

from msgspec import Meta, Struct

from ..errors import ApiError
from ..history import beyond_token, check_user
from ..support import Json
from .request import Request, page

_KIND = {"object": "user"}


class UsersQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    after: str | None = None


class _Note(Struct, forbid_unknown_fields=True):
    text: str


async def index(request: Request) -> Json:
    _refuse_tokens(request)
    query, actor, catalog = request.query(UsersQuery), request.actor, request.memory.catalog
    after = check_user(query.after.encode()) if query.after else ""
    if actor.user:
        own = await catalog.user(actor.tenant, actor.user) if actor.user > after else None
        rows, has_more = [own] if own else [], False
    else:
        rows, has_more = await catalog.users(actor.tenant, query.limit, after)
    return page([row | _KIND for row in rows], query.limit) | {"has_more": has_more}


async def retrieve(request: Request) -> Json:
    user = _user(request)
    if row := await request.memory.catalog.user(request.actor.tenant, user):
        return row | _KIND
    raise _no_user(user)


async def delete(request: Request) -> Json:
    user = _user(request)
    if not await request.memory.erase_user(request.actor.tenant, user):
        raise _no_user(user)
    return {"id": user, "object": "user.deleted", "deleted": True}


async def note(request: Request) -> Json:
    tenant, user = request.actor.tenant, _user(request)
    if not await request.memory.catalog.has_user(tenant, user):
        raise _no_user(user)
    return {"text": (await request.memory.notes.read(tenant, user)).text}


async def put_note(request: Request) -> Json:
    user = _user(request)
    text = (await request.body(_Note))["text"]
    await request.memory.notes.write(request.actor.tenant, user, text)
    return {"text": text}


async def mint_token(request: Request) -> Json:
    user = _user(request)
    return await request.host.mint_token(request.scope, user, await request.body(dict))


def _user(request: Request) -> str:
    """The user in the path, if the caller may act for them."""
    _refuse_tokens(request)
    user = request.ids[0]
    if not request.actor.may_act_for(user):
        raise _no_user(user)
    return user


def _refuse_tokens(request: Request) -> None:
    if request.actor.is_confined:
        raise beyond_token()


def _no_user(user: str) -> ApiError:
    return ApiError(404, f"There is no user with id {user!r}.", "not_found")

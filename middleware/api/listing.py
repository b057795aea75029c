"""Lists and searches conversations."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

from msgspec import Meta, Struct

from ..errors import ApiError
from ..history import Listed, check_id, check_user
from ..history.catalog import Filter, Page
from ..history.keys import MAX_NAME
from ..stores import Head
from ..support import Json
from .request import Request, page

_LATEST_TIME = 2**62


class ListQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    after: str | None = None
    cursor: str | None = None
    user: str | None = None
    prefix: Annotated[str, Meta(max_length=MAX_NAME)] = ""
    q: Annotated[str, Meta(max_length=200)] = ""


async def index(request: Request) -> Json:
    query, actor = request.query(ListQuery), request.actor
    user = actor.user if query.user is None else check_user(query.user.encode())
    found = Page([], None)
    if actor.may_act_for(user):
        wanted = Filter(actor.tenant, user, query.prefix, query.q)
        found = await request.memory.catalog.page(wanted, query.limit, await _start(request, query))
    listed = page([row | {"object": "conversation"} for row in found.rows], query.limit)
    listed.update(tenant=actor.tenant, user=actor.user or None, next_cursor=None)
    if found.last:
        listed.update(has_more=True, last_id=found.last.key.id, next_cursor=_cursor_at(found.last))
    return listed


async def _start(request: Request, query: ListQuery) -> Listed | None:
    if query.after and query.cursor:
        raise ApiError(400, "Give `after` or `cursor`, and not both.", "invalid_value")
    if query.cursor:
        return _place_in(query.cursor, request)
    if not query.after:
        return None
    key = request.actor.key(check_id(query.after.encode()))
    head, _ = await request.memory.store.tail(key, 0, 0)
    if head is None or not request.actor.may_open(head):
        raise ApiError(404, "`after` names no conversation. It may have been deleted.", "not_found")
    return Listed(key, head)


def _cursor_at(listed: Listed) -> str:
    """A place in the order, which holds whatever becomes of the conversation that was there."""
    return urlsafe_b64encode(f"{listed.head.updated} {listed.key.id}".encode()).decode().rstrip("=")


def _place_in(cursor: str, request: Request) -> Listed:
    try:
        time, conversation = urlsafe_b64decode(cursor + "==").split(b" ", 1)
        if 0 <= (updated := int(time)) < _LATEST_TIME:
            return Listed(request.actor.key(check_id(conversation)), Head(0, 0, 0, 0, updated))
    except (ValueError, ApiError):
        pass
    raise ApiError(400, "`cursor` must be the `next_cursor` of an earlier page.", "invalid_value")

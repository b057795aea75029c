"""Walks through a tenant's conversations, or one user's, latest first."""

from collections.abc import AsyncGenerator
from typing import NamedTuple

from ..stores import Head, Key, Store
from .keys import is_note

_FIRST_PAGE = 32
_LARGEST_PAGE = 1000


class Listed(NamedTuple):
    key: Key
    head: Head


async def walk(
    store: Store, tenant: str, user: str = "", after: Listed | None = None, with_notes: bool = False
) -> AsyncGenerator[Listed, None]:
    """Pages start small, for those who stop early. One that is written to meanwhile moves to the front."""
    place = (after.key.id, after.head) if after else None
    size = _FIRST_PAGE
    while True:
        page = await store.conversations(tenant, size, place, user)
        for log_id, head in page:
            if with_notes or not is_note(log_id):
                yield Listed(Key(tenant, log_id), head)
        if len(page) < size:
            return
        place = page[-1]
        size = min(_LARGEST_PAGE, size * 4)


async def front_page(
    store: Store, tenant: str, user: str, since: float, size: int = _FIRST_PAGE
) -> list[Listed]:
    """The latest logs: all that were written since a time in microseconds, and perhaps some more.

    They come in one page, of at least this `size`, so that none can move out of sight.
    """
    while True:
        page = await store.conversations(tenant, size, None, user)
        if len(page) < size or page[-1][1].updated < since:
            return [Listed(Key(tenant, log_id), head) for log_id, head in page]
        size *= 4


async def active_since(store: Store, tenant: str, user: str, since: float) -> list[Key]:
    """A user's conversations that were written since a time in seconds."""
    earliest = since * 1e6
    front = await front_page(store, tenant, user, earliest)
    return [key for key, head in front if head.updated >= earliest and not is_note(key.id)]

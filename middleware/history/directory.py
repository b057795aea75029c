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


async def active_since(store: Store, tenant: str, user: str, since: float) -> list[Key]:
    """A user's recent conversations. They come in one page, so that none can move out of sight."""
    size = _FIRST_PAGE
    while True:
        page = await store.conversations(tenant, size, None, user)
        recent = [log_id for log_id, head in page if head.updated >= since * 1e6]
        if len(recent) < size:
            return [Key(tenant, log_id) for log_id in recent if not is_note(log_id)]
        size *= 4

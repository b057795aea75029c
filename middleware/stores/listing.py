"""The order of conversations and of their owners, for a store that keeps its index in memory."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from itertools import islice

from .base import Head, Key

Place = tuple[int, str]  # A conversation's `updated` and id.


class Listing:
    """Sorted lists of places: one for each tenant, and one for each user. A `cutoff` hides older places."""

    def __init__(self) -> None:
        self._places: dict[tuple[str, str], list[Place]] = {}  # By tenant and user. "" is the whole tenant.
        self._users: dict[str, list[str]] = {}  # By tenant. Code points sort as their UTF-8 bytes do.

    def move(self, key: Key, old: Head | None, new: Head | None) -> None:
        """Follow a change of a conversation's head."""
        if new:  # First, so that a user with one conversation is not taken out and put back.
            self._add(key.tenant, "", (new.updated, key.id))
            if new.user:
                self._add(key.tenant, new.user, (new.updated, key.id))
        if old:
            self._remove(key.tenant, "", (old.updated, key.id))
            if old.user:
                self._remove(key.tenant, old.user, (old.updated, key.id))

    def newest(self, tenant: str, user: str, limit: int, below: Place | None, cutoff: int) -> list[str]:
        places = self._places.get((tenant, user), [])
        end = bisect_left(places, below) if below else len(places)
        start = max(end - limit, bisect_left(places, (cutoff, "")))
        return [id for _, id in reversed(places[start:end])]

    def users(self, tenant: str, limit: int, after: str, cutoff: int) -> list[str]:
        users = self._users.get(tenant, [])
        later = (users[index] for index in range(bisect_right(users, after), len(users)))
        return list(islice((user for user in later if self._is_live(tenant, user, cutoff)), limit))

    def tenants(self, cutoff: int) -> list[str]:
        return [tenant for tenant in self._users if self._is_live(tenant, "", cutoff)]

    def expired(self, cutoff: int) -> Iterator[Key]:
        for tenant in self._users:
            places = self._places[tenant, ""]
            for _, id in islice(places, bisect_left(places, (cutoff, ""))):
                yield Key(tenant, id)

    def clear(self) -> None:
        self._places.clear()
        self._users.clear()

    def _is_live(self, tenant: str, user: str, cutoff: int) -> bool:
        last_updated, _ = self._places[tenant, user][-1]
        return last_updated >= cutoff

    def _add(self, tenant: str, user: str, place: Place) -> None:
        if (tenant, user) not in self._places:
            self._places[tenant, user] = []
            insort(self._users.setdefault(tenant, []), user)
        insort(self._places[tenant, user], place)

    def _remove(self, tenant: str, user: str, place: Place) -> None:
        places = self._places[tenant, user]
        del places[bisect_left(places, place)]
        if places:
            return
        del self._places[tenant, user]
        users = self._users[tenant]
        del users[bisect_left(users, user)]
        if not users:
            del self._users[tenant]

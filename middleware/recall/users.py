"""An index for each active user: a copy of each of their newest conversations, the open one included.

Only the store's list of a user's conversations decides what is in it, and that list is read for every search.
A conversation is read again only if its head has changed. So what any replica has deleted or erased is gone
from the next search, at the cost of one call.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from ..history.keys import is_note
from ..history.log import Deleted, Log
from ..history.logs import Logs
from ..history.records import Turn
from ..stores import Key
from .corpus import Part
from .index import MAX_TOKENS, Index
from .indexes import Indexed

MOST_CONVERSATIONS = 500

_FEW_RECORDS = 4  # Read at first, of a conversation that is indexed,
_MANY_RECORDS = 64  # and of one that is not.
_BYTES_A_TOKEN = 48  # A generous figure for an index: English takes half of it.

_Name = tuple[str, str]  # A tenant and a user.


class _User:
    def __init__(self) -> None:
        self.conversations: dict[str, Indexed] = {}
        self.lock = asyncio.Lock()  # Held while they change, so that requests share the work.

    @property
    def size(self) -> int:
        return 1000 + sum([indexed.size for indexed in self.conversations.values()])


class UserIndexes:
    """The cached indexes of users. Any request may change one, so use it before the next `await`.

    An index takes on conversations until it has `enough_bytes`. None of them is larger than that.
    """

    def __init__(self, logs: Logs, enough_bytes: int) -> None:
        self._logs = logs
        self._enough_bytes = enough_bytes
        self._max_tokens = min(MAX_TOKENS, self._enough_bytes // _BYTES_A_TOKEN)  # Of one conversation.
        self._cache = logs.cache  # Others use it too, so each key of ours starts with `_User`.
        self._users: WeakValueDictionary[_Name, _User] = WeakValueDictionary()  # Cached, or in use.
        self._holders: WeakValueDictionary[Key, _User] = WeakValueDictionary()

    async def get(self, user: str, log: Log, revised: Sequence[Turn]) -> tuple[Index, list[Part]]:
        """The open conversation's index, as `Indexes` gives it, and the user's others, oldest first."""
        name = log.key.tenant, user
        held = self._users.setdefault(name, _User())
        async with held.lock:
            try:
                own = await self._update(held, log, revised)
                ids = await self._update_others(held, user, log.key, self._enough_bytes - own.size)
            finally:  # What was done for a client that has left is of use to the next.
                self._keep(name, held)
        others = [held.conversations.get(id) for id in reversed(ids)]
        return own.index, [indexed.part for indexed in others if indexed]

    def forget(self, key: Key) -> None:
        if holder := self._holders.pop(key, None):
            holder.conversations.pop(key.id, None)

    def forget_user(self, tenant: str, user: str) -> None:
        self._cache.pop((_User, (tenant, user)), None)
        self._users.pop((tenant, user), None)

    async def _update_others(self, held: _User, user: str, own: Key, room: int) -> list[str]:
        """Returns their ids, newest first. Any others are dropped."""
        ids = []
        for id, head in await self._logs.store.conversations(own.tenant, MOST_CONVERSATIONS, user=user):
            if room <= 0:
                break
            if id == own.id or is_note(id):
                continue
            indexed = held.conversations.get(id)
            if not (indexed and indexed.is_at(head)):
                indexed = await self._read(held, user, Key(own.tenant, id))
            if indexed:
                ids.append(id)
                room -= indexed.size
        for id in held.conversations.keys() - {own.id, *ids}:
            self.forget(Key(own.tenant, id))
        return ids

    async def _read(self, held: _User, user: str, key: Key) -> Indexed | None:
        """None if the conversation has gone since it was listed. Another user's may have its id by now."""
        with suppress(Deleted):
            is_new = key.id not in held.conversations
            log = await self._logs.peek(key, _MANY_RECORDS if is_new else _FEW_RECORDS)
            if log.head and log.head.user == user:
                return await self._update(held, log, in_thread=is_new and log.length > _FEW_RECORDS)
        return None

    async def _update(
        self, held: _User, log: Log, revised: Sequence[Turn] = (), in_thread: bool = False
    ) -> Indexed:
        key = log.key
        indexed = held.conversations.get(key.id) or Indexed(key, self._max_tokens)
        if indexed.is_at(log.head) and not revised:
            return indexed
        self.forget(key)  # It stays out while it changes, in case that is never finished.
        self._holders[key] = held
        await indexed.update(log, revised, in_thread)
        if self._holders.get(key) is held:  # Or it was deleted meanwhile.
            held.conversations[key.id] = indexed
        return indexed

    def _keep(self, name: _Name, held: _User) -> None:
        self._cache.pop((_User, name), None)
        if self._users.get(name) is held:  # Or the user was erased meanwhile.
            with suppress(ValueError):  # Larger than the whole cache.
                self._cache[_User, name] = held

"""Brings what is stored under the first key, while servers go on using it.

A rewrite that leaves the head as it is disturbs no turn. It is conditional on a head that was read before
the records were, so it cannot bring back text that was erased in between: an erasure adds a record.
"""

from collections import Counter
from dataclasses import dataclass, field

from ...errors import StoreError, UnreadableRecord
from ..base import Head, Key
from .keyring import name_on
from .store import EncryptedStore

_PAGE = 256  # Records in one rewrite.
_CONFLICTS = 200


@dataclass
class Renewal:
    """One pass over a store's logs, and what it has found."""

    store: EncryptedStore
    current: int = 0  # Records that were under the first key already.
    renewed: Counter[str] = field(default_factory=Counter)  # The others, by the key that they were under.
    unreadable: dict[Key, UnreadableRecord] = field(default_factory=dict)  # The first in each log.

    async def renew(self, key: Key) -> None:
        """Go through the records that a log has now. Unreadable ones are left as they are."""
        start, _ = await self.store.tail(key, 0, 0)
        if not start:
            return
        head, first, page, conflicts = start, 1, _PAGE, 0
        while first <= start.length:
            last = min(first + page - 1, start.length)
            if await self._renew_records(key, head, first, last):
                first, page, conflicts = last + 1, min(page * 2, _PAGE), 0
            else:  # A smaller step fits between the turns of a busy conversation.
                page, conflicts = max(page // 2, 1), conflicts + 1
            if conflicts > _CONFLICTS:
                raise StoreError(f"`{key.id}` is written to without a pause")
            if first <= start.length:
                latest, _ = await self.store.tail(key, 0, 0)
                if not latest or latest.generation != start.generation:
                    return
                head = latest

    async def _renew_records(self, key: Key, head: Head, first: int, last: int) -> bool:
        """False, with nothing changed, if the log no longer ends at `head`."""
        keyring = self.store.keyring
        replacements = {}
        found: Counter[str] = Counter()
        for seq, stored in enumerate(await self.store.inner.read(key, head.generation, first, last), first):
            try:
                record = keyring.decrypt(key, head.generation, seq, stored)
            except UnreadableRecord as error:
                self.unreadable.setdefault(key, error.with_traceback(None))
                continue
            name = name_on(stored)
            found[name] += 1
            if name != keyring.names[0]:
                replacements[seq] = record
        if replacements and not await self.store.rewrite(key, head, [], replacements):
            return False
        self.current += found.pop(keyring.names[0], 0)
        self.renewed.update(found)
        return True

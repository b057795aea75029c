"""The store protocol in terms of the shared statements. A dialect supplies the means to run them."""

import logging
import os
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import ClassVar

from ...support.work import HEAVY_BYTES, offload
from ..backend import SWEEP_SIZE, Backend
from ..base import Head, Key
from ..deletions import Mark, fingerprint, mark_cutoff
from . import statements
from .ordering import end_of, recency, scope
from .schema import Schema
from .statements import Params, Row

logger = logging.getLogger("backscroll.store")

Part = tuple[int, int, bytes]  # A record's number, a number that orders its parts, and the part's bytes.

_OWNED_AT_ONCE = 16  # Rows to read in search of users, before skipping the rest of the last one.
_LISTED_AT_ONCE = 256  # The same for tenants, which must all be found in one call's time.
_SHORT_ROW = 1500


class SQLStore(Backend):
    """What SQLite, PostgreSQL and MySQL have in common."""

    open_timeout = None  # A migration takes as long as the tables are large. A dialect bounds the rest.
    schema: ClassVar[Schema]
    part_size: ClassVar[int]
    tail_statement = statements.TAIL

    @abstractmethod
    async def _fetch(self, sql: str, params: Params) -> Sequence[Row]: ...

    @abstractmethod
    async def _change(self, sql: str, params: Params) -> int:
        """Run and commit one statement. Returns how many rows it changed."""

    @abstractmethod
    async def _append(self, params: Params, parts: list[Part]) -> bool:
        """In one transaction, `CREATE` or `ADVANCE`, and add the parts if that changed a row."""

    @abstractmethod
    async def _rewrite(self, params: Params, parts: list[Part]) -> bool:
        """In one transaction, `ADVANCE`, and if it finds the row, put the parts in place of their records."""

    @abstractmethod
    def _is_out_of_space(self, error: Exception) -> bool: ...

    async def _look_up(self, sql: str, params: Params) -> Sequence[Row]:
        """Fetch one small row by its key."""
        return await self._fetch(sql, params)

    async def _scrub(self) -> None:
        """Deal with what deleted rows left on disk, where the database lets us."""

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        rows = await self._fetch(self.tail_statement, self._params(key, after=after, limit=limit))
        if not rows:
            return None, []
        seq, _, _, *head = rows[0]
        if seq is None:
            return head_from(head), []
        return head_from(head), await _records_in(rows)

    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]:
        params = self._params(key, generation=generation, first=first, last=last)
        return await _records_in(await self._fetch(statements.READ, params))

    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool:
        expected = head.length - len(records)
        params = self._append_params(key, head, expected)
        is_heavy = sum(map(len, records)) > HEAVY_BYTES
        parts = await offload(is_heavy, lambda: self._split(enumerate(records, expected + 1)))
        if await self._append(params, parts):
            return True
        if expected > 0 or not self.ttl:
            return False
        if await self._change(statements.EXPIRE, params):  # An expired conversation held the id.
            await self._scrub()
        return await self._append(params, parts)

    async def rewrite(
        self, key: Key, head: Head, records: Sequence[bytes], replacements: Mapping[int, bytes]
    ) -> bool:
        expected = head.length - len(records)
        numbered = [*replacements.items(), *enumerate(records, expected + 1)]
        is_heavy = sum(len(record) for _, record in numbered) > HEAVY_BYTES
        parts = await offload(is_heavy, lambda: self._split(numbered))
        return await self._rewrite(self._append_params(key, head, expected), parts)

    async def conversations(
        self, tenant: str, limit: int, after: tuple[str, Head] | None, user: str
    ) -> list[tuple[str, Head]]:
        listed = scope(tenant, user)
        below = end_of(listed)
        if after:
            after_id, after_head = after
            below = recency(listed, after_head.updated, after_id)
        params = {"oldest": recency(listed, self.expiry_cutoff()), "below": below, "limit": limit}
        sql = statements.LIST_OWNED.format_map(self.schema.words) if user else statements.LIST
        rows = await self._fetch(sql, params)
        return [(id.decode(), head_from(head)) for id, *head in rows]

    async def users(self, tenant: str, limit: int, after: str) -> list[str]:
        start = end_of(scope(tenant, after)) if after else scope(tenant)
        params = {"start": start, "below": end_of(scope(tenant)), "limit": _OWNED_AT_ONCE}
        return await self._names_in_use(
            statements.OWNERS.format_map(self.schema.words), params, partial(scope, tenant), limit
        )

    async def tenants(self) -> list[str]:
        params = {"start": b"", "limit": _LISTED_AT_ONCE}
        return await self._names_in_use(statements.TENANTS, params, scope, sys.maxsize)

    async def _names_in_use(
        self, statement: str, params: Params, scope_of: Callable[[str], bytes], limit: int
    ) -> list[str]:
        """A seek for every few names, because SELECT DISTINCT would read all of their conversations."""
        cutoff = self.expiry_cutoff()
        names: list[str] = []
        while len(names) < limit:
            rows = await self._fetch(statement, params)
            names += dict.fromkeys(name.decode() for name, updated in rows if updated >= cutoff)
            if len(rows) < params["limit"]:
                break
            name, updated = rows[-1]
            last = scope_of(name.decode())
            params = params | {"start": end_of(last) if updated >= cutoff else recency(last, cutoff)}
        return names[:limit]

    async def delete(self, key: Key, mark: Mark) -> bool:
        marked = await self._try_to_mark(key, mark)
        existed = await self._erase(key)
        if marked:
            return existed
        if await self._try_to_mark(key, mark):  # The erasing may have made room.
            await self._erase(key)  # A first turn may have got in before the mark.
        else:
            logger.warning("The disk is too full to note a delete for turns that are under way.")
        return existed

    async def last_deletion(self, key: Key) -> int:
        params = {"fingerprint": fingerprint(key), "cutoff": mark_cutoff()}
        rows = await self._look_up(statements.LAST_MARK, params)
        return int(rows[0][0]) if rows else 0

    async def sweep(self) -> bool:
        if self.ttl and await self._remove_some_expired():
            return True
        await self._change(statements.SWEEP_MARKS, {"cutoff": mark_cutoff()})
        return False

    async def _remove_some_expired(self) -> bool:
        """Erase a batch of expired conversations. True if there may be more."""
        cutoff = self.expiry_cutoff()
        rows = await self._fetch(statements.EXPIRED, {"cutoff": cutoff, "limit": SWEEP_SIZE})
        for tenant, id in rows:
            await self._change(statements.EXPIRE, {"tenant": tenant, "id": id, "cutoff": cutoff})
        if rows:
            await self._scrub()
        return len(rows) == SWEEP_SIZE

    async def _try_to_mark(self, key: Key, mark: Mark) -> bool:
        """Store a deletion mark. False if there is no room for it."""
        params = {"fingerprint": fingerprint(key), "token": mark.token, "made": mark.made}
        try:
            await self._change(statements.MARK.format_map(self.schema.words), params)
        except self.errors as error:
            if self._is_out_of_space(error):
                return False
            raise
        return True

    async def _erase(self, key: Key) -> bool:
        params = self._params(key)
        existed = await self._change(statements.DELETE, params) > 0
        if self.ttl and not existed:
            await self._change(statements.EXPIRE, params)
        await self._scrub()  # Even if nothing was there: an earlier attempt may have stopped short of this.
        return existed

    def _trial_append(self, size: int) -> tuple[Params, list[Part]]:
        """A first append for a probe to roll back."""
        # Random, so that no replica waits for another's row, and the bytes cannot be compressed.
        key = Key("", os.urandom(16).hex())
        # Short rows and long ones take their space from different places, and either may be full.
        records = [os.urandom(_SHORT_ROW) for _ in range(size // _SHORT_ROW)]
        records.append(os.urandom(size))
        head = Head(generation=0, length=len(records), turns=0, created=0, updated=0)
        return self._append_params(key, head, expected=0), self._split(enumerate(records, 1))

    def _split(self, numbered: Iterable[tuple[int, bytes]]) -> list[Part]:
        """The records in parts, each numbered by its offset in its record."""
        size = self.part_size
        return [
            (seq, offset, record[offset : offset + size])
            for seq, record in numbered
            for offset in range(0, len(record), size)
        ]

    def _params(self, key: Key, **params: int) -> Params:
        return {
            "tenant": key.tenant.encode(),
            "id": key.id.encode(),
            "cutoff": self.expiry_cutoff(),
            **params,
        }

    def _append_params(self, key: Key, head: Head, expected: int) -> Params:
        owner = owner_recency = None
        if head.user:
            owner = head.user.encode()
            owner_recency = recency(scope(key.tenant, head.user), head.updated, key.id)
        return self._params(key) | {
            "expected": expected,
            "generation": head.generation,
            "length": head.length,
            "turns": head.turns,
            "created": head.created,
            "updated": head.updated,
            "recency": recency(scope(key.tenant), head.updated, key.id),
            "owner": owner,
            "owner_recency": owner_recency,
        }


def head_from(columns: Row) -> Head:
    generation, length, turns, created, updated, owner = columns
    return Head(generation, length, turns, created, updated, owner.decode() if owner else "")


async def _records_in(rows: Sequence[Row]) -> list[bytes]:
    """Whole records from rows that start with a `Part`."""
    return await offload(sum([len(row[2]) for row in rows]) > HEAVY_BYTES, lambda: _join(rows))


def _join(rows: Sequence[Row]) -> list[bytes]:
    # Sorted here, because a database would copy the bodies to sort them.
    ordered = sorted(rows, key=itemgetter(0, 1))
    return [b"".join([row[2] for row in parts]) for _, parts in groupby(ordered, itemgetter(0))]

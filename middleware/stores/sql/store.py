"""The store protocol in terms of the shared statements. A dialect supplies the means to run them."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import ClassVar

from msgspec.structs import asdict

from ...support.work import HEAVY_BYTES, offload
from ..backend import SWEEP, Backend, check_format
from ..base import Head, Key
from . import statements
from .statements import Params, Row

Part = tuple[int, int, bytes]  # seq, part, body

_NEVER = 2**63 - 1
_LONG = 256 << 10


class SQLStore(Backend):
    words: ClassVar[Mapping[str, str]]  # For the statements' `{names}`.
    part_size: ClassVar[int]

    @abstractmethod
    async def _fetch(self, sql: str, params: Params) -> Sequence[Row]: ...

    @abstractmethod
    async def _change(self, sql: str, params: Params) -> int:
        """Run and commit one statement. Returns how many rows it changed."""

    @abstractmethod
    async def _append(self, params: Params, parts: list[Part]) -> bool:
        """In one transaction, `CREATE` or `ADVANCE`, and add the parts if that changed a row."""

    async def _scrub(self) -> None:
        """Remove what deleted rows left on disk, where the database lets us."""

    async def tail(self, key: Key, after: int, limit: int) -> tuple[Head | None, list[bytes]]:
        rows = await self._fetch(statements.TAIL, self._params(key, after=after, limit=limit))
        if not rows:
            return None, []
        return Head(*rows[0][3:]), [] if rows[0][0] is None else _join(rows)

    async def read(self, key: Key, generation: int, first: int, last: int) -> list[bytes]:
        params = self._params(key, generation=generation, first=first, last=last)
        return _join(await self._fetch(statements.READ, params))

    async def append(self, key: Key, head: Head, records: Sequence[bytes]) -> bool:
        expected = head.length - len(records)
        recency = _recency(key.tenant, head.updated, key.id)
        params = self._params(key, expected=expected, recency=recency, **asdict(head))
        parts = await offload(
            sum(map(len, records)) > HEAVY_BYTES, lambda: self._split(records, expected + 1)
        )
        if await self._append(params, parts):
            return True
        if expected or not self.ttl:
            return False
        if await self._change(statements.EXPIRE, params):  # An expired conversation held the id.
            await self._scrub()
        return await self._append(params, parts)

    async def conversations(
        self, tenant: str, limit: int, after: tuple[str, Head] | None = None
    ) -> list[tuple[str, Head]]:
        oldest = _recency(tenant, self.horizon())
        below = _recency(tenant, after[1].updated, after[0]) if after else _recency(tenant, _NEVER)
        rows = await self._fetch(statements.LIST, {"oldest": oldest, "below": below, "limit": limit})
        return [(row[0].decode(), Head(*row[1:])) for row in rows]

    async def tenants(self) -> list[str]:
        return [row[0].decode() for row in await self._fetch(statements.TENANTS, {"horizon": self.horizon()})]

    async def delete(self, key: Key) -> bool:
        params = self._params(key)
        existed = await self._change(statements.DELETE, params) > 0
        if self.ttl and not existed:
            await self._change(statements.EXPIRE, params)
        await self._scrub()  # Even if nothing was there: an earlier attempt may have stopped short of this.
        return existed

    async def sweep(self) -> bool:
        horizon = self.horizon()
        rows = await self._fetch(statements.EXPIRED, {"horizon": horizon, "limit": SWEEP})
        for tenant, id in rows:
            await self._change(statements.EXPIRE, {"tenant": tenant, "id": id, "horizon": horizon})
        if rows:
            await self._scrub()
        return len(rows) == SWEEP

    async def _migrate(self, run: Callable[[str], Awaitable[Sequence[Row]]]) -> None:
        """Bring the schema up to date. The caller holds a lock that keeps other processes out."""
        await run(statements.VERSIONS.format_map(self.words))
        [(current,)] = await run(statements.VERSION)
        check_format(current)
        for version, steps in statements.MIGRATIONS.items():
            if version > current:
                for step in (*steps, statements.MIGRATED):
                    await run(step.format(version=version, **self.words))

    def _split(self, records: Sequence[bytes], first: int) -> list[Part]:
        parts: list[Part] = []
        for seq, record in enumerate(records, first):
            # A long record fills whole pages anyway, and fewer rows hold up other writers for less time.
            size = self.part_size if len(record) < _LONG else max(self.part_size, _LONG)
            parts += [(seq, at // size, record[at : at + size]) for at in range(0, len(record), size)]
        return parts

    def _params(self, key: Key, **params: int | bytes) -> Params:
        return {"tenant": key.tenant.encode(), "id": key.id.encode(), "horizon": self.horizon(), **params}


def _recency(tenant: str, updated: int, id: str = "") -> bytes:
    owner = tenant.encode()
    return len(owner).to_bytes(2) + owner + updated.to_bytes(8) + id.encode()


def _join(rows: Sequence[Row]) -> list[bytes]:
    # Sorted here, because a database would copy the bodies to sort them.
    ordered = sorted(rows, key=itemgetter(0, 1))
    return [b"".join([row[2] for row in parts]) for _, parts in groupby(ordered, itemgetter(0))]

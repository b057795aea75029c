"""The MySQL store. An append is a whole transaction, sent as one packet."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache, partial

from asyncmy.connection import Connection
from asyncmy.constants import ER
from asyncmy.errors import IntegrityError, InterfaceError, MySQLError, OperationalError

from ....support.deadline import Deadline
from ...backend import TIMEOUT
from ...pool import Pool
from .. import statements
from ..schema import MIGRATION_TIMEOUT, Schema
from ..statements import Params, Row
from ..store import Part, SQLStore
from .connecting import Connector

_WORDS = {
    "serial": "BIGINT AUTO_INCREMENT",
    "key": "VARBINARY(522)",
    "blob": "MEDIUMBLOB",
    "table": "ENGINE = InnoDB",
    "by_owner": "FORCE INDEX (backscroll_owners)",  # Or with stale statistics it may read the whole table.
    "unless_present": "ON DUPLICATE KEY UPDATE log = log",
    "on_same_fingerprint": "ON DUPLICATE KEY UPDATE",
}
# If the head did not move, @log is 0. The foreign key refuses that, which stops the transaction.
_BEGIN = f"""
    BEGIN; {{}};
    SET @log = IF(ROW_COUNT(), (SELECT log FROM backscroll_conversations WHERE {statements.KEY}), 0);"""
_CREATE = _BEGIN.format(statements.CREATE.format_map(_WORDS))
_ADVANCE = _BEGIN.format(statements.ADVANCE)
# An UPDATE that changes nothing counts no row, so a rewrite looks for its own.
_LOCK_LOG = f"SELECT log FROM backscroll_conversations WHERE {statements.AS_EXPECTED} FOR UPDATE"
_REMOVED_AT_ONCE = 1000

# One statement, so that it is made whole or not at all. Oracle's MySQL has no ADD COLUMN IF NOT EXISTS.
_ADD_OWNERS = [
    """SET @step = IF(
        EXISTS (
            SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE()
            AND table_name = 'backscroll_conversations' AND column_name = 'owner'
        ),
        'DO 0',
        'ALTER TABLE backscroll_conversations ADD COLUMN owner VARBINARY(256),
            ADD COLUMN owner_recency VARBINARY(779), ADD INDEX backscroll_owners (owner_recency)'
    )""",
    "PREPARE step FROM @step",
    "EXECUTE step",
    "DEALLOCATE PREPARE step",
]
_PACKET = 2**20  # Far below any usual max_allowed_packet, which one record may exceed.

_BROKEN = (OSError, EOFError, InterfaceError, OperationalError)


class MySQLStore(SQLStore):
    errors = (*_BROKEN, MySQLError)
    schema = Schema(_WORDS, "SHOW TABLES LIKE 'backscroll_migrations'", own_steps={3: _ADD_OWNERS})
    part_size = _PACKET // 4
    tail_statement = statements.TAIL_BY_SUBQUERY

    def __init__(self, url: str, ttl: float | None) -> None:
        super().__init__(ttl)
        connector = Connector(url)
        self._pool = Pool(connector.connect, _abort, _BROKEN)
        # A lock's name is server-wide, and at most 64 characters.
        digest = hashlib.md5(connector.database.encode(), usedforsecurity=False).hexdigest()
        self._lock_name = f"backscroll {digest}"

    async def open(self) -> None:
        async def is_current(connection: Connection) -> bool:
            return await self.schema.is_current(partial(_select, connection))

        async def migrate(connection: Connection) -> None:
            # The driver would log a note for each table that already exists.
            await _execute(connection, f"SET sql_notes = 0; DO GET_LOCK('{self._lock_name}', 3600)")
            await self.schema.migrate(partial(_select, connection))
            await _execute(connection, f"DO RELEASE_LOCK('{self._lock_name}')")

        with Deadline(TIMEOUT):
            if await self._pool.run(is_current):
                return
        with Deadline(MIGRATION_TIMEOUT):
            await self._pool.run(migrate)

    async def close(self) -> None:
        await self._pool.clear()

    def _is_out_of_space(self, error: Exception) -> bool:
        return isinstance(error, MySQLError) and error.args[0] in (ER.RECORD_FILE_FULL, ER.DISK_FULL)

    async def _fetch(self, sql: str, params: Params) -> Sequence[Row]:
        return await self._pool.run(lambda connection: _select(connection, _bind(sql, params)))

    async def _change(self, sql: str, params: Params) -> int:
        return await self._pool.run(lambda connection: _execute(connection, _bind(sql, params)))

    async def _append(self, params: Params, parts: list[Part]) -> bool:
        return await self._transact(params, parts, "COMMIT")

    async def _rewrite(self, params: Params, parts: list[Part]) -> bool:
        async def transact(connection: Connection) -> bool:
            await connection.begin()
            found = await _select(connection, _bind(_LOCK_LOG, params))
            if found:
                [(log,)] = found
                await _execute(connection, f"SET @log = {log:d}; {_bind(statements.ADVANCE, params)}")
                for packet in _replacing(parts):
                    await _execute(connection, packet)
            await connection.commit()
            return bool(found)

        return await self._pool.run(transact)

    async def probe(self, size: int) -> None:
        params, parts = self._trial_append(size)
        await self._transact(params, parts, "ROLLBACK")

    async def _transact(self, params: Params, parts: list[Part], ending: str) -> bool:
        begin = _bind(_ADVANCE if params["expected"] else _CREATE, params)

        async def send(connection: Connection) -> bool:
            try:
                for packet in _packets(begin, parts, ending):
                    await _execute(connection, packet)
            except IntegrityError:
                await connection.rollback()
                return False
            return True

        return await self._pool.run(send)


def _packets(begin: str, parts: list[Part], ending: str) -> Iterator[str]:
    """A transaction's text, in as few pieces as fit."""
    insert = "INSERT INTO backscroll_records VALUES"
    rows: list[str] = []
    size = 0
    for seq, part, body in parts:
        if size > _PACKET:
            yield f"{begin} {insert} {','.join(rows)}"
            begin, rows, size = "", [], 0
        rows.append(f"(@log, {seq}, {part}, {_literal(body)})")
        size += len(rows[-1])
    yield f"{begin} {insert} {','.join(rows)}; {ending}"


def _replacing(parts: list[Part]) -> Iterator[str]:
    """Statements that put these parts in place of all that their records have."""
    seqs = [str(seq) for seq, offset, _ in parts if offset == 0]
    for start in range(0, len(seqs), _REMOVED_AT_ONCE):
        some = ",".join(seqs[start : start + _REMOVED_AT_ONCE])
        yield f"DELETE FROM backscroll_records WHERE log = @log AND seq IN ({some})"
    if parts:
        yield from _packets("", parts, "DO 0")


async def _select(connection: Connection, sql: str) -> Sequence[Row]:
    cursor = connection.cursor()
    await cursor.execute(sql)
    return await cursor.fetchall()


async def _execute(connection: Connection, sql: str) -> int:
    cursor = connection.cursor()
    changed: int = await cursor.execute(sql)
    while await cursor.nextset():
        pass
    return changed


async def _abort(connection: Connection) -> None:
    connection.close()


def _bind(sql: str, params: Params) -> str:
    """The statement with its values as literals: several statements in one packet take no parameters."""
    return _template(sql).format_map({name: _literal(value) for name, value in params.items()})


def _literal(value: bytes | int | None) -> str:
    """Digits or hexadecimal, which need no escaping in any SQL mode or character set."""
    if value is None:
        return "NULL"
    return f"x'{value.hex()}'" if isinstance(value, bytes) else f"{value:d}"


@cache
def _template(sql: str) -> str:
    return statements.rewrite(sql, "{{{}}}".format)

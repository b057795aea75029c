"""`mysql://`, for MySQL and MariaDB. An append is a whole transaction, sent as one packet."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, ClassVar
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from asyncmy.connection import Connection
from asyncmy.constants import ER
from asyncmy.errors import IntegrityError, InterfaceError, MySQLError, OperationalError

from ..backend import login_refused
from ..pool import Pool
from . import statements
from .statements import Params, Row
from .store import Part, SQLStore

_WORDS = {
    "serial": "BIGINT AUTO_INCREMENT",
    "key": "VARBINARY(522)",
    "blob": "MEDIUMBLOB",
    "table": "ENGINE = InnoDB",
    "unless_present": "ON DUPLICATE KEY UPDATE log = log",
}
# If the head did not move, @log is 0. The foreign key refuses that, which stops the transaction.
_BEGIN = f"""
    BEGIN; {{}};
    SET @log = IF(ROW_COUNT(), (SELECT log FROM backscroll_conversations WHERE {statements.KEY}), 0);"""
_CREATE = _BEGIN.format(statements.CREATE.format_map(_WORDS))
_ADVANCE = _BEGIN.format(statements.ADVANCE)
_LOCK = "CONCAT('backscroll ', MD5(DATABASE()))"
_PACKET = 2**20  # Far below any usual max_allowed_packet, which one record may exceed.

_BROKEN = (OSError, EOFError, InterfaceError, OperationalError)


class MySQLStore(SQLStore):
    errors = (*_BROKEN, MySQLError)
    words: ClassVar = _WORDS
    part_size = _PACKET // 4

    def __init__(self, url: str, ttl: float | None) -> None:
        super().__init__(ttl)
        self._options = _options(url)
        self._pool = Pool(self._connect, _abort, _BROKEN)

    async def open(self) -> None:
        async def migrate(connection: Connection) -> None:
            # The driver would log a note for each table that already exists.
            await _execute(connection, f"SET sql_notes = 0; DO GET_LOCK({_LOCK}, 3600)")
            await self._migrate(partial(_select, connection))
            await _execute(connection, f"DO RELEASE_LOCK({_LOCK})")

        try:
            await self._pool.run(migrate)
        except MySQLError as error:
            if error.args[0] in (ER.ACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR, ER.BAD_DB_ERROR):
                raise login_refused() from None
            raise

    async def close(self) -> None:
        await self._pool.clear()

    async def _connect(self) -> Connection:
        connection = Connection(  # type: ignore[no-untyped-call]
            autocommit=True,
            init_command="SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",  # Takes no gap locks.
            **self._options,
        )
        try:
            await connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection

    async def _fetch(self, sql: str, params: Params) -> Sequence[Row]:
        return await self._pool.run(lambda connection: _select(connection, _bind(sql, params)))

    async def _change(self, sql: str, params: Params) -> int:
        return await self._pool.run(lambda connection: _execute(connection, _bind(sql, params)))

    async def _append(self, params: Params, parts: list[Part]) -> bool:
        async def transact(connection: Connection) -> bool:
            try:
                for packet in _packets(_bind(_ADVANCE if params["expected"] else _CREATE, params), parts):
                    await _execute(connection, packet)
            except IntegrityError:
                await connection.rollback()
                return False
            return True

        return await self._pool.run(transact)


def _packets(begin: str, parts: list[Part]) -> Iterator[str]:
    rows: list[str] = []
    size, insert = 0, "INSERT INTO backscroll_records VALUES"
    for seq, part, body in parts:
        if size > _PACKET:
            yield f"{begin} {insert} {','.join(rows)}"
            begin, rows, size = "", [], 0
        rows.append(f"(@log, {seq}, {part}, {_literal(body)})")
        size += len(rows[-1])
    yield f"{begin} {insert} {','.join(rows)}; COMMIT"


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
    """Several statements in one packet cannot take parameters, so values go in as literals."""
    return _template(sql).format_map({name: _literal(value) for name, value in params.items()})


def _literal(value: bytes | int) -> str:
    """Digits or hexadecimal, which need no escaping in any SQL mode or character set."""
    return f"x'{value.hex()}'" if isinstance(value, bytes) else f"{value:d}"


@cache
def _template(sql: str) -> str:
    return statements.rewrite(sql, "{{{}}}".format)


def _options(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    tls = {name: query.pop(f"ssl_{name}") for name in ("ca", "cert", "key") if f"ssl_{name}" in query}
    secure = ("false", "true").index(query.pop("ssl", "false").lower())
    options = {
        "host": parts.hostname,
        "port": parts.port,
        "user": unquote(parts.username or ""),
        "password": unquote_to_bytes(parts.password or ""),
        "database": unquote(parts.path[1:]),
        "unix_socket": query.pop("unix_socket", None),
        "allow_public_key_retrieval": query.pop("allow_public_key_retrieval", "") == "true",
        "ssl": tls or bool(secure) or None,
    }
    if query or not options["database"]:
        raise ValueError("an unknown option, or no database")
    return options

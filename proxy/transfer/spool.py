"""Holds what a file would add, so that all of it is checked before any of it is stored."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, msgpack

from middleware.history import Record, decode
from middleware.stores import Head, Key

from .bulk import PAGE, scratch

_PAGE_BYTES = 256 << 10
_SCHEMA = """
    CREATE TABLE conversations (number INTEGER PRIMARY KEY, tenant TEXT, id TEXT, body, UNIQUE (tenant, id));
    CREATE TABLE records (number INTEGER, seq INTEGER, body, PRIMARY KEY (number, seq));"""


class Incoming(Struct):
    """A conversation on its way in. `head` is what it will end with."""

    number: int  # The line on which it begins.
    key: Key
    head: Head
    stored: int = 0  # Records that are not to be written: the store has them, or they are to be left out.


_decode_incoming = msgpack.Decoder(Incoming).decode


class Spool:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute

    def __contains__(self, key: Key) -> bool:
        return bool(self._run("SELECT 1 FROM conversations WHERE tenant = ? AND id = ?", key).fetchone())

    def __iter__(self) -> Iterator[Incoming]:
        """In the file's order. `put` may be called meanwhile."""
        number, query = 0, "SELECT number, body FROM conversations WHERE number > ? ORDER BY number LIMIT ?"
        while page := self._run(query, (number, PAGE)).fetchall():
            yield from (_decode_incoming(body) for _, body in page)
            number = page[-1][0]

    def put(self, incoming: Incoming) -> None:
        row = incoming.number, *incoming.key, msgpack.encode(incoming)
        self._run("REPLACE INTO conversations VALUES (?, ?, ?, ?)", row)

    def add(self, number: int, seq: int, row: bytes) -> None:
        self._run("INSERT INTO records VALUES (?, ?, ?)", (number, seq, row))

    def record(self, number: int, seq: int) -> Record:
        (row,) = self._run("SELECT body FROM records WHERE number = ? AND seq = ?", (number, seq)).fetchone()
        return decode(row)

    def page(self, number: int, after: int) -> list[bytes]:
        """The next records, as many as suit one write."""
        rows, size = [], 0
        query = "SELECT body FROM records WHERE number = ? AND seq > ? ORDER BY seq LIMIT ?"
        for (row,) in self._run(query, (number, after, PAGE)):
            rows.append(row)
            if (size := size + len(row)) > _PAGE_BYTES:
                break
        return rows


@contextmanager
def spooling() -> Iterator[Spool]:
    with scratch(_SCHEMA) as database:
        yield Spool(database)

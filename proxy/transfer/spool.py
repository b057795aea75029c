"""Holds what a file would add, so that all of it is checked before any of it is stored.

A conversation's rows are its records if it comes from an export of ours, and otherwise its messages.
"""

import hashlib
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from msgspec import Struct

from middleware.history import Note, Record, decode
from middleware.messages import SYSTEM_ROLES, Message, calls_of, media_of, signature_of, text_of
from middleware.stores import Head, Key
from middleware.support import dumps, loader

from .bulk import PAGE, scratch

_PAGE_BYTES = 256 << 10
_SCHEMA = """
    CREATE TABLE conversations (number INTEGER PRIMARY KEY, tenant TEXT, id TEXT, body, UNIQUE (tenant, id));
    CREATE TABLE rows (number INTEGER, seq INTEGER, body, PRIMARY KEY (number, seq));
    CREATE TABLE seen (name PRIMARY KEY) WITHOUT ROWID;"""


class Preface(Struct):
    """What comes before a conversation's messages."""

    system: list[Message]
    metadata: dict[str, str]


class Incoming(Struct):
    """A conversation, or a user's note, on its way in."""

    number: int  # In an export, the line on which it begins.
    key: Key
    head: Head  # Its dates and owner, and as its length the number of its rows.
    size: int  # Of its rows, in bytes.
    preface: Preface | None = None  # None if its rows are records.
    note: Note | None = None
    is_optional: bool = False  # If it conflicts with the store, the rest of its file is still imported.
    found: Head | None = None  # What the store had when it was compared.
    stored: int = 0  # Rows that the store has.
    has_erased_text: bool = False  # Some of those rows hold what has since been erased from the store.

    @property
    def has_news(self) -> bool:
        return self.stored < self.head.length or bool(self.preface and self.preface.system)


_load_incoming = loader(Incoming)
_load_dated = loader(tuple[Message, int])


class Spool:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.numbers = count(1)
        self._run = database.execute

    def __contains__(self, key: Key) -> bool:
        return bool(self._run("SELECT 1 FROM conversations WHERE tenant = ? AND id = ?", key).fetchone())

    def __len__(self) -> int:
        return int(self._run("SELECT count(*) FROM conversations").fetchone()[0])

    def __iter__(self) -> Iterator[Incoming]:
        """In the file's order. `put` and `remove` may be called meanwhile."""
        number, query = 0, "SELECT number, body FROM conversations WHERE number > ? ORDER BY number LIMIT ?"
        while page := self._run(query, (number, PAGE)).fetchall():
            yield from (_load_incoming(body) for _, body in page)
            number = page[-1][0]

    def put(self, incoming: Incoming) -> None:
        row = incoming.number, *incoming.key, dumps(incoming)
        self._run("REPLACE INTO conversations VALUES (?, ?, ?, ?)", row)

    def remove(self, number: int) -> None:
        self._run("DELETE FROM conversations WHERE number = ?", (number,))

    def is_first(self, *name: str) -> bool:
        """Whether this is the first time that it is asked about this name."""
        return self._run("INSERT OR IGNORE INTO seen VALUES (?)", (dumps(name),)).rowcount == 1

    def add(self, number: int, seq: int, row: bytes) -> None:
        self._run("INSERT INTO rows VALUES (?, ?, ?)", (number, seq, row))

    def page(self, number: int, after: int) -> list[bytes]:
        """The next rows, as many as suit one write."""
        rows, size = [], 0
        query = "SELECT body FROM rows WHERE number = ? AND seq > ? ORDER BY seq LIMIT ?"
        for (row,) in self._run(query, (number, after, PAGE)):
            rows.append(row)
            if (size := size + len(row)) > _PAGE_BYTES:
                break
        return rows

    def record(self, number: int, seq: int) -> Record:
        (row,) = self._run("SELECT body FROM rows WHERE number = ? AND seq = ?", (number, seq)).fetchone()
        return decode(row)

    def dated_messages(self, number: int, after: int) -> list[tuple[Message, int]]:
        """A page of messages, each with its time."""
        return list(map(_load_dated, self.page(number, after)))

    def messages(self, number: int) -> Iterator[Message]:
        done = 0
        while page := self.dated_messages(number, done):
            yield from (message for message, _ in page)
            done += len(page)


class ChatSpooler:
    """Puts one conversation into a spool, a message at a time."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._number = next(spool.numbers)
        self._rows = 0
        self._size = 0
        self._system: list[Message] = []
        self._hash = hashlib.sha256()

    def add(self, message: Message, at: int) -> None:
        self._hash.update(dumps(gist(message)))
        if message["role"] in SYSTEM_ROLES:
            self._system.append(message)
        else:
            row = dumps((message, at))
            self._rows += 1
            self._size += len(row)
            self._spool.add(self._number, self._rows, row)

    def digest(self) -> str:
        """Stands for what has been said."""
        return self._hash.hexdigest()[:16]

    def finish(
        self, key: Key, user: str, metadata: dict[str, str], created: int, updated: int, is_optional: bool
    ) -> None:
        """Times are in seconds. One that is 0, or yet to come, is taken as now."""
        now = time.time_ns() // 1000
        created, updated = (min(seconds * 10**6 or now, now) for seconds in (created, updated))
        head = Head(0, self._rows, 0, min(created, updated), updated, user)
        preface = Preface(self._system, metadata)
        self._spool.put(Incoming(self._number, key, head, self._size, preface, is_optional=is_optional))


def gist(message: Message) -> tuple[object, ...]:
    """What two copies of a message have in common."""
    return message["role"], text_of(message), media_of(message), list(map(signature_of, calls_of(message)))


@contextmanager
def spooling() -> Iterator[Spool]:
    with scratch(_SCHEMA) as database:
        yield Spool(database)

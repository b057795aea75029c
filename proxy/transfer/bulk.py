"""Ways to go through any number of conversations in bounded memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

PAGE = 256


@contextmanager
def scratch(schema: str) -> Iterator[sqlite3.Connection]:
    """A private database that spills to a nameless file, so nothing is left however the process ends."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript(f"PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; {schema}")
            yield database
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot write a temporary file: {error}. Set TMPDIR to a folder with room.") from error

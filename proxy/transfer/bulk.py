"""Ways to go through any number of conversations in bounded memory."""

import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

from middleware.support import all_of

T = TypeVar("T")
R = TypeVar("R")

PAGE = 256
_AT_ONCE = 64  # Calls that overlap share a commit, and hide each other's round trips.
_BYTES_AT_ONCE = 1 << 20  # Bounds memory, and how long one call waits while the others compute.


async def each(
    work: Callable[[T], Awaitable[R]],
    items: Iterable[T],
    size_of: Callable[[T], int] = lambda _: 0,
    at_once: int = _AT_ONCE,
) -> AsyncIterator[R]:
    """`all_of`, a batch at a time. The results come in order."""
    for batch in _batches(items, size_of, at_once):
        for result in await all_of(map(work, batch)):
            yield result


def _batches(items: Iterable[T], size_of: Callable[[T], int], at_once: int) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) == at_once or size >= _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    yield batch


@contextmanager
def scratch(schema: str) -> Iterator[sqlite3.Connection]:
    """A private database that spills to a nameless file, so nothing is left however the process ends."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript(f"PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; {schema}")
            yield database
    except sqlite3.OperationalError as error:
        raise OSError(f"Cannot write a temporary file: {error}. Set TMPDIR to a folder with room.") from error

"""Keeps heavy work off the event loop, and unfinished work from being lost.

A thread alone is not enough, since one call into C holds the GIL to its end. So offloaded work makes no long
ones: there, `loads` and `dumps` go in pieces by themselves, and long text is best handled in slices.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

HEAVY_BYTES = 1 << 20  # Of JSON to parse or write.
HEAVY_TEXT = 64 << 10  # Of text to count or index.
SLICE = 64 << 10  # Characters or bytes that one call into C deals with in under a millisecond.

_AT_ONCE = 64  # Calls that overlap share a commit, and hide each other's round trips.
_BYTES_AT_ONCE = 1 << 20  # Bounds memory, and how long one call waits while the others compute.


class _Thread(threading.local):
    is_offloaded = False


this_thread = _Thread()
_shared_thread: ContextVar[asyncio.Lock | None] = ContextVar("shared_thread", default=None)


async def offload(heavy: bool, work: Callable[[], T]) -> T:
    """A thread costs more than most of our work does, so only heavy work gets one."""
    if not heavy:
        return work()
    async with _shared_thread.get() or nullcontext():
        return await asyncio.to_thread(_do_offloaded, work)


def _do_offloaded(work: Callable[[], T]) -> T:
    this_thread.is_offloaded = True
    try:
        return work()
    finally:
        this_thread.is_offloaded = False


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """The results of work done side by side. An error is raised only once none of it is under way.

    What it offloads takes turns: more threads would be no faster, and the event loop waits for each of them.
    """
    sharing = _shared_thread.set(asyncio.Lock())
    gathered = asyncio.gather(*work, return_exceptions=True)
    _shared_thread.reset(sharing)
    results = []
    for result in await gathered:
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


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


class Tasks:
    """Tasks that outlive their request, so that shutdown can wait for them."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # The request that would have been told of a failure may have gone.

    async def drain(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

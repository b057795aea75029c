"""Calls that arrive together, or while a batch is running, form a batch. A lone call waits for nothing."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from ..joining import Joining

T = TypeVar("T")
R = TypeVar("R")


class Batcher(Generic[T, R]):
    """A queue whose items are run up to `size` at a time, one batch after another."""

    def __init__(self, run: Callable[[list[T]], Awaitable[Sequence[R]]], size: int) -> None:
        self._run, self._size = run, size
        self._queue: list[tuple[T, asyncio.Future[R]]] = []
        self._task: asyncio.Task[None] | None = None
        self._joining = Joining()

    def submit(self, item: T) -> asyncio.Future[R]:
        """Queue an item. Cancelling the future withdraws the item, unless its batch has begun."""
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._queue.append((item, future))
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._work())
        return future

    async def drain(self) -> None:
        if self._task:
            await self._task

    async def _work(self) -> None:
        while self._queue:
            if len(self._queue) < self._size:
                await self._joining.let_others_join(self._queue)
            waiting = [(item, future) for item, future in self._queue if not future.done()]
            batch, self._queue = waiting[: self._size], waiting[self._size :]
            if batch:
                await self._run_batch(batch)

    async def _run_batch(self, batch: list[tuple[T, asyncio.Future[R]]]) -> None:
        try:
            results = await self._run([item for item, _ in batch])
        except Exception as error:  # It belongs to the callers.
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)

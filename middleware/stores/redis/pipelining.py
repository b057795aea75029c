"""Sends the commands of concurrent callers in one write, which spares both ends most of their system calls.

Commands that are given together form a batch. No batch waits for another, since each takes a connection of
its own. A batch is no transaction: each caller gets their own reply or error. If the pool repeats a batch on
a new connection, only the commands that are still unanswered go again.
"""

import asyncio
from functools import partial
from typing import Any

from hiredis import pack_command
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ReadOnlyError, ResponseError

from ..joining import Joining
from ..pool import Pool

Command = tuple[bytes | str | int, ...]
_Batch = dict["asyncio.Future[Any]", Command]


class Pipeliner:
    """Runs commands on a pool's connections, in batches."""

    def __init__(self, pool: Pool[AbstractConnection]) -> None:
        self._pool = pool
        self._joining = Joining()
        self._next: tuple[_Batch, asyncio.Task[None]] | None = None  # It has not begun, so more can join it.

    async def send(self, command: Command) -> Any:
        """The command's reply."""
        loop = asyncio.get_running_loop()
        if not self._next:
            batch: _Batch = {}
            self._next = batch, loop.create_task(self._run(batch))
        batch, task = self._next
        reply = loop.create_future()
        batch[reply] = command
        try:
            return await reply
        except asyncio.CancelledError:
            has_begun = not self._next or self._next[0] is not batch
            if has_begun and all(each.done() for each in batch):
                task.cancel()  # The server may have hung, and only callers have deadlines.
            raise

    async def _run(self, batch: _Batch) -> None:
        try:
            await self._joining.let_others_join(batch)
        finally:
            self._next = None
        try:
            if _unanswered(batch):
                await self._pool.run(partial(_exchange, batch))
        except Exception as error:  # It belongs to the callers.
            for reply in _unanswered(batch):
                reply.set_exception(error)


async def _exchange(batch: _Batch, connection: AbstractConnection) -> None:
    replies = _unanswered(batch)
    # The driver's own `pack_command` calls this one, after checks that cost more than it does.
    packed = [pack_command(batch[reply]) for reply in replies]  # type: ignore[arg-type]
    await connection.send_packed_command(packed, check_health=False)
    demotion = None
    for reply in replies:
        try:
            result = await connection.read_response()
        except ReadOnlyError as error:  # After a failover. A new connection may lead to the new primary.
            demotion = error
        except ResponseError as error:
            if not reply.done():
                reply.set_exception(error)
        else:
            if not reply.done():
                reply.set_result(result)
    if demotion:
        raise demotion


def _unanswered(batch: _Batch) -> list["asyncio.Future[Any]"]:
    return [reply for reply in batch if not reply.done()]

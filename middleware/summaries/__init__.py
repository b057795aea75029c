"""Folds old turns into the rolling summary, in the background."""

import asyncio
import logging
from contextlib import suppress

from cachetools import LRUCache

from ..errors import ApiError
from ..history.log import Deleted, Log
from ..history.logs import Logs
from ..prompt import Policy
from ..stores import Key
from .job import LONGEST_PAUSE, Ask, Job, is_due

__all__ = ["Ask", "Summarizer"]

logger = logging.getLogger("backscroll")

_AT_ONCE = 16


class Summarizer:
    """Runs at most one `Job` for each conversation, and backs off after a failure."""

    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._failures: LRUCache[Key, int] = LRUCache(4096)
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def start_if_due(self, log: Log, policy: Policy, ask: Ask) -> None:
        if await is_due(log, policy) and log.key not in self._running:
            task = self._running[log.key] = asyncio.create_task(self._run(log, policy, ask))
            task.add_done_callback(lambda _: self._running.pop(log.key))

    async def wait(self, key: Key, seconds: float) -> bool:
        """Give a running summary some time. False if none is running."""
        if task := self._running.get(key):
            await asyncio.wait([task], timeout=seconds)
        return task is not None

    def cancel(self, key: Key) -> None:
        if task := self._running.get(key):
            task.cancel()

    async def close(self) -> None:
        for key in self._running:
            self.cancel(key)
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    async def _run(self, log: Log, policy: Policy, ask: Ask) -> None:
        failures = self._failures.get(log.key, 0)
        job = Job(self._logs, log, policy, ask, failures)
        pause = 0
        try:
            async with self._slots:
                await job.run()
            self._failures.pop(log.key, None)
        except Deleted:
            pass
        except ApiError as error:
            self._failures[log.key] = failures + 1
            pause = min(LONGEST_PAUSE, 2 ** (failures + 1))
            # The error's message may quote the conversation.
            cause = f"{error.status} {str(error.error['code'])[:60]}"
            logger.warning("A summary failed (%s). A turn will retry it after %s s.", cause, pause)
        finally:
            with suppress(ApiError):
                await job.release(pause)

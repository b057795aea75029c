"""Folds old turns into the rolling summary, in the background.

- status.py      whether a summary is due, being written or failing, as the log tells it
- job.py         one run: claims the work, folds the turns in batches, and publishes each result
- transcript.py  the turns as text, in pieces of any size
- writer.py      has the model extend the summary with each piece, within the model's window
- replacing.py   whether an answer may take the summary's place
- wording.py     what we say to the model
- model.py       the model, and what its answers have taught
"""

import asyncio
import logging
from contextlib import suppress

from cachetools import LRUCache

from ..errors import ApiError
from ..history.log import Deleted, Log
from ..history.logs import Logs
from ..prompt import MemoryPrompt, Policy
from ..stores import Key
from ..support import Observer
from .job import Job
from .model import Answer, FindModel, Habits, SummaryModel
from .status import awaited_summary, may_start, policy_within, status_of
from .writer import Writer

__all__ = ["Answer", "FindModel", "Summarizer", "SummaryModel", "awaited_summary", "status_of"]

logger = logging.getLogger("backscroll")

_AT_ONCE = 16


class Summarizer:
    """Runs at most one `Job` for each conversation."""

    def __init__(self, logs: Logs, observer: Observer) -> None:
        self._logs = logs
        self._observer = observer
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._habits: LRUCache[str, Habits] = LRUCache(1024)  # By the model's name.
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def start_if_due(
        self, log: Log, policy: Policy, prompt: MemoryPrompt, find_model: FindModel
    ) -> None:
        """`prompt` is the conversation's latest, and shows how much room its history has."""
        policy = policy_within(policy, prompt)
        if await may_start(log, policy) and log.key not in self._running:
            task = self._running[log.key] = asyncio.create_task(self._run(log, policy, find_model))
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

    async def _run(self, log: Log, policy: Policy, find_model: FindModel) -> None:
        with self._observer.job("summarize", log.key.tenant, log.key.id):
            await self._summarize(log, policy, find_model)

    async def _summarize(self, log: Log, policy: Policy, find_model: FindModel) -> None:
        job = Job(self._logs, log, policy)
        failure = None
        try:
            async with self._slots:
                if await job.claim():
                    model = await find_model()
                    habits = self._habits.setdefault(model.name, Habits())
                    await job.run(Writer(model, habits, policy, log.cache))
        except Deleted:
            pass
        except ApiError as error:
            failure = error
            # The error's message may quote the conversation.
            cause = f"{error.status} {str(error.error['code'])[:60]}"
            logger.warning("A summary failed (%s). A later turn will retry it.", cause)
        except Exception:  # No request is above this task to report it.
            failure = ApiError(500, "The server failed unexpectedly.")
            logger.exception("A summary failed unexpectedly. A later turn will retry it.")
        finally:
            with suppress(ApiError):
                await job.release(failure)

"""Brings one conversation's summary up to date.

A process first writes a claim to the log, so that replicas do not pay for the same summary. It renews the
claim for as long as the model takes, so a claim runs out only when its process has died. A failure is
written to the log too, with its cause and a pause that all replicas keep to.
"""

import asyncio
import time
from bisect import bisect_right
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial

from ..errors import ApiError, StoreError
from ..history.draft import Draft
from ..history.log import Log
from ..history.logs import Build, Logs
from ..history.records import Failure, Spent, Summary, Turn
from ..messages.tokens import count
from ..prompt import Policy
from ..prompt.cut import Cut, older_half, summary_due
from .status import CAUSE_CHARACTERS, LONGEST_PAUSE, last_failure, may_start
from .transcript import Transcript
from .writer import Writer

LEASE = 60

_CODE_CHARACTERS = 60


class Job:
    """One run of summary calls: `claim`, then `run`, and `release` whatever happens."""

    def __init__(self, logs: Logs, log: Log, policy: Policy) -> None:
        self._logs = logs
        self._log = log
        self._policy = policy
        self._claimed = False
        self._writer: Writer | None = None
        self._stored_spent = Spent()
        self._read_at = log.length  # The log's length when we read the turns.
        self._last_read = 0
        self._live_through = 0  # No record up to this one has been superseded since we read the turns.

    async def claim(self) -> bool:
        """Take on the work, unless another process has, or it is no longer due."""

        async def build(log: Log) -> Draft | None:
            self._claimed = await may_start(log, self._policy)
            return await _with_new_lease(log) if self._claimed else None

        await self._write(build)
        return self._claimed

    async def run(self, writer: Writer) -> None:
        self._writer = writer
        while self._claimed:
            log = self._log.copy()  # The backlog may be long, and should not stay in the cache.
            self._read_at = self._last_read = self._live_through = log.length
            _, summary = await log.summary()
            uncovered = Cut(summary.turn + 1 if summary else 1)
            await log.reach(uncovered.reaches_past)
            turns = older_half(self._policy, uncovered.apply(log.turns)) if log.turns else []
            if not turns:
                return
            await self._cover(writer, turns, summary.text if summary else "", log.state.summary)
            if writer.failure:
                raise writer.failure

    async def release(self, error: ApiError | None) -> None:
        """Give up the claim, and record the error that ended the run, if one did."""

        async def build(log: Log) -> Draft:
            draft = Draft(log)
            draft.set(claim=0)
            if error is None or self._is_outdated(log):  # The error may quote what has been erased.
                return draft.note()
            return draft.note("failure", _failure(error, await last_failure(log)))

        if self._claimed:
            await self._write(build)

    async def _cover(self, writer: Writer, turns: list[Turn], text: str, previous: int) -> None:
        """Fold turns in, a batch at a time, and publish the summary after each."""
        while turns and self._claimed:
            size = _how_many_fit(turns, writer.room_beside(text))
            batch, turns = turns[:size], turns[size:]
            transcript = await asyncio.to_thread(Transcript, batch)
            text = await self._keeping_claim(writer.fold(text, transcript))
            end = batch[-1].entries[-1]
            summary = Summary(text, count(text), end.record.turn, end.seq, end.record.total, previous)
            await self._write(partial(self._publish, summary, bool(turns)))
            writer.forget_progress()
            previous = self._log.state.summary

    async def _keeping_claim(self, work: Coroutine[None, None, str]) -> str:
        task = asyncio.create_task(work)
        try:
            while True:
                await asyncio.wait([task], timeout=LEASE / 2)
                if task.done():
                    return task.result()
                with suppress(StoreError):  # The store may be back by the time that the answer comes.
                    await self._write(_with_new_lease)
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _publish(self, summary: Summary, more_to_fold: bool, log: Log) -> Draft | None:
        """The summary is dropped if, meanwhile, its turns were changed or another one was written."""
        async for entry in log.scan(self._last_read + 1):
            self._last_read = entry.seq
            if entry.record.parent != entry.seq - 1:
                self._live_through = min(self._live_through, entry.record.parent)
        is_valid = log.state.summary == summary.previous and summary.through <= self._live_through
        is_valid = is_valid and not self._is_outdated(log)
        await log.reach_back(1)
        # Turns may have piled up while we worked, and no other request may come to notice.
        has_more = more_to_fold or summary_due(self._policy, log.turns[-1], summary)
        has_failed = bool(self._writer and self._writer.failure)  # `release` is still to record that.
        self._claimed = is_valid and (has_more or has_failed)
        draft = Draft(log)
        draft.set(claim=int(time.time()) + LEASE if self._claimed else 0)
        if not has_failed:
            draft.set(failure=0)
        return draft.note("summary", summary) if is_valid else draft.note()

    def _is_outdated(self, log: Log) -> bool:
        """Whether a message has been erased since we read the turns."""
        return log.state.erased > self._read_at

    async def _write(self, build: Build) -> None:
        """Each write adds the usage of the calls since the last one."""
        spent = self._writer.spent if self._writer else Spent()

        async def with_usage(log: Log) -> Draft | None:
            if draft := await build(log):
                draft.spend(spent - self._stored_spent)
            return draft

        self._log = await self._logs.write(self._log, with_usage, len(self._log.turns))
        self._stored_spent = spent


async def _with_new_lease(log: Log) -> Draft:
    draft = Draft(log)
    draft.set(claim=int(time.time()) + LEASE)
    return draft.note()


def _how_many_fit(turns: list[Turn], tokens: int) -> int:
    """At least one, since a turn that is too large by itself goes in pieces."""
    return max(1, bisect_right(turns, turns[0].before + tokens, key=lambda turn: turn.before + turn.tokens))


def _failure(error: ApiError, earlier: Failure | None) -> Failure:
    attempts = earlier.attempts + 1 if earlier else 1
    pause = min(LONGEST_PAUSE, 2 ** min(attempts, 10))
    code = str(error.error["code"])[:_CODE_CHARACTERS] if error.error["code"] else None
    message = str(error)[:CAUSE_CHARACTERS]
    return Failure(error.status, code, message, attempts, int(time.time()) + pause)

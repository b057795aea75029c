"""Like `asyncio.timeout`, but cheaper: a turn sets five, and a stream moves one for each chunk.

Nearly every deadline is met, so none has a timer of its own. Those of one event loop share an alarm, which
is set for the earliest. When it rings, it expires those that are due, and is set for the earliest again.

A cancellation can be lost: `asyncio.wait_for`, which drivers use, drops one that comes with its result. So a
block that is out of time is cancelled again until it ends, and `raise_lost_cancellation` finds anyone else's.
"""

import asyncio
from contextvars import Context
from functools import lru_cache
from math import inf
from time import monotonic

_PRECISION = 0.001  # Seconds. A loop's timers may ring this much too early.
_CLEAN_UP_SECONDS = 0.5  # Between one cancellation and the next.


class Deadline:
    """A block that raises TimeoutError once `seconds` pass without a `renew`, or on `expire`."""

    def __init__(self, seconds: float = inf) -> None:
        self.expired = False
        self._seconds = seconds

    def __enter__(self) -> "Deadline":
        task = asyncio.current_task()
        assert task
        self._task = task
        self._earlier_cancellations = task.cancelling()
        self.due = monotonic() + self._seconds
        self._alarm = alarm = _alarm_of(task.get_loop())
        alarm.deadlines.add(self)
        if self.due < alarm.due:
            alarm.set(self.due)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._alarm.deadlines.discard(self)
        if self.expired:
            cancelled_by_us_alone = self._task.uncancel() <= self._earlier_cancellations
            if cancelled_by_us_alone and kind is asyncio.CancelledError:
                raise TimeoutError

    def renew(self) -> None:
        self.due = monotonic() + self._seconds

    def expire(self) -> None:
        self._alarm.deadlines.discard(self)
        self.cancel_block()

    def raise_lost_cancellation(self) -> None:
        """Call after a block that ended well. Raises CancelledError if it was cancelled from outside."""
        if self._task.cancelling() > self._earlier_cancellations:
            raise asyncio.CancelledError

    def cancel_block(self) -> None:
        if self.expired:
            self._task.uncancel()  # They all count as one.
        self.expired = True
        self._task.cancel()


class _Alarm:
    """One timer, which rings no later than any of its deadlines is due."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.deadlines: set[Deadline] = set()
        self.due = inf
        self._loop = loop
        self._timer: asyncio.TimerHandle | None = None

    def set(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self.due = due
        if due < inf:  # In an empty context, or the timer would keep some request's variables alive.
            self._timer = self._loop.call_later(due - monotonic(), self._ring, context=Context())

    def _ring(self) -> None:
        now = monotonic()
        for deadline in self.deadlines:
            if deadline.due <= now + _PRECISION:
                deadline.cancel_block()
                deadline.due = now + _CLEAN_UP_SECONDS
        self.set(min([deadline.due for deadline in self.deadlines], default=inf))


_alarm_of = lru_cache(16)(_Alarm)  # One that is forgotten still serves the deadlines that it has.

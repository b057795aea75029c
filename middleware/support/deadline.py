"""Like `asyncio.timeout`, but cheaper: a turn sets five, and a stream moves one for each chunk."""

import asyncio
from time import monotonic


class Deadline:
    """A block that raises TimeoutError once `seconds` pass without a `renew`, or on `expire`."""

    expired = False
    _timer: asyncio.TimerHandle | None = None

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds = seconds

    def __enter__(self) -> "Deadline":
        task = asyncio.current_task()
        assert task
        self._task = task
        self._earlier_cancellations = task.cancelling()
        self._renewed = monotonic()
        if self._seconds is not None:
            self._timer = task.get_loop().call_later(self._seconds, self._check, self._seconds)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self.expired:
            cancelled_by_us_alone = self._task.uncancel() <= self._earlier_cancellations
            if cancelled_by_us_alone and kind is asyncio.CancelledError:
                raise TimeoutError

    def renew(self) -> None:
        self._renewed = monotonic()

    def expire(self) -> None:
        self.expired = True
        self._task.cancel()

    def _check(self, seconds: float) -> None:
        left = self._renewed + seconds - monotonic()
        if left > 0.001:
            self._timer = self._task.get_loop().call_later(left, self._check, seconds)
        else:
            self.expire()

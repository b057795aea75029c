import asyncio
from contextlib import suppress

import pytest

from middleware.support.deadline import Deadline


async def test_it_expires_unless_renewed():
    rounds = 0
    with pytest.raises(TimeoutError), Deadline(0.3) as deadline:
        for pause in [0.1] * 5 + [5]:
            await asyncio.sleep(pause)
            deadline.renew()
            rounds += 1
    assert (rounds, asyncio.current_task().cancelling()) == (5, 0)


async def test_it_ends_a_block_that_lost_its_first_cancellation():
    with pytest.raises(TimeoutError), Deadline(0.01):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(5)
        await asyncio.sleep(5)
    assert asyncio.current_task().cancelling() == 0


async def test_an_outer_deadline_passes_through_an_inner_one():
    with pytest.raises(TimeoutError), Deadline(0.01) as outer, Deadline(5) as inner:
        await asyncio.sleep(5)
    assert (outer.expired, inner.expired) == (True, False)


async def test_a_cancellation_is_not_taken_for_a_timeout():
    async def work():
        with Deadline() as deadline:
            deadline.expire()
            asyncio.current_task().cancel()
            await asyncio.sleep(5)

    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(work())


async def test_deadlines_expire_each_in_its_turn_whatever_the_order_they_were_set_in():
    expired = []

    async def wait(seconds):
        with pytest.raises(TimeoutError), Deadline(seconds):
            await asyncio.sleep(5)
        expired.append(seconds)

    with Deadline(0.01):  # It is met, and the alarm that it set rings for nothing.
        pass
    await asyncio.gather(wait(0.6), wait(-1), wait(0.3))
    await wait(0.02)
    assert expired == [-1, 0.3, 0.6, 0.02]

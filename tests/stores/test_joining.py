"""On a busy server, calls to a store that come one after another share a batch. A lone call does not wait."""

import asyncio
from itertools import count

import pytest

from middleware.stores import joining
from middleware.stores.sql.batch import Batcher


@pytest.fixture
def batches():
    return []


@pytest.fixture
def batcher(batches, monkeypatch):
    async def run(items):
        batches.append(items)
        return items

    monkeypatch.setattr(joining, "monotonic", lambda: 0)
    return Batcher(run, 64)


async def make_busy(batcher, batches):
    await asyncio.gather(*map(batcher.submit, range(joining.CROWD)))
    batches.clear()


async def trickle(batcher, items):
    """Submits an item in each round of the event loop."""
    results = []
    for item in items:
        results.append(batcher.submit(item))
        await asyncio.sleep(0)
    return await asyncio.gather(*results)


async def test_calls_that_keep_coming_share_a_batch(batcher, batches):
    await make_busy(batcher, batches)
    assert await trickle(batcher, range(20)) == list(range(20))
    assert batches == [list(range(20))]


async def test_a_lone_call_does_not_wait_once_the_crowd_has_gone(batcher, batches):
    await make_busy(batcher, batches)
    await batcher.submit("first")
    second = batcher.submit("second")
    await asyncio.sleep(0)
    assert second.result() == "second"


async def test_a_batch_goes_on_time_though_calls_never_stop(batcher, batches, monkeypatch):
    await make_busy(batcher, batches)
    tenths = count()
    monkeypatch.setattr(joining, "monotonic", lambda: next(tenths) * joining.MOST_SECONDS / 10)
    assert await trickle(batcher, range(50)) == list(range(50))
    assert joining.CROWD < max(map(len, batches)) <= 11


async def test_a_call_that_is_withdrawn_while_others_join_is_not_run(batcher, batches):
    await make_busy(batcher, batches)
    withdrawn = batcher.submit("withdrawn")
    await asyncio.sleep(0)
    withdrawn.cancel()
    await batcher.drain()
    assert await batcher.submit("kept") == "kept"
    assert batches == [["kept"]]

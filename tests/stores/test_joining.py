"""Calls to a store that come one after another share a batch, and none waits long for the others."""

import asyncio
from itertools import count

from middleware.stores import joining
from middleware.stores.sql.batch import Batcher


def recording_batcher(size):
    batches = []

    async def run(items):
        batches.append(items)
        return items

    return Batcher(run, size), batches


async def trickle(batcher, items):
    """Submits an item in each round of the event loop."""
    results = []
    for item in items:
        results.append(batcher.submit(item))
        await asyncio.sleep(0)
    return await asyncio.gather(*results)


async def test_calls_that_keep_coming_share_a_batch(monkeypatch):
    monkeypatch.setattr(joining, "monotonic", lambda: 0)
    batcher, batches = recording_batcher(64)
    assert await trickle(batcher, range(20)) == list(range(20))
    assert batches == [list(range(20))]


async def test_a_lone_call_waits_for_no_timer(monkeypatch):
    monkeypatch.setattr(joining, "monotonic", lambda: 0)
    batcher, _ = recording_batcher(64)
    result = batcher.submit("only")
    for _ in range(5):
        await asyncio.sleep(0)
    assert result.result() == "only"


async def test_a_batch_goes_on_time_though_calls_never_stop(monkeypatch):
    quarters = count()
    monkeypatch.setattr(joining, "monotonic", lambda: next(quarters) * joining.MOST_SECONDS / 4)
    batcher, batches = recording_batcher(64)
    assert await trickle(batcher, range(50)) == list(range(50))
    assert max(map(len, batches)) <= 5


async def test_a_call_that_is_withdrawn_while_others_join_is_not_run():
    batcher, batches = recording_batcher(64)
    withdrawn = batcher.submit("withdrawn")
    await asyncio.sleep(0)
    withdrawn.cancel()
    await batcher.drain()
    assert await batcher.submit("kept") == "kept"
    assert batches == [["kept"]]

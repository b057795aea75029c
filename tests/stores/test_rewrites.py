"""Replacing records, on every back end."""

import asyncio
import random
import re
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from middleware.errors import StoreError
from middleware.stores import Key
from tests.servers import PERSISTENT, on
from tests.stores.helpers import (
    KEY,
    everything,
    everything_kept,
    files_limited_to,
    following,
    now,
    on_disk,
    record,
    write,
)

ROOT = Path(__file__).parents[2]


async def test_a_rewrite_replaces_and_appends_in_one_step(store):
    other = await write(store, Key("acme", "other"), record(1), record(2))
    await write(store, KEY, record(1), record("long" * 2000))
    head = await write(store, KEY, record(3), record(4))
    await store.tail(KEY, 0, 9)
    head = following(head, 2)
    assert await store.rewrite(KEY, head, [record(5), record(6)], {4: record("x" * 5000), 2: record("")})
    expected = [record(1), record(""), record(3), record("x" * 5000), record(5), record(6)]
    assert await store.tail(KEY, 0, 9) == (head, expected)
    assert await store.conversations("acme", 9) == [("chat", head), ("other", other)]
    await write(store, KEY, record(7))
    assert await store.read(KEY, head.generation, 1, 9) == [*expected, record(7)]
    assert await everything(store, Key("acme", "other")) == [record(1), record(2)]


async def test_a_rewrite_may_leave_the_head_as_it_is_and_a_turn_under_way_still_lands(store):
    head = await write(store, KEY, record(1), record(2))
    assert await store.rewrite(KEY, head, [], {2: record("two")})
    assert await store.rewrite(KEY, head, [], {})
    assert await store.tail(KEY, 0, 9) == (head, [record(1), record("two")])
    assert await store.append(KEY, following(head), [record(3)])


async def test_a_rewrite_is_conditional(connect):
    store = await connect(ttl=3600)
    assert not await store.rewrite(KEY, following(None), [record("no log")], {})
    head = await write(store, KEY, record(1), record(2))
    for wrong in replace(head, generation=head.generation ^ 1), replace(head, length=1), following(head):
        assert not await store.rewrite(KEY, wrong, [], {1: record("no")})
    assert not await store.rewrite(KEY, head, [record("no")], {1: record("no")})
    for seq in 0, 3:
        with pytest.raises(ValueError, match="already stored"):
            await store.rewrite(KEY, following(head), [record(3)], {seq: record("no")})
    assert await store.tail(KEY, 0, 9) == (head, [record(1), record(2)])
    await store.delete(KEY)
    assert not await store.rewrite(KEY, head, [], {1: record("no")})
    expired = await write(store, KEY, record(1), updated=1)
    assert not await store.rewrite(KEY, replace(expired, updated=now()), [], {1: record("no")})
    assert await store.tenants() == []


async def test_readers_and_rivals_never_see_half_a_rewrite(store):
    head = await write(store, KEY, *[record("start")] * 6)

    async def rewrite(letter):
        for size in 1, 3000, 300_000, 10:
            assert await store.rewrite(KEY, head, [], dict.fromkeys(range(1, 7), record(letter * size)))

    rewriting = asyncio.gather(*map(rewrite, "abc"))
    while True:
        finished = rewriting.done()
        _, records = await store.tail(KEY, 0, 6)
        assert records == [records[0]] * 6
        if finished:
            break
        await asyncio.sleep(0.001)
    await rewriting
    assert records[0] in [record(letter * 10) for letter in "abc"]


async def test_the_largest_rewrites(store):
    head = await write(store, KEY, record("x" * 2**22), *map(record, range(5000)))
    new = [record(""), record(random.randbytes(2**22).hex()), *(record(f"{n:0200}") for n in range(4999))]
    assert await store.rewrite(KEY, head, [], dict(enumerate(new, 1)))
    assert await everything(store) == new


@on(*PERSISTENT)
async def test_a_rewrite_is_stored(store, connect):
    await write(store, KEY, record(1), record(2))
    head = replace(await write(store, KEY, record(3)), user="ann")
    assert await store.rewrite(KEY, head, [], {2: record("two")})
    await store.close()
    assert await (await connect()).tail(KEY, 0, 9) == (head, [record(1), record("two"), record(3)])


@on("sqlite", "file")
async def test_what_is_replaced_is_in_no_file(store, tmp_path):
    for size in 1, 50, 3000:
        head = await write(store, KEY, record("private" * size), record("kept"))
    assert await store.rewrite(KEY, head, [], dict.fromkeys([1, 3, 5], record("")))
    assert b"private" not in on_disk(tmp_path)
    assert b"kept" in on_disk(tmp_path)


REWRITER = """
import asyncio, sys
from middleware.stores import create_store
from tests.stores.helpers import KEY, following, record

async def main(url):
    store = create_store(url)
    while True:
        head = following((await store.tail(KEY, 0, 0))[0])
        text = record(f"<{head.length}>" * 20_000)
        assert await store.rewrite(KEY, head, [record("")], dict.fromkeys(range(1, 6), text))
        print(flush=True)

asyncio.run(main(sys.argv[1]))
"""


@on("sqlite", "file")
async def test_a_crash_leaves_a_rewrite_whole_or_undone(store, store_url, tmp_path):
    await write(store, KEY, *[record("")] * 5)
    await store.close()
    command = [sys.executable, "-c", REWRITER, store_url]
    rewriter = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdout=asyncio.subprocess.PIPE)
    for _ in range(3):
        assert await rewriter.stdout.readline()
    await asyncio.sleep(random.random() / 100)
    rewriter.kill()
    await rewriter.wait()
    await store.open()
    head, records = await store.tail(KEY, 0, 999)
    assert records[:5] == [record(f"<{head.length}>" * 20_000)] * 5
    assert set(re.findall(rb"<(\d+)><\1><\1>", on_disk(tmp_path))) == {b"%d" % head.length}


@on("sqlite", "file")
async def test_a_full_disk_fails_a_rewrite_whole(store, tmp_path):
    head = await write(store, KEY, record(1), record(2))
    with files_limited_to(3 << 20), pytest.raises(StoreError):
        await store.rewrite(KEY, head, [], {1: record("one"), 2: record("x" * (8 << 20))})
    assert await store.tail(KEY, 0, 9) == (head, [record(1), record(2)])
    assert not list(tmp_path.rglob("*.draft"))


@on("redis", "postgresql", "mysql", "oracle-mysql", "cached")
async def test_what_is_replaced_is_in_no_row_or_key(store, store_target, tmp_path):
    await write(store, KEY, record("private" * 160_000))  # In several parts.
    head = await write(store, KEY, record("private"), record("kept"))
    assert await store.rewrite(KEY, following(head), [record(4)], {1: record(""), 2: record("")})
    kept = everything_kept(store_target, tmp_path)
    assert b"private" not in kept
    assert b"kept" in kept

"""What both the SQLite and the file store leave on disk."""

import asyncio
import random

import pytest

from middleware.errors import StoreError
from middleware.stores import Key
from tests.loopback import eventually
from tests.servers import on
from tests.stores.helpers import KEY, everything, files_limited_to, following, now, on_disk, record, write


@on("sqlite", "file")
async def test_files_are_private(store, store_target, tmp_path):
    await write(store, KEY, record(1))
    modes = {path.name: (path.is_dir(), path.stat().st_mode & 0o777) for path in tmp_path.rglob("*")}
    assert set(modes.values()) <= {(True, 0o700), (False, 0o600)}
    assert ({"a.db-wal", "a.db-shm"} if store_target.name == "sqlite" else {"format"}) < modes.keys()


@on("sqlite", "file")
async def test_delete_leaves_no_text_behind(store, tmp_path):
    """Writes and deletes are mixed, because SQLite then moves rows from page to page."""
    chance, live = random.Random(0), set(range(40))
    for newcomer in range(40, 100):
        texts = {n: f"<{n}>" * chance.choice([5, 40, 150, 900]) for n in live}
        await asyncio.gather(*[write(store, Key("a", str(n)), record(text)) for n, text in texts.items()])
        victim = chance.choice(sorted(live))
        assert await store.delete(Key("a", str(victim)))
        contents = on_disk(tmp_path)
        assert b"<%d>" % victim not in contents and b"<%d>" % min(live - {victim}) in contents
        live ^= {victim, newcomer}


@on("sqlite", "file")
async def test_expiry_leaves_no_text_behind(connect, tmp_path):
    store = await connect(ttl=0.1)
    await write(store, KEY, record("private"), updated=now() + 500_000)
    assert b"private" in on_disk(tmp_path)
    await asyncio.to_thread(eventually, lambda: b"private" not in on_disk(tmp_path))


@on("sqlite", "file")
async def test_a_full_disk_fails_an_append_whole(connect):
    store = await connect()
    head = await write(store, KEY, record(1))
    with files_limited_to(2**23), pytest.raises(StoreError):
        await store.append(KEY, following(head, 9), [record("x" * 2**20)] * 9)
    await write(store, KEY, record(2))
    await store.close()
    assert await everything(await connect()) == [record(1), record(2)]

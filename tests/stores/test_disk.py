"""What the SQLite and file stores leave on disk."""

import asyncio
import json
import random
import resource
from contextlib import contextmanager

import pytest

from middleware.errors import ConfigError, StoreError
from middleware.stores import Key
from tests.servers import on
from tests.stores.helpers import KEY, eventually, everything, following, now, on_disk, record, write


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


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


async def test_a_large_sqlite_file_has_its_free_pages_and_wal_erased(make, tmp_path):
    store = make(f"sqlite:///{tmp_path}/a.db")
    await write(store, Key("a", "large"), record("x" * 2**24))
    for _ in range(20):
        await write(store, KEY, record("private" * 500))
        await write(store, Key("a", "large"), record("kept"))
    assert b"private" in on_disk(tmp_path)
    assert await store.delete(KEY)
    assert b"private" not in on_disk(tmp_path)


@on("sqlite", "file")
async def test_expiry_leaves_no_text_behind(connect, tmp_path):
    store = await connect(ttl=0.1)
    await write(store, KEY, record("private"), updated=now() + 500_000)
    assert b"private" in on_disk(tmp_path)

    async def erased():
        return b"private" not in on_disk(tmp_path)

    await eventually(erased)


@on("sqlite", "file")
async def test_a_full_disk_fails_an_append_whole(connect):
    store = await connect()
    head = await write(store, KEY, record(1))
    with files_limited_to(2**23), pytest.raises(StoreError):
        await store.append(KEY, following(head, 9), [record("x" * 2**20)] * 9)
    await write(store, KEY, record(2))
    await store.close()
    assert await everything(await connect()) == [record(1), record(2)]


@pytest.mark.parametrize("size", [500, 560, 700, 1000, 1480, 1520, 2000, 2650, 4000, 8100])
async def test_sqlite_takes_at_most_half_again_the_messages(make, tmp_path, size):
    store, turns = make(f"sqlite:///{tmp_path}/a.db"), 30_000 // size + 5
    for _ in range(turns):
        await asyncio.gather(*[write(store, Key("acme", f"{n:036}"), b"0" * (size + 130)) for n in range(50)])
    await store.close()
    assert len(on_disk(tmp_path)) <= 1.5 * size * turns * 50


async def test_a_file_that_is_no_database_is_a_config_error(make, tmp_path):
    (tmp_path / "a.db").write_text("server: {}\n" * 100)
    with pytest.raises(ConfigError, match="not a SQLite database"):
        await make(f"sqlite:///{tmp_path}/a.db").open()


@on("file")
async def test_a_conversation_is_one_file_of_json_lines(store, tmp_path):
    await write(store, Key("acme", "../my chat"), record("hello"), record("world"))
    [path] = (tmp_path / "files/conversations").glob("_my_chat-*.jsonl")
    first, second, commit = map(json.loads, path.read_text().splitlines())
    assert (first, second["seq"]) == ({"seq": 1, "record": {"text": "hello"}}, 2)
    assert (commit["key"], commit["head"]["length"]) == (["acme", "../my chat"], 2)


@on("file")
async def test_a_torn_write_is_dropped_whole(store, tmp_path):
    await write(store, KEY, record(1))
    [path] = (tmp_path / "files/conversations").iterdir()
    committed = path.stat().st_size
    await write(store, KEY, record(2), record(3))
    whole = path.read_bytes()
    holed = whole[: committed + 5] + b"\0" * 30 + whole[committed + 35 :]
    cuts = {*range(0, len(whole), 13), committed - 1, committed, len(whole) - 1}
    for torn in [holed, *(whole[:cut] for cut in cuts)]:
        await store.close()
        path.write_bytes(torn)
        await store.open()
        kept = [record(1)] if len(torn) >= committed else []
        assert await everything(store) == kept
        await write(store, KEY, record(4))
        assert await everything(store) == [*kept, record(4)]


@on("file")
async def test_a_folder_serves_one_process(store, connect):
    with pytest.raises(ConfigError, match="another process"):
        await connect()
    await write(store, KEY, record(1))
    await store.close()
    assert await everything(await connect()) == [record(1)]

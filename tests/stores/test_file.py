"""The file store's layout, and what it does with damage."""

import asyncio
import json
import shutil

import pytest

from middleware.errors import ConfigError
from middleware.stores import Key
from tests.loopback import eventually
from tests.servers import on
from tests.stores.helpers import FORMAT_1, KEY, everything, on_disk, record, write

pytestmark = on("file")


def only_file(folder):
    [path] = folder.iterdir()
    return path


def damage(path, offset, byte=b"\0"):
    """Overwrites one byte, and returns the file's new contents."""
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(byte)
    return path.read_bytes()


async def test_a_conversation_is_one_file_of_json_lines(store, tmp_path):
    await write(store, Key("acme", "../my chat"), record("hello"), record("world"))
    [path] = (tmp_path / "files/conversations").glob("_my_chat-*.jsonl")
    first, second, commit = map(json.loads, path.read_text().splitlines())
    assert (first, second["seq"]) == ({"seq": 1, "record": {"text": "hello"}}, 2)
    assert (commit["key"], commit["head"]["length"]) == (["acme", "../my chat"], 2)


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


async def test_a_folder_serves_one_process(store, connect):
    with pytest.raises(ConfigError, match="another process"):
        await connect()
    await write(store, KEY, record(1))
    await store.close()
    assert await everything(await connect()) == [record(1)]


@pytest.mark.parametrize("byte", [b"\0", b"\n", b"7"])
async def test_one_bad_byte_in_a_large_write_is_set_aside_and_reported(store, tmp_path, caplog, byte):
    await write(store, KEY, *[record(f"turn {n} of many") for n in range(300)])
    await write(store, Key("acme", "other"), record("unharmed"))
    await store.close()
    [path] = (tmp_path / "files/conversations").glob("chat-*")
    damaged = damage(path, path.read_bytes().index(b"turn 150"), byte)
    await store.open()
    kept = only_file(tmp_path / "files/damaged")
    assert kept.read_bytes() == damaged
    assert kept.stat().st_mode & 0o777 == 0o600
    assert str(kept) in caplog.text
    assert "turn 149" not in caplog.text
    assert await everything(store) == []
    assert await everything(store, Key("acme", "other")) == [record("unharmed")]


async def test_no_bad_byte_anywhere_is_served_or_costs_the_file(store, tmp_path):
    records = [record(n) for n in range(3)]
    for each in records:
        await write(store, KEY, each)
    path = only_file(tmp_path / "files/conversations")
    whole = path.read_bytes()
    for offset in range(0, len(whole), 5):
        await store.close()
        shutil.rmtree(tmp_path / "files/damaged", ignore_errors=True)
        path.write_bytes(whole)
        damaged = damage(path, offset, bytes([whole[offset] ^ 1]))
        await store.open()
        whole_writes = whole[:offset].count(b"\n") // 2
        assert await everything(store) == records[:whole_writes]
        assert only_file(tmp_path / "files/damaged").read_bytes() == damaged


async def test_damage_while_the_store_is_open_is_set_aside(store, tmp_path):
    for text in "first", "second", "third":
        await write(store, KEY, record(text))
    path = only_file(tmp_path / "files/conversations")
    damaged = damage(path, path.read_bytes().index(b"second"))
    assert await everything(store) == [record("first")]
    assert only_file(tmp_path / "files/damaged").read_bytes() == damaged
    await write(store, KEY, record("fourth"))
    assert await everything(store) == [record("first"), record("fourth")]


async def test_damage_to_a_format_1_file_is_set_aside(connect, tmp_path):
    shutil.copytree(FORMAT_1 / "files", tmp_path / "files")
    path = only_file(tmp_path / "files/conversations")
    damaged = damage(path, path.read_bytes().index(b"weather"))
    assert len(await everything(await connect(), Key("default", "c"))) == 2
    assert only_file(tmp_path / "files/damaged").read_bytes() == damaged


@pytest.fixture
async def set_aside(store, tmp_path):
    """Leaves a closed store with one conversation, which is in the folder of damaged files."""
    await write(store, KEY, record("private"))
    await store.close()
    damage(only_file(tmp_path / "files/conversations"), 0)
    await store.open()
    await store.close()
    assert b"private" in on_disk(tmp_path / "files/damaged")


async def test_delete_erases_what_was_set_aside(set_aside, connect, tmp_path):
    store = await connect()
    await store.delete(KEY)
    assert b"private" not in on_disk(tmp_path)


async def test_expiry_erases_what_was_set_aside(set_aside, connect, tmp_path):
    await connect(ttl=0.1)
    await asyncio.to_thread(eventually, lambda: not list((tmp_path / "files/damaged").iterdir()))


async def test_a_rewrite_erases_what_was_set_aside_and_keeps_the_writes_apart(store, tmp_path):
    for text in "first", "private", "third", "fourth":
        await write(store, KEY, record(text))
    path = only_file(tmp_path / "files/conversations")
    damage(path, path.read_bytes().index(b"fourth"))
    assert len(await everything(store)) == 3
    assert b"private" in on_disk(tmp_path / "files/damaged")
    head, _ = await store.tail(KEY, 0, 0)
    assert await store.rewrite(KEY, head, [], {2: record("")})
    assert b"private" not in on_disk(tmp_path)
    assert path.stat().st_mode & 0o777 == 0o600
    damage(path, path.read_bytes().index(b"third"))
    assert await everything(store) == [record("first"), record("")]


async def test_a_rewrite_does_not_give_damage_a_new_checksum(store, tmp_path):
    await write(store, KEY, record("first"))
    head = await write(store, KEY, record("second"), record("third"))
    path = only_file(tmp_path / "files/conversations")
    damage(path, path.read_bytes().index(b"third"), b"T")
    assert not await store.rewrite(KEY, head, [], {2: record("")})
    assert await everything(store) == [record("first")]

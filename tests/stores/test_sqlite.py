"""What SQLite's file holds, and how much is written to it."""

import asyncio
import random
import re
import sqlite3
from contextlib import closing

import psutil
import pytest

from middleware.errors import ConfigError, StoreError
from middleware.stores import Key
from tests.stores.helpers import FORMAT_1, KEY, everything, following, on_disk, record, write

MIB = 2**20
FORMAT_1_SETTINGS = "PRAGMA page_size = 8192; PRAGMA secure_delete = ON;"
FORMAT_1_SCRIPT = FORMAT_1_SETTINGS + (FORMAT_1 / "sqlite.sql").read_text()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


def bytes_written():
    """By this process so far."""
    if not psutil.LINUX:
        pytest.skip("only Linux counts the bytes of every write")
    return psutil.Process().io_counters().write_chars


def marked_text(number, chance):
    return record(f"<{number}>" * chance.choice([5, 40, 150, 900, 2000]))


def numbers_on_disk(folder):
    return set(map(int, set(re.findall(rb"<(\d+)>(?:<\1>)+", on_disk(folder)))))


async def test_no_deleted_text_stays_in_a_large_file(make, url, path):
    store = make(url)
    chance = random.Random(0)
    live = set(range(300))

    async def talk():
        await asyncio.gather(*[write(store, Key("a", str(n)), marked_text(n, chance)) for n in live])

    while not path.exists() or path.stat().st_size < 17 * MIB:
        await talk()
    for round in range(5):
        if round == 3:  # An operator's VACUUM must not undo it.
            with closing(sqlite3.connect(path)) as operator:
                operator.execute("VACUUM")
        for number in chance.sample(sorted(live), 30):
            assert await store.delete(Key("a", str(number)))
            live.remove(number)
        assert numbers_on_disk(path.parent) == live
        await talk()


async def test_the_upgrade_erases_what_format_1_left_of_deleted_text(make, url, path):
    chance = random.Random(0)
    bodies = {log: [marked_text(log, chance)[:1600] for _ in range(40)] for log in range(2, 152)}
    with closing(sqlite3.connect(path)) as old:
        old.executescript(FORMAT_1_SCRIPT)
        for log in bodies:
            row = [log, b"a", b"%d" % log, b"%d" % log]
            old.execute("INSERT INTO backscroll_conversations VALUES (?, ?, ?, 1, 40, 40, 1, 1, ?)", row)
        for seq in range(1, 41):
            rows = [(log, seq, bodies[log][seq - 1]) for log in bodies]
            old.executemany("INSERT INTO backscroll_records VALUES (?, ?, 0, ?)", rows)
        for log in chance.sample(sorted(bodies), 100):
            old.execute("DELETE FROM backscroll_records WHERE log = ?", [log])
            old.execute("DELETE FROM backscroll_conversations WHERE log = ?", [log])
            del bodies[log]
        old.commit()
    assert numbers_on_disk(path.parent) > bodies.keys()
    store = make(url)
    for log, records in bodies.items():
        assert await everything(store, Key("a", str(log))) == records
    assert numbers_on_disk(path.parent) == bodies.keys()


async def test_the_upgrade_keeps_long_records_whole_and_needs_little_space(make, url, path):
    parts = [random.Random(number).randbytes(MIB // 4) for number in range(96)]
    with closing(sqlite3.connect(path)) as old:
        old.executescript(FORMAT_1_SCRIPT)
        old.execute("DELETE FROM backscroll_records WHERE seq = 12")
        old.executemany("INSERT INTO backscroll_records VALUES (1, 12, ?, ?)", enumerate(parts))
        old.commit()
    size = path.stat().st_size
    records = await everything(make(url), Key("default", "c"))
    assert records[-1] == b"".join(parts)
    assert path.stat().st_size < size + 5 * MIB


@pytest.mark.parametrize("others", [4 * MIB, 24 * MIB])
async def test_a_delete_writes_little(make, url, others):
    store = make(url)
    await write(store, Key("a", "large"), record("x" * others))
    await write(store, KEY, record("private"))
    await store.delete(Key("a", "absent"))  # Empties the WAL.
    before = bytes_written()
    assert await store.delete(KEY)
    assert bytes_written() - before < MIB / 2


async def test_sweeping_writes_in_proportion_to_what_it_removes(make, url, path):
    filling = make(url)
    for start in range(0, 10_000, 500):
        keys = [Key("a", str(n)) for n in range(start, start + 500)]
        old = following(None, updated=1)
        await asyncio.gather(*[filling.append(key, old, [record("private" * 100)]) for key in keys])
    await write(filling, KEY, record("kept"))
    await filling.close()
    size, before = path.stat().st_size, bytes_written()
    store = make(url, ttl=3600)
    await store.open()
    while await store.inner._backend.sweep():
        pass
    assert bytes_written() - before < 6 * size
    assert b"private" not in on_disk(path.parent)
    assert await everything(store) == [record("kept")]


@pytest.mark.parametrize("deleted", [b"0", b"0" * 70, b"0" * 1601, b"0" * 5000], ids=len)
async def test_records_of_any_size_reuse_the_space_of_any_other(make, url, path, deleted):
    store = make(url)
    await write(store, Key("a", "old"), *[deleted] * 2000)
    await store.delete(Key("a", "old"))
    size = path.stat().st_size
    chance = random.Random(0)
    records = [record(chance.randbytes(chance.randrange(2000)).hex()) for _ in range(len(deleted) // 2 + 5)]
    await write(store, KEY, *records)
    assert await everything(store) == records
    await store.close()
    assert path.stat().st_size < size + 2**18


async def test_a_delete_that_a_reader_held_up_is_not_acknowledged_until_the_text_is_gone(make, url, path):
    store = make(url)
    await write(store, KEY, record("private"))
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM backscroll_conversations").fetchall()
        with pytest.raises(StoreError, match="in time"):
            await store.delete(KEY)
    await store.delete(KEY)
    assert b"private" not in on_disk(path.parent)


async def test_a_database_that_was_locked_at_first_use_recovers(make, url, path, monkeypatch):
    monkeypatch.setattr("middleware.stores.sql.sqlite.connection.TIMEOUT", 0.2)
    store = make(url)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        for call in store.open, store.ensure_writable, store.tenants:
            with pytest.raises(StoreError, match="in time"):
                await call()
    await write(store, KEY, record(1))
    assert await everything(store) == [record(1)]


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

"""A large append to SQLite goes in pieces, and is still all or nothing."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from middleware.errors import StoreError
from middleware.stores import Key
from middleware.stores.sql.sqlite import staging
from tests.stores.helpers import KEY, eventually_awaited, everything, following, on_disk, record, write

LARGE = [record("a secret " * 300_000), *map(record, range(1500))]

CRASH = """
import asyncio, os, sys
from middleware.stores import create_store
from middleware.stores.sql.sqlite import staging
from tests.stores.helpers import KEY, record, write

query = staging.query

async def crash_after(*args):
    await query(*args)
    os._exit(0)

staging.query = crash_after
asyncio.run(write(create_store(sys.argv[1]), KEY, record("a secret " * 500_000)))
"""


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/a.db"


@pytest.fixture
def after_first_piece(monkeypatch):
    """Has something happen once, in the middle of a large append."""

    def arrange(event):
        query = staging.query

        async def query_and_pause(*args):
            monkeypatch.setattr(staging, "query", query)
            await query(*args)
            await event()

        monkeypatch.setattr(staging, "query", query_and_pause)

    return arrange


def has_text(folder):
    return b"a secret a secret" in on_disk(folder)


async def test_others_write_between_its_pieces_and_see_none_of_it(make, url, after_first_piece):
    store, other = make(url), Key("acme", "other")
    head = await write(store, KEY, record(1))

    async def meanwhile():
        await write(store, other, record(2))
        assert await store.tail(KEY, 0, 9) == (head, [record(1)])

    after_first_piece(meanwhile)
    await write(store, KEY, *LARGE)
    assert await everything(store) == [record(1), *LARGE]
    assert await everything(store, other) == [record(2)]


async def test_one_that_loses_a_race_leaves_no_text(make, url, tmp_path, after_first_piece):
    store = make(url)
    after_first_piece(lambda: write(store, KEY, record(1)))
    assert not await store.append(KEY, following(None, len(LARGE)), LARGE)
    assert await everything(store) == [record(1)]
    assert not has_text(tmp_path)


async def test_one_to_a_conversation_that_is_deleted_leaves_no_text(make, url, tmp_path, after_first_piece):
    store = make(url)
    head = await write(store, KEY, record(1))
    after_first_piece(lambda: store.delete(KEY))
    assert not await store.append(KEY, following(head, len(LARGE)), LARGE)
    assert await everything(store) == []
    assert not has_text(tmp_path)


@pytest.mark.parametrize("failure", [asyncio.CancelledError, sqlite3.OperationalError])
async def test_one_that_is_cut_short_leaves_no_text(make, url, tmp_path, after_first_piece, failure):
    async def fail():
        assert has_text(tmp_path)
        raise failure

    async def is_erased():
        return not has_text(tmp_path)

    store = make(url)
    after_first_piece(fail)
    with pytest.raises((asyncio.CancelledError, StoreError)):
        await write(store, KEY, *LARGE)
    await eventually_awaited(is_erased)
    assert await everything(store) == []


async def test_one_that_a_crash_cuts_short_is_erased_at_the_next_start(make, url, tmp_path):
    subprocess.run([sys.executable, "-c", CRASH, url], check=True)
    assert has_text(tmp_path)
    assert await everything(make(url)) == []
    assert not has_text(tmp_path)


async def test_one_that_another_start_discards_is_written_again(make, url, tmp_path, after_first_piece):
    store = make(url)
    after_first_piece(make(url).open)
    await write(store, KEY, *LARGE)
    assert await everything(store) == LARGE
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        assert not database.execute(staging.HAS_ANY).fetchall()
    await store.delete(KEY)
    assert not has_text(tmp_path)

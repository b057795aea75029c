"""Full disks and read-only databases."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial

import pytest

from middleware.errors import StoreError
from middleware.stores import Key
from tests.servers import Redis, on, skipping_if_missing
from tests.servers.disk import small_disk, take_the_rest
from tests.stores.helpers import KEY, eventually_awaited, everything, following, on_disk, record, write


@pytest.fixture
def disk(store_target, tmp_path):
    """The folder in which the store's tables or files will be, on a disk of its own."""
    server, database = store_target.server, store_target.database
    if server is None:
        folder = tmp_path
    elif store_target.name == "postgresql":
        folder = server.folder / database
        folder.mkdir()
        shutil.chown(folder, server.folder.owner())
    else:
        folder = server.folder / "data" / database
    with skipping_if_missing(), small_disk(folder, 24), ExitStack() as stack:
        if store_target.name == "postgresql":
            server.sql(f"CREATE TABLESPACE {database} LOCATION '{folder}'")
            server.sql(f"ALTER DATABASE {database} SET default_tablespace = {database}")
            stack.callback(server.sql, f"DROP DATABASE {database} WITH (FORCE)")
        elif server:  # MySQL may abort if a table's file goes from under it.
            stack.callback(drop_tables, server, database)
        yield folder


def drop_tables(server, database):
    server.sql("DROP TABLE backscroll_records", database)  # First, since it frees the disk.
    server.sql(f"DROP TABLE {','.join(server.sql('SHOW TABLES', database).split())}", database)


def conversation():
    return [record("private " + os.urandom(2000).hex()) for _ in range(25)]


async def fill(store):
    """Adds conversations of 100 kB until one fails, and returns the keys of those that were stored."""
    keys = []
    with pytest.raises(StoreError):
        for number in range(1000):
            key = Key("acme", str(number))
            await write(store, key, *conversation())
            keys.append(key)
    assert await everything(store, key) == []
    return keys


async def succeeds(call, *arguments):
    try:
        await call(*arguments)
    except StoreError:
        return False
    return True


@on("file", "sqlite", "postgresql", "mysql", "oracle-mysql")
async def test_on_a_full_disk_writing_is_refused_ahead_and_deleting_frees_space(disk, store, store_target):
    keys = await fill(store)
    take_the_rest(disk)
    with pytest.raises(StoreError):
        await store.ensure_writable()
    assert len(await everything(store, keys[-1])) == 25
    for key in keys[:30]:
        assert await store.delete(key)
        assert await store.last_deletion(key) != 0
    purges_later = store_target.url.startswith("mysql")  # Its space comes back bit by bit, in the background.
    if purges_later:
        await eventually_awaited(partial(succeeds, store.ensure_writable))
    await store.ensure_writable()
    for key in keys[:10]:
        if purges_later:
            await eventually_awaited(partial(succeeds, write, store, key, *conversation()))
        else:
            await write(store, key, *conversation())
        assert len(await everything(store, key)) == 25


@on("file", "sqlite")
async def test_a_store_opens_and_deletes_on_a_disk_that_something_else_filled(disk, connect):
    store = await connect()
    keys = [Key("acme", str(n)) for n in range(30)]
    for key in keys:
        await write(store, key, *conversation())
    await store.close()
    take_the_rest(disk)
    store = await connect()
    take_the_rest(disk)  # Opening may have drawn on space that the store held back.
    with pytest.raises(StoreError):
        await store.ensure_writable()
    for key in keys:
        assert await store.delete(key)
    assert b"private" not in on_disk(disk)
    await store.ensure_writable()
    await write(store, KEY, *conversation())


@on("postgresql")
async def test_postgresql_holds_space_back_again_after_a_shortage(store, store_target):
    sql, database = store_target.server.sql, store_target.database
    sql("TRUNCATE backscroll_reserve", database)
    for _ in range(2):
        await store.inner._backend.sweep()
        assert 2**20 < int(sql("SELECT pg_relation_size('backscroll_reserve')", database)) < 3 * 2**20


async def assert_only_reads(store):
    with pytest.raises(StoreError):
        await store.ensure_writable()
    assert await everything(store) == [record(1)]


@on("postgresql", "pgbouncer", "cached")
async def test_a_read_only_postgresql_is_not_writable(store, store_target, connect):
    def set_read_only(value):
        database = store_target.database
        sql = store_target.server.sql
        sql(f"ALTER DATABASE {database} SET default_transaction_read_only = {value}")
        sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{database}'")

    await write(store, KEY, record(1))
    set_read_only("on")
    started_meanwhile = await connect()
    await assert_only_reads(started_meanwhile)
    set_read_only("off")
    await started_meanwhile.ensure_writable()


@on("mysql", "oracle-mysql")
async def test_a_read_only_mysql_is_not_writable(store, store_target, connect):
    head = await write(store, KEY, record(1))
    store_target.server.sql("SET GLOBAL read_only = ON")
    try:
        await assert_only_reads(await connect())
        with pytest.raises(StoreError):
            await store.append(KEY, following(head), [record(2)])
        await assert_only_reads(store)  # Its recent good write no longer counts.
    finally:
        store_target.server.sql("SET GLOBAL read_only = OFF")
    await store.ensure_writable()


async def test_a_redis_replica_is_not_writable(make):
    with skipping_if_missing(), Redis() as server:
        url = server.fresh_url()
        await write(make(url), KEY, record(1))
        server.cli("REPLICAOF", "127.0.0.1", server.port)  # Of itself, so that it keeps its data.
        store = make(url)
        await assert_only_reads(store)
        server.cli("REPLICAOF", "NO", "ONE")
        await store.ensure_writable()


@on("file", "sqlite")
async def test_a_read_only_disk_is_not_writable(disk, store, make, store_url):
    await write(store, KEY, record(1))
    await store.close()
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    store = make(store_url)
    with pytest.raises(StoreError):
        await store.ensure_writable()
    subprocess.run(["mount", "-o", "remount,rw", disk], check=True)
    await store.ensure_writable()
    assert await everything(store) == [record(1)]

"""Stores that an earlier release wrote open whole, and those of a later one are refused."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from middleware.errors import ConfigError, StoreError
from middleware.stores import FORMAT, Key
from tests.servers import PERSISTENT, on
from tests.stores.helpers import FORMAT_1, KEY, everything, record, write

OLD = Key("default", "c")
REDIS = ("redis", "rediss", "cluster")


def run_sql(target, script):
    if target.name == "sqlite":
        with closing(sqlite3.connect(target.url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        target.server.sql(script, target.database)


def run_redis(target, *command):
    if target.name == "cluster":
        return target.server.nodes[0].cli("-c", *command)
    return target.server.cli("-n", target.database, *command)


def load_format_1(target, folder):
    if target.name == "file":
        shutil.copytree(FORMAT_1 / "files", folder / "files")
    elif target.name in REDIS:
        for line in (FORMAT_1 / "redis.jsonl").read_text().splitlines():
            run_redis(target, *json.loads(line))
    else:
        dialect = target.url.partition(":")[0]
        run_sql(target, (FORMAT_1 / f"{dialect}.sql").read_text())


def format_1_records(target):
    """The folder comes from a run of its own, and the rest hold what the export does."""
    if target.name == "file":
        [path] = (FORMAT_1 / "files/conversations").iterdir()
        lines = map(json.loads, path.read_text().splitlines())
        return [line["record"] for line in lines if "record" in line]
    return [json.loads(line) for line in (FORMAT_1 / "export.jsonl").read_text().splitlines()[2:-1]]


def mark_that_format_1_checks(target, folder):
    query = "SELECT MAX(version) FROM backscroll_migrations"
    if target.name == "file":
        return (folder / "files/format").read_text()
    if target.name in REDIS:
        return run_redis(target, "GET", "backscroll:format")
    if target.name == "sqlite":
        with closing(sqlite3.connect(folder / "a.db")) as connection:
            return connection.execute(query).fetchone()[0]
    return target.server.sql(query, target.database)


@on(*PERSISTENT)
async def test_format_1_opens_whole_and_goes_on(connect, store_target, tmp_path):
    load_format_1(store_target, tmp_path)
    store = await connect()
    head, records = await store.tail(OLD, 0, 99)
    assert list(map(json.loads, records)) == format_1_records(store_target)
    assert (head.length, head.turns, head.user) == (12, 5, "")
    assert await store.users("default", 9) == []
    assert await store.conversations("default", 9) == [("c", head)]
    assert int(mark_that_format_1_checks(store_target, tmp_path)) > 1
    head = await write(store, OLD, record("later"), user="ann")
    assert await store.rewrite(OLD, head, [], {2: record("replaced")})
    records[1] = record("replaced")
    await write(store, KEY, record("new"))
    await store.close()
    store = await connect()
    assert await everything(store, OLD) == [*records, record("later")]
    assert await store.conversations("default", 9, user="ann") == [("c", head)]
    assert await store.delete(OLD)
    assert await store.last_deletion(OLD) != 0
    assert await store.tenants() == ["acme"]


@on(*PERSISTENT)
async def test_a_later_format_is_refused(make, store, store_target, tmp_path):
    await store.close()
    later = FORMAT + 1
    if store_target.name == "file":
        (tmp_path / "files/format").write_text(f"{later}\n")
    elif store_target.name in REDIS:
        run_redis(store_target, "SET", "backscroll:format", later)
    else:
        run_sql(store_target, f"INSERT INTO backscroll_format VALUES ({later})")
    refused = make(store_target.url, cache=store_target.cache)
    with pytest.raises(ConfigError, match=rf"format version {later}.*Upgrade"):
        await refused.open()
    with pytest.raises(StoreError, match=f"format version {later}"):
        await refused.tail(KEY, 0, 1)


@on("sqlite", "postgresql", "mysql")
async def test_later_tables_are_refused(store, store_target, connect):
    run_sql(store_target, "INSERT INTO backscroll_migrations VALUES (99)")
    with pytest.raises(ConfigError, match=r"schema has format version 99.*Upgrade"):
        await connect()


@on("mysql", "oracle-mysql")
async def test_mysql_repeats_migrations_that_a_crash_left_unrecorded(store, store_target, connect):
    head = await write(store, KEY, record(1), user="ann")
    run_sql(store_target, "DELETE FROM backscroll_migrations")
    assert await (await connect()).conversations("acme", 9, user="ann") == [("chat", head)]

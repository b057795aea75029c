"""Other processes, restarts, locks, silence and lost replies."""

import asyncio
import sqlite3
import sys
import time
import traceback
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from middleware.errors import ConfigError, StoreError
from middleware.stores import Key
from tests.servers import FORWARDABLE, PASSWORD, SERVERS, SHARED, Forwarder, on
from tests.stores.helpers import KEY, everything, following, insist, record, write

RACER = """
import asyncio, sys
from middleware.stores import create_store
from tests.stores.helpers import KEY, following, record

async def main(name, url, cache):
    store = create_store(url, cache=cache or None)
    print(flush=True)
    input()
    await store.open()
    for turn in range(30):
        pair = [record(f"{name} {turn} {part}") for part in "QA"]
        while not await store.append(KEY, following((await store.tail(KEY, 0, 4))[0], 2), pair):
            pass
        await store.delete(KEY._replace(id="other"))
    await store.close()

asyncio.run(main(*sys.argv[1:]))
"""


@on("sqlite", "redis", "postgresql", "pgbouncer", "mysql", "oracle-mysql", "cached")
async def test_processes_start_together_and_race_without_an_error(store_target, connect):
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    command = [sys.executable, "-c", RACER]
    racers = [
        await asyncio.create_subprocess_exec(
            *command, name, store_target.url, store_target.cache or "", cwd=Path(__file__).parents[2], **pipes
        )
        for name in "abcd"
    ]
    for racer in racers:
        await racer.stdout.readline()
    await asyncio.gather(*[racer.communicate(b"\n") for racer in racers])
    assert [racer.returncode for racer in racers] == [0] * 4
    stored = await everything(await connect())
    assert [question.replace(b"Q", b"A") for question in stored[::2]] == stored[1::2]
    for name in "abcd":
        expected = [record(f"{name} {turn} Q") for turn in range(30)]
        assert [question for question in stored[::2] if question in expected] == expected
    assert len(stored) == 240


@on(*SHARED)
async def test_replicas_migrate_together(connect):
    stores = await asyncio.gather(*[connect() for _ in range(6)])
    for number, store in enumerate(stores):
        await write(store, KEY, record(number))
    assert await everything(stores[0]) == [record(number) for number in range(6)]


@on("redis", "cluster", "postgresql", "pgbouncer", "mysql", "oracle-mysql")
async def test_a_restart_under_load_loses_and_doubles_nothing(store, store_target):
    restart = asyncio.create_task(asyncio.to_thread(store_target.server.restart))

    async def chat(key):
        sent = []
        while not restart.done() or len(sent) < 5:
            sent.append(record(len(sent)))
            await insist(store, key, sent[-1])
        assert await everything(store, key) == sent

    await asyncio.gather(restart, *[chat(Key("acme", str(n))) for n in range(8)])


@on(*FORWARDABLE)
async def test_an_outage_fails_promptly_and_leaves_no_trace(make, store, store_target):
    idle, late = make(store_target.url), make(store_target.url)
    keys = [Key("acme", str(n)) for n in range(20)]
    heads = await asyncio.gather(*[write(idle, key, record(1)) for key in keys])
    await asyncio.to_thread(store_target.server.stop)
    start = time.monotonic()
    for call in (late.open(), late.tail(KEY, 0, 1), store.append(KEY, following(None), [record("private")])):
        with pytest.raises(StoreError) as raised:
            await call
        shown = "".join(traceback.format_exception(raised.value.with_traceback(None)))
        assert PASSWORD not in shown and "private" not in shown
    assert time.monotonic() - start < 2
    await asyncio.to_thread(store_target.server.start)
    for key, head in zip(keys, heads, strict=True):  # Its pool is full of dead connections.
        assert await idle.append(key, following(head), [record(2)])
    assert await everything(late, keys[0]) == await everything(store, keys[0]) == [record(1), record(2)]


@on(*FORWARDABLE)
async def test_a_store_that_was_never_opened_migrates_by_itself(make, store_url):
    store = make(store_url)
    first = asyncio.create_task(store.tail(KEY, 0, 1))
    await asyncio.sleep(0.001)
    first.cancel()
    await write(store, KEY, record(1))
    assert await everything(store) == [record(1)]


async def test_a_hung_store_fails_within_five_seconds_and_recovers(make, servers, tmp_path):
    """All back ends at once, since each takes the whole timeout."""

    async def check(url, hang, resume):
        store, late = make(url), make(url)
        head = await write(store, KEY, record(1))
        hang()
        start = time.monotonic()
        calls = [store.append(KEY, following(head), [record(2)]) for _ in range(15)]
        failures = await asyncio.gather(late.open(), *calls, return_exceptions=True)
        assert time.monotonic() - start < 5
        assert all(isinstance(failure, StoreError) and "in time" in str(failure) for failure in failures)
        resume()
        await insist(store, KEY, record(2))
        assert await everything(late) == [record(1), record(2)]

    with ExitStack() as stack:
        lines = [stack.enter_context(Forwarder(servers.get(name).fresh_url())) for name in FORWARDABLE]
        other = stack.enter_context(closing(sqlite3.connect(tmp_path / "a.db")))
        await asyncio.gather(
            check(f"sqlite:///{tmp_path}/a.db", lambda: other.execute("BEGIN IMMEDIATE"), other.rollback),
            *[check(line.url, line.hang, line.resume) for line in lines],
        )


@on("file")
async def test_a_folder_that_was_locked_at_first_use_recovers(make, store, store_url):
    waiting = make(store_url)
    with pytest.raises(StoreError, match="another process"):
        await waiting.tail(KEY, 0, 1)
    await write(store, KEY, record(1))
    await store.close()
    assert await everything(waiting) == [record(1)]


@on(*FORWARDABLE)
async def test_a_lost_acknowledgement_is_not_written_twice(make, forwarder):
    store, head = make(forwarder.url), None
    await write(store, Key("acme", "warm"), record(0))
    for number in (1, 2):
        head = following(head)
        forwarder.drop_reply(record(number))
        assert not await store.append(KEY, head, [record(number)])
        assert forwarder.dropped == number
    assert await store.tail(KEY, 0, 9) == (head, [record(1), record(2)])


@on(*FORWARDABLE)
async def test_an_ordinary_turn_is_two_round_trips(make, forwarder):
    store = make(forwarder.url)
    await write(store, KEY, record(1))
    head = await write(store, KEY, record(2))
    before = forwarder.requests
    assert await store.tail(KEY, head.length, 64) == (head, [])
    assert await store.append(KEY, following(head), [record(3)])
    assert forwarder.requests - before == 2


@on(*FORWARDABLE)
async def test_the_checks_around_a_turn_are_cheap(make, forwarder):
    store = make(forwarder.url)
    await store.last_deletion(KEY)
    await write(store, KEY, record(1))
    before = forwarder.requests
    await store.ensure_writable()
    assert forwarder.requests == before
    await store.last_deletion(KEY)
    assert forwarder.requests == before + 1


@on(*SERVERS)
async def test_a_wrong_password_is_a_config_error(make, store_url):
    with pytest.raises(ConfigError, match="refused the login") as raised:
        await make(store_url.replace(PASSWORD, "hunter2")).open()
    assert "hunter2" not in str(raised.value)


@on("rediss")
async def test_an_untrusted_certificate_is_refused(make, store_url):
    with pytest.raises(StoreError):
        await make(store_url.partition("?")[0]).open()


@on("postgresql", "mysql")
async def test_delete_leaves_no_rows(store, store_target):
    await write(store, KEY, record(1), record(2))
    await write(store, Key("acme", "other"), record(3))
    await store.delete(KEY)
    assert store_target.server.sql("SELECT COUNT(*) FROM backscroll_records", store_target.database) == "1"


@on("mysql")
async def test_a_cancellation_that_comes_with_a_new_connection_is_not_lost(store, monkeypatch):
    loop = asyncio.get_running_loop()
    connect = loop.create_connection

    async def connect_and_cancel(*args, **options):
        connection = await connect(*args, **options)
        second.cancel()
        return connection

    monkeypatch.setattr(loop, "create_connection", connect_and_cancel)
    first = asyncio.create_task(store.tail(KEY, 0, 1))  # It takes the only connection.
    second = asyncio.create_task(store.tail(KEY, 0, 1))
    await asyncio.wait([first, second])
    assert (first.result(), second.cancelled()) == ((None, []), True)
    assert await store.tail(KEY, 0, 1) == (None, [])

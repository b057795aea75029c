"""The store protocol, on every back end."""

import asyncio
import random
import time
from types import SimpleNamespace

import pytest

from middleware.errors import StoreError
from middleware.stores import Head, Key, deletions
from tests.servers import PERSISTENT, SHARED, on
from tests.stores.helpers import KEY, eventually_awaited, everything, following, insist, now, record, write

HOUR = 3600 * 10**6


async def test_an_unknown_conversation_is_empty(store):
    assert await store.tail(KEY, 0, 10) == (None, [])
    assert await store.read(KEY, 1, 1, 10) == []
    assert await store.conversations("acme", 10) == []
    assert await store.tenants() == []
    assert await store.delete(KEY) is False


async def test_tails_and_ranges(store):
    records = [record(str(n) * (n * 97)) for n in range(1, 41)]
    for start, end in [(0, 1), (1, 2), (2, 17), (17, 18), (18, 40)]:
        head = await write(store, KEY, *records[start:end])
    for after in (0, 1, 17, 39, 40, 41):
        for limit in (0, 1, 5, 40, 64, 1000):
            assert await store.tail(KEY, after, limit) == (head, records[max(after, 40 - limit) :])
    for first in range(42):
        for last in (0, 1, first, first + 2, 40, 99):
            assert await store.read(KEY, head.generation, first, last) == records[max(first - 1, 0) : last]
    assert await store.read(KEY, head.generation ^ 1, 1, 40) == []


async def test_every_field_of_the_head_is_the_writers(store):
    for head in (Head(2**53 - 1, 1, 0, 1, 2**53 - 3), Head(2**53 - 1, 2, 7, 2**53 - 5, 3)):
        assert await store.append(KEY, head, [record(head.length)])
        assert await store.tail(KEY, 2, 1) == (head, [])
        assert await store.conversations("acme", 5) == [("chat", head)]


async def test_an_append_is_conditional(store):
    assert not await store.append(KEY, Head(7, 2, 1, 1, now()), [record("no start")])
    assert await store.tail(KEY, 0, 9) == (None, [])
    head = Head(7, 2, 1, 1, now())
    assert await store.append(KEY, head, [record(1), record(2)])
    for generation, length, count in [
        (7, 1, 1),
        (8, 1, 1),
        (7, 2, 1),
        (7, 3, 2),
        (7, 4, 1),
        (8, 3, 1),
        (8, 3, 3),
    ]:
        assert not await store.append(KEY, Head(generation, length, 9, 1, now()), [record("no")] * count)
    assert await store.tail(KEY, 0, 9) == (head, [record(1), record(2)])


async def test_of_simultaneous_appends_one_wins(store):
    head, expected = None, []
    for _ in range(3):
        heads = [following(head, 2) for _ in range(20)]
        appends = [store.append(KEY, new, [record(n)] * 2) for n, new in enumerate(heads)]
        results = await asyncio.gather(*appends)
        assert results.count(True) == 1
        head = heads[results.index(True)]
        expected += [record(results.index(True))] * 2
        assert await store.tail(KEY, 0, 99) == (head, expected)


async def test_many_conversations_at_once(store):
    keys = [Key("acme", str(n)) for n in range(150)]
    for turn in range(2):
        await asyncio.gather(*[write(store, key, record(f"{key.id} {turn}")) for key in keys])
    for key in keys:
        assert await everything(store, key) == [record(f"{key.id} 0"), record(f"{key.id} 1")]


async def test_a_deleted_conversation_stays_deleted(store):
    old = await write(store, KEY, record("old"))
    assert await store.delete(KEY) is True
    assert not await store.append(KEY, following(old), [record("late summary")])
    assert await store.tail(KEY, 0, 9) == (None, [])
    assert await store.conversations("acme", 9) == []
    assert await store.tenants() == []
    await write(store, KEY, record("new"))
    assert not await store.append(KEY, following(old), [record("late summary")])
    assert await store.read(KEY, old.generation, 1, 9) == []
    assert await everything(store) == [record("new")]


async def test_every_delete_leaves_a_new_token_for_its_key_alone(store):
    tokens = [await store.last_deletion(KEY)]
    assert tokens == [0]
    await store.delete(KEY)  # It does not exist.
    tokens.append(await store.last_deletion(KEY))
    await write(store, KEY, record(1))
    assert await store.last_deletion(KEY) == tokens[-1]
    await store.delete(KEY)
    tokens.append(await store.last_deletion(KEY))
    assert len(set(tokens)) == 3
    for other in Key("acme", "Chat"), Key("other", "chat"):
        assert await store.last_deletion(other) == 0


@on(*PERSISTENT)
async def test_a_deletion_token_is_stored(store, connect):
    await store.delete(KEY)
    token = await store.last_deletion(KEY)
    await store.close()
    assert await (await connect()).last_deletion(KEY) == token != 0


@on(*SHARED)
async def test_a_deletion_is_seen_at_once_by_another_replica(store, connect):
    other = await connect()
    for _ in range(2):
        before = await other.last_deletion(KEY)
        await store.delete(KEY)
        assert await other.last_deletion(KEY) == await store.last_deletion(KEY) != before


async def test_a_deletion_token_lasts_a_day_and_is_then_swept(store, monkeypatch):
    await store.delete(KEY)
    deleted_at = time.time()

    async def token_after(hours, sweep=False):
        monkeypatch.setattr(deletions, "time", SimpleNamespace(time=lambda: deleted_at + hours * 3600))
        if sweep:
            await store.inner._backend.sweep()
        return await store.last_deletion(KEY)

    assert await token_after(23.9, sweep=True) != 0
    assert await token_after(24.1) == 0
    assert await token_after(24.1, sweep=True) == 0
    assert await token_after(0) == 0


async def test_checking_that_it_is_writable_leaves_nothing_to_see(store):
    await asyncio.gather(*[store.ensure_writable() for _ in range(5)])
    assert await store.tenants() == []
    assert await store.conversations("", 9) == []


async def test_keys_are_compared_exactly(store):
    names = [
        "Ab",
        "ab",
        "ab ",
        "../x",
        "}a",
        "{a}",
        "a\0",
        "a\0b",
        "😀",
        "😁",
        "é",
        "e\u0301",
        "a:b",
        "a",
        "",
    ]
    names += ["'; --", "%s :id", "a\nb", ".", "x" * 256, "😀" * 64]
    keys = [Key(tenant, id) for tenant in ("a", "a:b", "A\0 ") for id in names]
    keys += [Key(tenant, "b:a") for tenant in names]
    for number, key in enumerate(keys):  # One generation for all: it does not identify a conversation.
        assert await store.append(key, Head(1, 1, 1, 1, now()), [record(number)])
    for number, key in enumerate(keys):
        assert await everything(store, key) == [record(number)]
    assert sorted(await store.tenants()) == sorted({key.tenant for key in keys})
    for tenant in await store.tenants():
        listed = [id for id, _ in await store.conversations(tenant, 99)]
        assert sorted(listed) == sorted(key.id for key in keys if key.tenant == tenant)


async def test_records_come_back_byte_for_byte(store):
    records = [record(text) for text in (r"\u0000", r"\ud83d", "😀" * 25_000, "\u2028", r"'\\ %s {x} :id")]
    records += [b'{"head":{},"key":[]}', b'{"seq":1,"record":2}', b"[]", b"0"]
    head = await write(store, KEY, *records)
    assert await everything(store) == await store.read(KEY, head.generation, 1, 99) == records


async def test_the_largest_appends(store):
    large = record(random.randbytes(2**24).hex())
    many = [record(f"{n:0200}") for n in range(25_000)]
    await write(store, KEY, large)
    head = await write(store, KEY, *many)
    assert await store.read(KEY, head.generation, 1, 1) == [large]
    assert await store.tail(KEY, 1, 25_000) == (head, many)
    assert await store.read(KEY, head.generation, 12_345, 12_346) == many[12_343:12_345]
    assert await store.delete(KEY)


async def test_listing_pages_in_a_total_order_under_a_frozen_clock(store):
    start = now()
    heads = {
        str(n): await write(store, Key("acme", str(n)), record(n), updated=start + n // 20) for n in range(50)
    }
    await write(store, Key("acme2", "other"), record(0))
    heads["3"] = await write(store, Key("acme", "3"), record("again"), updated=start + 9)
    listed = []
    while page := await store.conversations("acme", 7, listed[-1] if listed else None):
        assert len(page) == min(7, 50 - len(listed))
        listed += page
    assert listed == sorted(heads.items(), key=lambda item: (item[1].updated, item[0]), reverse=True)
    await store.delete(Key("acme", listed[9][0]))
    assert await store.conversations("acme", 3, listed[9]) == listed[10:13]


async def test_an_expired_conversation_does_not_exist(connect):
    store = await connect(ttl=3600)
    kept = await write(store, Key("acme", "kept"), record("kept"), updated=now() - HOUR // 2)
    for key in (KEY, Key("gone", "chat")):
        old = await write(store, key, record("turn"), record("summary"), updated=now() - 2 * HOUR)
    assert await store.tail(key, 0, 9) == (None, [])
    assert await store.read(key, old.generation, 1, 9) == []
    assert await store.conversations("acme", 9) == [("kept", kept)]
    assert await store.tenants() == ["acme"]
    assert not await store.append(key, following(old), [record("late")])
    assert await store.delete(key) is False
    head = await write(store, KEY, record("new"))
    assert await store.tail(KEY, 0, 9) == (head, [record("new")])
    assert await store.conversations("acme", 9) == [("chat", head), ("kept", kept)]


async def test_tenants_are_found_among_many_conversations(connect, monkeypatch):
    monkeypatch.setattr("middleware.stores.sql.store._LISTED_AT_ONCE", 2)
    store = await connect(ttl=3600)
    for tenant, expired, live in ("a", 0, 5), ("b", 5, 1), ("c", 5, 0), ("d", 0, 1), ("aa", 1, 2):
        for number, age in enumerate([2 * HOUR] * expired + [0] * live):
            await write(store, Key(tenant, str(number)), record(1), updated=now() - age)
    assert sorted(await store.tenants()) == ["a", "aa", "b", "d"]


async def test_expired_conversations_are_removed_in_the_background(connect):
    store = await connect(ttl=0.1)
    kept = await write(store, KEY, record("kept"), updated=now() + HOUR)
    await asyncio.gather(*[write(store, Key(f"t{n % 2}", str(n)), record(n), updated=1) for n in range(120)])

    async def swept():
        backend = getattr(store.inner._backend, "_store", store.inner._backend)
        backend.ttl = None  # Shows whatever is physically there.
        tenants = await store.tenants()
        backend.ttl = 0.1
        return tenants == ["acme"]

    await eventually_awaited(swept)
    assert await store.tail(KEY, 0, 9) == (kept, [record("kept")])


async def test_calls_can_be_cancelled_at_any_point(store):
    for number in range(40):
        pair = record(f"{number} question"), record(f"{number} answer")
        task = asyncio.create_task(insist(store, KEY, *pair))
        for _ in range(number):
            await asyncio.sleep(0.0002 * (number % 2))
        task.cancel()
        await asyncio.wait([task])
        await insist(store, KEY, *pair)
    assert await everything(store) == [
        record(f"{n} {part}") for n in range(40) for part in ("question", "answer")
    ]


@on(*PERSISTENT)
async def test_closing_finishes_pending_writes(connect):
    store = await connect()
    appends = [
        asyncio.create_task(store.append(Key("a", str(n)), following(None), [record(n)])) for n in range(30)
    ]
    await asyncio.sleep(0)
    await store.close()
    assert all(append.result() for append in appends)
    with pytest.raises(StoreError, match="closed"):
        await store.tail(KEY, 0, 1)
    reopened = await connect()
    assert len(await reopened.conversations("a", 99)) == 30
    assert await everything(reopened, Key("a", "29")) == [record(29)]


@on("mysql", "oracle-mysql")
async def test_the_end_of_a_long_log_is_read_without_the_rest(store, store_target):
    def rows_read():
        return int(store_target.server.sql("SHOW GLOBAL STATUS LIKE 'Handler_read_next'").split()[-1])

    await write(store, KEY, *map(record, range(3000)))
    before = rows_read()
    assert (await store.tail(KEY, 0, 2))[1] == [record(2998), record(2999)]
    assert (await store.tail(KEY, 3000, 64))[1] == []
    assert rows_read() - before < 100


@on("pgbouncer")
async def test_no_statement_makes_the_driver_look_up_types(connect, monkeypatch):
    """That changes a session's settings, and behind a pooler takes a second for each connection."""
    monkeypatch.setattr("asyncpg.Connection._introspect_types", lambda *_: pytest.fail("looked up"))
    store = await connect()
    await store.ensure_writable()
    await write(store, KEY, record(1), record(2))
    await write(store, KEY, record(3))
    assert await everything(store) == [record(1), record(2), record(3)]
    assert await store.delete(KEY)

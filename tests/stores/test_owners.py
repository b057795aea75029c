"""Who owns a conversation, and the listings by owner, on every back end."""

import asyncio

from msgspec.structs import replace

from middleware.stores import Key
from tests.servers import PERSISTENT, on
from tests.stores.helpers import KEY, eventually_awaited, everything, following, now, record, write

HOUR = 3600 * 10**6


async def test_the_first_user_to_write_takes_a_conversation_for_good(store):
    head = await write(store, KEY, record(1))
    assert await store.users("acme", 9) == []
    head = await write(store, KEY, record(2), user="ann")
    for other in "bob", "Ann", "ann ", "":
        assert not await store.append(KEY, replace(following(head), user=other), [record("no")])
        assert not await store.rewrite(KEY, replace(head, user=other), [], {1: record("no")})
    head = await write(store, KEY, record(3))
    assert head.user == "ann"
    assert await store.tail(KEY, 0, 9) == (head, [record(1), record(2), record(3)])
    assert await store.tail(KEY, 3, 9) == (head, [])
    assert await store.conversations("acme", 9) == [("chat", head)]
    assert await store.conversations("acme", 9, user="ann") == [("chat", head)]
    assert await store.users("acme", 9) == ["ann"]
    await store.delete(KEY)
    assert await store.users("acme", 9) == await store.conversations("acme", 9, user="ann") == []
    await write(store, KEY, record("new"), user="bob")
    assert await store.users("acme", 9) == ["bob"]


async def test_of_users_who_claim_a_conversation_at_once_one_wins(store):
    head = await write(store, KEY, record(1))
    claims = [store.rewrite(KEY, replace(head, user=str(n)), [], {1: record(n)}) for n in range(8)]
    results = await asyncio.gather(*claims)
    assert results.count(True) == 1
    assert await store.users("acme", 9) == [str(results.index(True))]
    assert await everything(store) == [record(results.index(True))]


async def test_users_are_compared_exactly_and_paged_in_the_order_of_their_bytes(store):
    users = ["a", "A", "a ", "a\0", "a\0b", "\0", "a!", "a:b", "ab", "é", "e\u0301", "\uffff", "😀", "'; --"]
    users += ["\U0010ffff" * 64, "x" * 256]
    for tenant in "a", "a\0", "", "t" * 256:
        for number, user in enumerate(users):
            await write(store, Key(tenant, f"{number:0256}"), record(number), user=user)
    await asyncio.gather(*[write(store, Key("a", f"more {n}"), record(n), user="a ") for n in range(40)])
    await write(store, Key("a", "unowned"), record(0))
    in_order = sorted(users, key=str.encode)
    for tenant in "a", "", "t" * 256:
        assert await store.users(tenant, 99) == in_order
    for start, after in enumerate(in_order, 1):
        assert await store.users("a", 3, after) == in_order[start : start + 3]
    assert await store.users("a", 1, "aa") == ["ab"]
    assert await store.users("b", 9) == await store.users("a", 0) == []
    for number, user in enumerate(users):
        [(id, head)] = await store.conversations("t" * 256, 9, user=user)
        assert (int(id), head.user) == (number, user)


async def test_one_users_conversations_are_paged_like_a_tenants(store):
    start = now()
    for n in range(40):
        await write(store, Key("acme", str(n)), record(n), updated=start + n // 9, user=["a", "b", ""][n % 3])
    await write(store, Key("acme", "3"), record("again"), updated=start + 9)
    listed = []
    while page := await store.conversations("acme", 4, listed[-1] if listed else None, "a"):
        listed += page
    assert len(listed) == 14
    assert listed == [entry for entry in await store.conversations("acme", 99) if entry[1].user == "a"]


async def test_an_expired_conversation_has_no_owner(connect):
    store = await connect(ttl=3600)
    for n in range(20):
        await write(store, Key("acme", str(n)), record(n), updated=now() - 2 * HOUR, user="ab"[n % 2])
    kept = await write(store, KEY, record("kept"), user="b")
    assert await store.users("acme", 1) == ["b"]
    assert await store.conversations("acme", 9, user="a") == []
    assert await store.conversations("acme", 9, user="b") == [("chat", kept)]
    await write(store, Key("acme", "0"), record("new"), user="c")
    assert await store.users("acme", 9) == ["b", "c"]


async def test_the_sweep_forgets_owners(connect):
    store = await connect(ttl=0.1)
    await write(store, KEY, record(1), updated=1, user="ann")

    async def swept():
        backend = getattr(store.inner._backend, "_store", store.inner._backend)
        backend.ttl = None  # Shows whatever is physically there.
        users = await store.users("acme", 9)
        backend.ttl = 0.1
        return users == []

    await eventually_awaited(swept)


@on(*PERSISTENT)
async def test_owners_are_stored(store, connect):
    await write(store, KEY, record(1))
    head = await write(store, KEY, record(2), user="ann")
    await store.close()
    store = await connect()
    assert await store.users("acme", 9) == ["ann"]
    assert await store.conversations("acme", 9, user="ann") == [("chat", head)]
    assert await store.tail(KEY, 0, 9) == (head, [record(1), record(2)])


@on("mysql", "oracle-mysql")
async def test_users_are_listed_without_reading_their_conversations(store, store_target):
    def rows_read():
        counters = store_target.server.sql("SHOW GLOBAL STATUS LIKE 'Handler_read_%'").split()
        return sum(map(int, counters[1::2]))

    await asyncio.gather(
        *[store.append(Key("a", str(n)), following(None, user="abc"[n % 3]), [b"{}"]) for n in range(600)]
    )
    earlier, before = rows_read(), rows_read()
    idle = before - earlier  # Reading the counters moves them.
    assert await store.users("a", 9) == ["a", "b", "c"]
    assert len(await store.conversations("a", 5, user="b")) == 5
    assert rows_read() - before - idle < 100

"""What is particular to Redis, as the store and as the cache."""

import asyncio
import re
import time
from types import SimpleNamespace

import pytest

from middleware.errors import ConfigError, StoreError
from middleware.stores import Key
from middleware.stores.redis import cache
from tests.loopback import eventually
from tests.servers import Forwarder, Redis, on, skipping_if_missing
from tests.stores.helpers import KEY, everything, following, record, write

WITHOUT_CONFIG = ["--rename-command", "CONFIG", ""]  # As hosted ones often are.


@pytest.fixture
def redis(servers):
    server = servers.get("redis")
    url = server.fresh_url()

    def cli(*command):
        return server.cli("-n", url.rpartition("/")[2], *command)

    def contents():
        return "".join(cli("LRANGE", key, 0, -1) for key in cli("KEYS", "backscroll:cache:*").split())

    return SimpleNamespace(url=url, cli=cli, contents=contents)


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/a.db"


async def test_a_full_redis_refuses_an_append_whole_and_still_deletes(make, redis):
    store = make(redis.url)
    head = await write(store, KEY, record(1))
    redis.cli("CONFIG", "SET", "maxmemory", 1)
    try:
        with pytest.raises(StoreError, match="OutOfMemory"):
            await store.append(KEY, following(head, 2), [record(2), record(3)])
        with pytest.raises(StoreError, match="OutOfMemory"):
            await store.ensure_writable()
        assert await store.tail(KEY, 0, 9) == (head, [record(1)])
        assert await store.delete(KEY)
    finally:
        redis.cli("CONFIG", "SET", "maxmemory", 0)
    marks = redis.cli("KEYS", "backscroll:{*}:deletion-*").split()
    assert sorted(redis.cli("KEYS", "*").split()) == sorted(["backscroll:format", *marks])
    assert await store.last_deletion(KEY) != 0
    await store.ensure_writable()
    await write(store, KEY, record(4))


@pytest.mark.parametrize(
    ("settings", "remedies"),
    [
        (["--appendonly", "no"], ["appendonly yes"]),
        (["--maxmemory-policy", "allkeys-lru"], ["maxmemory-policy noeviction"]),
        (
            ["--appendonly", "no", "--maxmemory-policy", "allkeys-random", *WITHOUT_CONFIG],
            ["appendonly yes", "maxmemory-policy noeviction"],
        ),
    ],
)
async def test_a_redis_that_may_lose_turns_is_a_store_only_if_volatile(make, sqlite, settings, remedies):
    with skipping_if_missing(), Redis(*settings) as server:
        url = server.fresh_url()
        with pytest.raises(ConfigError) as raised:
            await make(url).open()
        assert set(re.findall("`(.+?)`", str(raised.value))) == {*remedies, "store.volatile: true"}
        with pytest.raises(StoreError, match=r"store\.volatile"):
            await write(make(url), KEY, record(1))
        for store in make(url, volatile=True), make(sqlite, cache=url):
            await write(store, KEY, record(1))
            assert await everything(store) == [record(1)]


@pytest.mark.parametrize(
    "settings",
    [
        ["--maxmemory-policy", "volatile-lru"],
        ["--appendonly", "no", *WITHOUT_CONFIG, "--rename-command", "INFO", ""],
    ],
)
async def test_a_redis_that_does_not_say_it_may_lose_turns_is_accepted(make, settings):
    with skipping_if_missing(), Redis(*settings) as server:
        store = make(server.fresh_url())
        await write(store, KEY, record(1))
        assert await everything(store) == [record(1)]


@on("cluster")
async def test_one_evicting_node_is_enough_to_refuse_a_cluster(connect, store_target):
    node = store_target.server.nodes[-1]
    node.cli("CONFIG", "SET", "maxmemory-policy", "allkeys-lfu")
    try:
        with pytest.raises(ConfigError, match=r"allkeys-lfu.*every node"):
            await connect()
    finally:
        node.cli("CONFIG", "SET", "maxmemory-policy", "noeviction")


async def test_an_evicted_conversation_is_gone_whole(make, redis):
    store = make(redis.url)
    old = await write(store, KEY, record("old"))
    await write(store, Key("other", "chat"), record("old"))
    redis.cli("DEL", *redis.cli("KEYS", "backscroll:{*}:*").split())
    assert not await store.append(KEY, following(old), [record("late")])
    head = await write(store, KEY, record("new"))
    assert await store.conversations("acme", 9) == [("chat", head)]
    assert await store.tenants() == ["acme"]


@on("cluster")
async def test_one_tenant_is_spread_over_a_cluster(store, store_target):
    await asyncio.gather(*[write(store, Key("acme", str(n)), record(n)) for n in range(60)])
    assert all(int(node.cli("DBSIZE")) > 5 for node in store_target.server.nodes)


async def test_the_cache_serves_a_bounded_tail_that_expires(make, redis, sqlite):
    store = make(sqlite, cache=redis.url, ttl=60)
    for start in range(0, 200, 50):
        head = await write(store, KEY, *[record(n) for n in range(start, start + 50)])
    key = redis.cli("KEYS", "*")
    assert redis.cli("LLEN", key) == "129"
    assert 0 < int(redis.cli("TTL", key)) <= 60
    redis.cli("LSET", key, -1, "from Redis")
    assert await store.tail(KEY, 0, 128) == (head, [*map(record, range(72, 199)), b"from Redis"])
    assert await store.tail(KEY, 0, 129) == (head, [*map(record, range(71, 200))])


async def test_the_cache_is_never_stale(make, redis, sqlite):
    cached, direct = make(sqlite, cache=redis.url), make(sqlite)
    await write(cached, KEY, record(1))
    await write(direct, KEY, record(2))
    assert (await cached.tail(KEY, 0, 1))[1] == [record(2)]
    await write(direct, KEY, record(3))
    await write(cached, KEY, record(4))
    assert (await cached.tail(KEY, 0, 2))[1] == [record(3), record(4)]
    assert record(3).decode() in redis.contents()
    await direct.delete(KEY)
    assert await cached.tail(KEY, 0, 2) == (None, [])
    await write(direct, KEY, *map(record, "abcd"))
    assert (await cached.tail(KEY, 0, 2))[1] == [record("c"), record("d")]


async def test_delete_erases_the_cache(make, redis, sqlite):
    store = make(sqlite, cache=redis.url)
    await write(store, KEY, record("private"))
    assert "private" in redis.contents()
    assert await store.delete(KEY)
    assert "private" not in redis.contents()


async def test_turns_go_on_while_the_cache_hangs_and_a_delete_catches_up(make, redis, sqlite, monkeypatch):
    monkeypatch.setattr(cache, "_REST", 0.5)
    with Forwarder(redis.url) as line:
        store = make(sqlite, cache=line.url)
        await write(store, KEY, record("private"))
        line.hang()
        start = time.monotonic()
        for number in range(20):
            await write(store, KEY, record(number))
            assert (await store.tail(KEY, 0, 1))[1] == [record(number)]
        assert await store.delete(KEY)
        assert time.monotonic() - start < 2
        assert "private" in redis.contents()
        line.resume()
        await asyncio.to_thread(eventually, lambda: redis.contents() == "deleted")


async def test_a_cache_that_is_down_from_the_start_is_passed_over(make, redis, sqlite, servers, caplog):
    servers.get("redis").stop()
    store = make(sqlite, cache=redis.url)
    await store.open()
    await write(store, KEY, record(1))
    assert await everything(store) == [record(1)]
    assert caplog.text.count("The cache is unavailable") == 1


async def test_a_read_that_a_rewrite_overtook_is_not_cached(make, redis, sqlite):
    reader, writer = make(sqlite, cache=redis.url), make(sqlite, cache=redis.url)
    head = await write(make(sqlite), KEY, record("private"))
    put = reader.inner._backend._put

    async def put_late(*arguments, **options):
        assert await writer.rewrite(KEY, head, [], {1: record("")})
        await put(*arguments, **options)

    reader.inner._backend._put = put_late
    assert await reader.tail(KEY, 0, 9) == (head, [record("private")])
    assert "private" not in redis.contents()
    assert await writer.tail(KEY, 0, 9) == (head, [record("")])


async def test_a_replica_that_cannot_reach_the_cache_does_not_make_it_stale(make, redis, sqlite):
    with Forwarder(redis.url) as line:
        connected, cut_off = make(sqlite, cache=redis.url), make(sqlite, cache=line.url)
        head = await write(connected, KEY, record("private"))
        line.hang()
        with pytest.raises(StoreError, match="cache is unavailable"):
            await cut_off.rewrite(KEY, head, [], {1: record("")})
        assert await cut_off.rewrite(KEY, following(head), [record(2)], {1: record("")})
        assert (await connected.tail(KEY, 1, 9))[1] == [record(2)]
        assert (await connected.tail(KEY, 0, 9))[1] == [record(""), record(2)]

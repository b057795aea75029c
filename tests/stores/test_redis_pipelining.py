"""Concurrent commands share a write to Redis, and nothing else."""

import asyncio

import pytest
from redis.exceptions import ReadOnlyError, ResponseError

from middleware.stores import joining
from middleware.stores.redis.client import Client
from tests.servers import Forwarder


@pytest.fixture
def wire(servers):
    with Forwarder(servers.get("redis").fresh_url()) as forwarder:
        yield forwarder


@pytest.fixture
async def client(wire):
    client = Client(wire.url, b"")
    await client.command("SET", "word", "one")
    yield client
    await client.close()


async def echoes(client, count):
    replies = await asyncio.gather(*(client.command("ECHO", number) for number in range(count)))
    return list(map(int, replies))


async def test_concurrent_commands_take_one_round_trip(client, wire):
    wire.requests = 0
    assert await echoes(client, 50) == list(range(50))
    assert wire.requests == 1


async def test_commands_that_keep_coming_take_one_round_trip(client, wire, monkeypatch):
    monkeypatch.setattr(joining, "MOST_SECONDS", 60)
    await echoes(client, joining.CROWD)
    wire.requests = 0
    sent = []
    for number in range(20):
        sent.append(asyncio.create_task(client.command("ECHO", number)))
        await asyncio.sleep(0)
    assert list(map(int, await asyncio.gather(*sent))) == list(range(20))
    assert wire.requests == 1


async def test_an_error_reaches_only_its_own_caller(client):
    commands = ("ECHO", "before"), ("INCR", "word"), ("ECHO", "after")
    before, error, after = await asyncio.gather(
        *(client.command(*command) for command in commands), return_exceptions=True
    )
    assert (before, after) == (b"before", b"after")
    assert isinstance(error, ResponseError)


async def test_a_caller_who_leaves_shifts_no_reply(client, wire):
    wire.hang()
    first, second, third = (asyncio.create_task(client.command("ECHO", number)) for number in range(3))
    await asyncio.sleep(0.02)
    second.cancel()
    await asyncio.sleep(0.02)
    wire.resume()
    assert await asyncio.gather(first, third) == [b"0", b"2"]
    assert await echoes(client, 3) == [0, 1, 2]


async def test_a_command_that_is_withdrawn_in_time_is_not_sent(client):
    write = asyncio.create_task(client.command("SET", "word", "two"))
    await asyncio.sleep(0)
    write.cancel()
    assert await client.command("GET", "word") == b"one"


async def test_a_batch_that_all_have_left_gives_up_its_connection(client, wire):
    wire.hang()
    tasks = asyncio.all_tasks()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(echoes(client, 3), 0.05)
    await asyncio.sleep(0.02)
    assert asyncio.all_tasks() == tasks
    wire.resume()
    assert await echoes(client, 3) == [0, 1, 2]


async def test_a_batch_whose_connection_is_cut_goes_again(client, wire):
    wire.drop_reply(b"ECHO")
    assert await echoes(client, 5) == list(range(5))


async def test_a_demoted_server_refuses_the_write_and_answers_the_read(client, servers):
    server = servers.get("redis")
    server.cli("REPLICAOF", "127.0.0.1", server.port)  # Of itself, so that it calls no other.
    try:
        refusal, word = await asyncio.gather(
            client.command("SET", "word", "two"), client.command("GET", "word"), return_exceptions=True
        )
    finally:
        server.cli("REPLICAOF", "NO", "ONE")
    assert isinstance(refusal, ReadOnlyError)
    assert word == b"one"

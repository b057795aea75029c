"""The history cache keeps its bound, whatever fills it."""

import gc
import tracemalloc
from itertools import cycle

import pytest

from middleware.messages.tokens import encoding
from middleware.prompt import Policy
from tests.middleware.direct import APIS, Direct
from tests.provider import assistant, calls, result, system, user

CACHE = 1 << 19  # For each of two replicas.
CONVERSATIONS = 30


def history(n):
    return [
        message for turn in range(15) for message in (user(f"{n} {turn}"), assistant("word " * 400, name="a"))
    ]


LOADS = {
    "a changing system prompt": lambda n, visit: ([system(f"{'abc'[visit]} " * 50_000), user("U")], "auto"),
    "read-only questions": lambda n, visit: ([user("U")], "read-only"),
    "read-only resends": lambda n, visit: ([*history(n), user("U")], "read-only"),
    "many tiny values": lambda n, visit: ([user("U") | {"x": [[]] * 1000}], "auto"),
}


async def test_plain_copies_that_it_keeps_count_towards_its_size():
    api = APIS["responses"]
    direct = Direct()
    direct._replicas.pop()
    cache = direct._replicas[0]._services.logs.cache
    messages = []
    for n in range(6):
        messages += [user(f"Q{n}")]
        await direct.send(api.request(messages), lambda _: api.reply(assistant("word " * 400)), api.inbound)
        messages += [assistant("word " * 400)]
    before = cache.currsize
    await direct.send(api.request([*messages, user("U")]), lambda _: {}, api.inbound, mode="read-only")
    assert cache.currsize > before + 2000
    (log,) = cache.values()
    counted = log.turn_bytes
    log.measure()
    assert counted == log.turn_bytes


async def test_a_tool_loops_kept_rounds_count_towards_its_size_until_the_next_turn(monkeypatch):
    api = APIS["chat"]
    monkeypatch.setattr(type(api.inbound.outbound), "is_slow_to_write", True)
    direct = Direct(replicas=1)
    cache = direct._replicas[0]._services.logs.cache

    async def size_after(messages, mode="read-only"):
        await direct.send(api.request(messages), lambda _: api.reply(assistant("A")), mode=mode)
        assert direct.prompts[-1]["messages"][-len(messages) :] == messages
        return cache.currsize

    await size_after([user("U")], "auto")
    before = await size_after([user("Q")])
    loop = [message for n in range(20) for message in (calls(f"c{n}"), result(f"c{n}", "word " * 1000))]
    assert await size_after([user("Q"), *loop]) > before + 2 * 16 * 5000
    assert await size_after([user("Q")]) == before


async def test_resent_turns_with_asides_are_encoded_and_counted_once(monkeypatch):
    api = APIS["chat"]
    direct = Direct(replicas=1)
    write, encode = type(api.inbound.outbound).write, type(encoding()).encode_ordinary
    written, counted = [], []

    async def send(messages):
        written.clear()
        counted.clear()
        await direct.send(api.request(messages), lambda _: api.reply(assistant("A")))
        assert direct.prompts[-1]["messages"] == messages

    monkeypatch.setattr(type(api.inbound.outbound), "write", lambda *args: written.append(1) or write(*args))
    monkeypatch.setattr(type(encoding()), "encode_ordinary", lambda *args: counted.append(1) or encode(*args))
    messages = []
    for n in range(12):
        messages += [user(f"Q{n}"), system(f"Reminder {n}. " * 20)]
        await send(messages)
        messages += [assistant("A")]
    assert len(written) == 2  # The open turn and the one before it.
    assert len(counted) == 3  # The question, its aside and the reply.

    cache = direct._replicas[0]._services.logs.cache
    before = cache.currsize
    messages[3 * 4 + 1] = system("word " * 10_000)
    await send([*messages, user("U")])
    assert len(written) == 3
    assert cache.currsize > before + 2 * 50_000


@pytest.mark.parametrize("load", LOADS.values(), ids=LOADS)
async def test_it_holds_at_most_twice_its_size(load, tmp_path):
    url = f"sqlite:///{tmp_path}/a.db"

    async def send(direct, n, messages, mode="auto"):
        await direct.send(
            {"messages": messages}, lambda _: APIS["chat"].reply(assistant("A")), id=str(n), mode=mode
        )
        direct.prompts.clear()

    writer = Direct(url=url)
    for n in range(CONVERSATIONS):
        await send(writer, n, [*history(n), user("U")])
    await writer.close()

    encoding()
    direct = Direct(url=url, cache_bytes=CACHE)
    tracemalloc.start()
    try:
        for visit in range(2):
            for n in range(CONVERSATIONS):
                await send(direct, n, *load(n, visit))
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        await direct.close()
    assert CACHE // 4 < held < 2 * 2 * CACHE


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("words", [10, 200])
@pytest.mark.parametrize("text", ["word {}", "it’s {}", "汉字汉字{}", "🙂 some words {}"])
async def test_its_estimate_is_near_what_turns_take(api, words, text, tmp_path):
    api, url = APIS[api], f"sqlite:///{tmp_path}/a.db"
    policy = Policy("window", turns=50)
    said = [" ".join(text.format(number) for _ in range(words)) for number in range(100)]
    messages = [role(content) for role, content in zip(cycle([user, assistant]), said)]

    async def send(direct, messages):
        await direct.send(api.request(messages), lambda _: api.reply(assistant("A")), api.inbound)
        direct.prompts.clear()

    direct = Direct(policy, url=url, replicas=1)
    await send(direct, [*messages, user("U")])
    cache = direct._replicas[0]._services.logs.cache
    cache.clear()
    tracemalloc.start()
    try:
        await send(direct, [user("V")])
        estimate, (with_turns, _) = cache.currsize, tracemalloc.get_traced_memory()
        cache.clear()
        gc.collect()
        held = with_turns - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        await direct.close()
    assert 0.85 * held < estimate < 1.5 * held

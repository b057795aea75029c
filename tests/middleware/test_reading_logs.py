"""A call on part of a long conversation reads about that part, and finds what a whole reading would."""

import random
from contextlib import aclosing

import pytest

from middleware.history.log import PAGE
from middleware.history.lookup import locate_items, locate_message
from middleware.memory import Memory
from middleware.stores import Key
from tests.middleware.direct import APIS, Direct
from tests.provider import assistant, user


@pytest.fixture
async def direct():
    direct = Direct()
    yield direct
    await direct.close()


async def say(direct, messages, reply):
    answered = await direct.send({"messages": messages}, lambda _: APIS["chat"].reply(assistant(reply)))
    assert answered.status == 200


async def unread_log(direct):
    return (await Memory(direct.store).conversation(Key("t", "c"))).log


@pytest.mark.parametrize("seed", range(3))
async def test_each_way_of_reading_agrees_after_edits_and_regenerates(direct, seed):
    chance = random.Random(seed)
    messages = []
    for step in range(60):
        if len(messages) > 8 and chance.random() < 0.4:
            reworded = 2 * chance.randrange(len(messages) // 2 - 2)
            messages[reworded] = user(messages[reworded]["content"] + " Please.")
        if len(messages) > 8 and chance.random() < 0.3:
            del messages[-2 * chance.randint(1, 2) :]
        messages.append(user(f"What is the answer to question number {step}?"))
        await say(direct, messages, reply := f"The answer to that is {step}, as anyone who counts can see.")
        messages.append(assistant(reply))

    log = await unread_log(direct)
    whole = [each async for each in log.transcript()]
    assert any(entry.former for entry, _ in whole)
    assert not all(is_live for _, is_live in whole)
    assert [each async for each in log.backwards()] == whole[::-1]
    assert [await log.entry(entry.seq) for entry, _ in whole] == [entry for entry, _ in whole]


async def test_the_newest_records_and_an_old_id_are_found_without_the_rest(direct, monkeypatch):
    history = [message for n in range(10 * PAGE) for message in (user(f"Q{n}"), assistant(f"A{n}"))]
    await say(direct, [*history, user("Q")], "A")
    name = (await direct.listed())[2]["id"]
    log = await unread_log(direct)
    read, counts = direct.store.read, []

    async def counted(key, generation, first, last):
        counts.append(last - first + 1)
        return await read(key, generation, first, last)

    monkeypatch.setattr(direct.store, "read", counted)
    async with aclosing(log.backwards()) as entries:
        newest, _ = await anext(entries)
    assert newest.seq == log.length
    assert (await locate_message(log, name)).message == user("Q1")
    assert (await locate_items(log, [f"{name}_0"]))[f"{name}_0"].record.messages[0] == user("Q1")
    assert counts == [PAGE, 1, 1]

"""What an idle process lets go of."""

import asyncio
import weakref

from middleware.history import cache
from middleware.memory import Memory
from middleware.stores import Key, create_store
from tests.provider import user


async def test_an_idle_process_forgets_what_it_has_cached(monkeypatch):
    monkeypatch.setattr(cache, "IDLE_SECONDS", 0.05)
    monkeypatch.setattr(cache, "_SWEEP_SECONDS", 0.01)
    memory = Memory(create_store("memory://"))
    await memory.open()
    await (await memory.conversation(Key("t", "c"))).add([user("secret")])
    snapshot = weakref.ref((await memory.conversation(Key("t", "c"))).log)
    assert snapshot()
    await asyncio.sleep(0.2)
    assert not snapshot()
    await memory.close()

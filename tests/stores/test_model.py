"""Random calls to every back end, against a dictionary."""

import random

from middleware.stores import Head, Key
from tests.stores.helpers import now, record

TENANTS, IDS, USERS = ["a", "ab"], ["1", "2", "3", "4"], ["", "", "u", "uv", "v"]


async def test_every_answer_is_the_models(connect):
    store = await connect(ttl=3600)
    chance = random.Random(0)
    logs = {}
    start = now()

    def text():
        return record(str(chance.random()) * chance.choice([0, 1, 200]))

    async def try_to_write(key):
        old, records = logs.get(key, (None, []))
        added = [text() for _ in range(chance.randrange(3))]
        is_rewrite = not added or (old and chance.random() < 0.4)
        user = old.user if old and chance.random() < 0.7 else chance.choice(USERS)
        slip = chance.choice([0] * 9 + [1])
        is_expired = chance.random() < 0.05
        updated = 1 if is_expired else start + chance.randrange(5)
        generation = old.generation if old else chance.randrange(2**53)
        head = Head(generation, len(records) + len(added) + slip, chance.randrange(9), 1, updated, user)
        replaced = {seq: text() for seq in range(1, len(records) + 1) if is_rewrite and chance.random() < 0.4}
        should_land = not slip and (old.user in ("", user) if old else not is_rewrite)
        call = store.rewrite(key, head, added, replaced) if is_rewrite else store.append(key, head, added)
        assert await call == should_land
        if should_land:
            logs[key] = head, [replaced.get(seq, kept) for seq, kept in enumerate(records, 1)] + added
            if is_expired:
                del logs[key]

    for _ in range(120):
        key = Key(chance.choice(TENANTS), chance.choice(IDS))
        if chance.random() < 0.12:
            assert await store.delete(key) == (logs.pop(key, None) is not None)
        else:
            await try_to_write(key)
        assert await store.tail(key, 0, 99) == logs.get(key, (None, []))
        listed = [(id, head) for (tenant, id), (head, _) in logs.items() if tenant == key.tenant]
        listed.sort(key=lambda entry: (entry[1].updated, entry[0]), reverse=True)
        user = chance.choice(USERS)
        theirs = [(id, head) for id, head in listed if user in ("", head.user)]
        assert await store.conversations(key.tenant, 3, None, user) == theirs[:3]
        later_users = sorted({head.user for _, head in listed if head.user > user})
        assert await store.users(key.tenant, 2, user) == later_users[:2]

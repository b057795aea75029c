"""Encryption at rest, at the level of the store."""

import asyncio
import base64
import json
import random
import sys

import pytest
from msgspec.structs import replace

from middleware.errors import ConfigError, StoreError, UnreadableRecord
from middleware.stores import Head, Key, Renewal, create_store
from tests.servers import on
from tests.stores.helpers import KEY, everything, everything_kept, following, new_key, record, write

OLD, NEW = new_key(), new_key()


@pytest.fixture
def keyed(make, tmp_path):
    """Opens one more store on the same database, with these keys."""
    return lambda *keys: make(f"sqlite:///{tmp_path}/a.db", encryption_keys=keys)


@on("sqlite", "file", "redis", "postgresql", "mysql", "oracle-mysql", "cached")
async def test_old_records_are_encrypted_where_they_lie(connect, store_target, tmp_path):
    records = [record(f"private {n}" * n) for n in range(1, 301)]
    plain = await connect()
    await write(plain, KEY, *records[:-1], user="ann")
    assert b"private" in everything_kept(store_target, tmp_path)
    await plain.close()
    store = await connect(encryption_keys=[NEW])
    head = await write(store, KEY, records[-1])
    renewal = Renewal(store)
    await renewal.renew(KEY)
    assert (renewal.current, renewal.renewed) == (1, {"unencrypted": 299})
    assert await store.tail(KEY, 0, 100) == (head, records[-100:])
    assert await store.read(KEY, head.generation, 0, 999) == records
    kept = everything_kept(store_target, tmp_path)
    assert b"aes-256-gcm" in kept
    assert b"private" not in kept


async def test_a_stored_record_opens_in_every_release(keyed):
    store = keyed("7c1e5a93d04bf862e7359ac10f68b4d2a9437ef05c8d21b6e39f047a6dc8b215")
    stored = b'["aes-256-gcm","ad2460d4","PS064qBxWk897GFOjWRWMPX+GzFI23oTHw5m+Yk89yVbOoh/ncXqFacsQQs="]'
    await store.inner.append(KEY, Head(7, 1, 1, 1, 1), [stored])
    assert await everything(store) == [record("hello")]


async def test_the_same_text_is_never_stored_the_same_way(keyed):
    store = keyed(NEW)
    head = await write(store, KEY, record("same"))
    seen = set()
    for _ in range(3):
        seen.update(await everything(store.inner))
        await store.rewrite(KEY, head, [], {1: record("same")})
    assert len(seen) == 3
    assert all(json.loads(stored) and b"\n" not in stored for stored in seen)


async def test_the_first_key_encrypts_and_any_decrypts(keyed):
    for number, keys in enumerate([[], ["unencrypted", OLD], [OLD], [OLD, NEW], [NEW, OLD]]):
        head = await write(keyed(*keys), KEY, record(number))
    assert await everything(keyed(NEW, OLD)) == [*map(record, range(5))]
    assert await keyed().read(KEY, head.generation, 1, 2) == [record(0), record(1)]
    assert await keyed(OLD).read(KEY, head.generation, 3, 4) == [record(2), record(3)]
    assert await keyed(NEW).read(KEY, head.generation, 5, 5) == [record(4)]


@pytest.mark.parametrize("keys", [[], [NEW]], ids=["none", "another"])
async def test_without_its_key_a_record_is_an_error_and_can_still_be_deleted(keyed, keys):
    writer, store = keyed(OLD), keyed(*keys)
    head = await write(writer, KEY, record("private"), user="ann")
    cause = f"Record 1 of `chat` is encrypted with key {writer.keyring.names[0]}.*store.encryption_keys"
    with pytest.raises(UnreadableRecord, match=cause):
        await store.tail(KEY, 0, 9)
    with pytest.raises(UnreadableRecord, match=cause):
        await store.read(KEY, head.generation, 1, 1)
    assert await store.conversations("acme", 9, user="ann") == [("chat", head)]
    assert await store.delete(KEY)


async def test_a_moved_record_is_refused(make):
    store = make("memory://", encryption_keys=[NEW])
    head = await write(store, Key("a", "b:c"), record("private"))
    [stored] = await everything(store.inner, Key("a", "b:c"))
    await store.delete(Key("a", "b:c"))
    for key, place in [
        (Key("a", "other"), head),
        (Key("other", "b:c"), head),
        (Key("a:b", "c"), head),
        (Key("a", "b:c"), replace(head, generation=head.generation ^ 1)),
        (Key("a", "b:c"), following(head)),
    ]:
        assert await store.inner.append(key, place, [stored] * place.length)
        with pytest.raises(UnreadableRecord, match="altered or moved"):
            await store.tail(key, 0, 1)
        await store.delete(key)


async def test_no_change_to_a_record_goes_unnoticed(make):
    store = make("memory://", encryption_keys=[NEW])
    head = await write(store, KEY, record("exact"))
    [stored] = await everything(store.inner)
    changed = [stored[:at] + bytes([stored[at] ^ 0x10]) + stored[at + 1 :] for at in range(len(stored))]
    cut = [stored[:end] for end in range(2, len(stored))]
    emptied = json.dumps([*json.loads(stored)[:2], ""]).encode()
    for damaged in [*changed, *cut, emptied]:
        await store.inner.rewrite(KEY, head, [], {1: damaged})
        with pytest.raises(UnreadableRecord, match="Record 1 of `chat`"):
            await everything(store)


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ([""], "key 1 is empty"),
        ([f"{NEW},"], "key 2 is empty"),
        (["correct horse battery staple 123"], "not 32 bytes"),
        ([NEW, OLD[:-4]], "key 2 is not 32 bytes"),
        ([base64.b64encode(random.randbytes(16)).decode()], "not 32 bytes"),
        ([base64.b64encode(b"The quick brown fox jumps over a").decode()], "could be guessed"),
        (["ff" * 32], "could be guessed"),
        (["deadbeef" * 8], "could be guessed"),
        ([bytes(range(200, 232)).hex()], "could be guessed"),
        ([NEW, base64.b64decode(NEW).hex()], "given twice"),
        (["unencrypted"], "followed by a key"),
        ([NEW, "unencrypted"], "must come first"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_key_is_refused_and_not_repeated(keys, fault):
    with pytest.raises(ConfigError, match=f"store.encryption_keys: .*{fault}") as raised:
        create_store("memory://", encryption_keys=keys)
    assert not any(key in str(raised.value) for key in keys if key not in ("", "unencrypted"))


def test_every_spelling_of_a_random_key_is_the_same_key():
    chance = random.Random(0)
    for key in [chance.randbytes(32) for _ in range(300)]:
        spellings = [base64.b64encode(key).decode(), base64.urlsafe_b64encode(key).decode()]
        spellings += [f" {key.hex()}\r\n", key.hex().upper()]
        names = {create_store("memory://", encryption_keys=[text]).keyring.names[0] for text in spellings}
        assert len(names) == 1


def test_keys_come_from_the_environment_unless_given(monkeypatch):
    both = create_store("memory://", encryption_keys=[NEW, OLD]).keyring.names
    monkeypatch.setenv("BACKSCROLL_ENCRYPTION_KEYS", f"{NEW}, {OLD}")
    assert create_store("memory://").keyring.names == both
    assert create_store("memory://", encryption_keys=[OLD]).keyring.names == both[1:]
    monkeypatch.setenv("BACKSCROLL_ENCRYPTION_KEYS", "")
    with pytest.raises(ConfigError, match="BACKSCROLL_ENCRYPTION_KEYS: key 1 is empty"):
        create_store("memory://")


def test_only_keys_need_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "middleware.stores.encryption.cipher", None)
    create_store("memory://")
    with pytest.raises(ConfigError, match=r'pip install ".\[encryption\]"'):
        create_store("memory://", encryption_keys=[NEW])


@pytest.mark.parametrize("happens", ["a turn", "an erasure", "a delete"])
async def test_what_happens_during_a_renewal_holds(keyed, happens):
    server, command = keyed(NEW, OLD), keyed(NEW, OLD)
    head = await write(keyed(OLD), KEY, record("private"), record(2))
    rewrite = command.rewrite

    async def overtaken(*arguments):
        command.rewrite = rewrite
        if happens == "a delete":
            await server.delete(KEY)
            await write(server, KEY, record("new"), record(2))
        else:
            replacements = {1: record("")} if happens == "an erasure" else {}
            assert await server.rewrite(KEY, following(head), [record(3)], replacements)
        return await rewrite(*arguments)

    command.rewrite = overtaken
    await Renewal(command).renew(KEY)
    expected = {"a turn": ["private", 2, 3], "an erasure": ["", 2, 3], "a delete": ["new", 2]}[happens]
    assert await everything(keyed(NEW)) == [*map(record, expected)]


@on("postgresql", "redis")
async def test_a_renewal_finishes_beside_a_busy_writer(connect):
    await write(await connect(), KEY, *map(record, range(600)))
    server, command = await connect(encryption_keys=[NEW]), await connect(encryption_keys=[NEW])
    renewal = Renewal(command)
    renewing = asyncio.create_task(renewal.renew(KEY))
    count = 600
    while not renewing.done():
        await write(server, KEY, record(count))  # It is never refused.
        count += 1
        await asyncio.sleep(0.02)
    await renewing
    assert renewal.renewed == {"unencrypted": 600}
    assert await everything(server) == [*map(record, range(count))]


async def test_a_renewal_gives_up_on_a_log_that_never_rests(make):
    store = make("memory://", encryption_keys=[NEW])
    await write(store.inner, KEY, record(1))
    rewrite = store.rewrite

    async def overtaken(*arguments):
        await write(store, KEY, record("more"))
        return await rewrite(*arguments)

    store.rewrite = overtaken
    with pytest.raises(StoreError, match="without a pause"):
        await Renewal(store).renew(KEY)

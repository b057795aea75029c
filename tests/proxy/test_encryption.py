"""Encryption at rest, through the server and the command line."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from msgspec.structs import replace

from middleware import MemoryMiddleware
from middleware.history import NO_TENANT
from middleware.stores import Key, Renewal, create_store
from tests.harness import Client, Threaded, eventually
from tests.provider import brief
from tests.stores.helpers import everything, new_key, on_disk, record, write

OLD, NEW = new_key(), new_key()
ANN = {"X-User-Id": "ann"}


@pytest.fixture
def settings(tmp_path):
    """The `store` section with these keys. The database has a folder to itself."""
    return lambda *keys, **more: {
        "url": f"sqlite:///{tmp_path}/data/a.db",
        "encryption_keys": [*keys],
        **more,
    }


@pytest.fixture
def directly(settings):
    """Runs a coroutine function on the store, with these keys."""

    async def run(work, keys):
        store = create_store(settings()["url"], encryption_keys=keys)
        try:
            return await work(store)
        finally:
            await store.close()

    return lambda work, *keys: asyncio.run(run(work, keys))


def name_of(key):
    return create_store("memory://", encryption_keys=[key]).keyring.names[0]


def test_no_text_reaches_the_disk_and_an_export_is_plain(serve, settings, provider, cli, tmp_path):
    provider.summary_script.append("private summary")
    memory = {"policy": "summary", "max_tokens": 400, "summarizer": "summarizer"}
    client = serve(memory, store=settings(NEW))
    client.http.put("/v1/users/ann/note", json={"text": "private note"}).raise_for_status()
    for turn in range(6):
        client.say(f"private {turn} " + "word " * 80, headers=ANN, stream=turn % 2 == 0)
    eventually(lambda: "private summary" in cli("export"))
    serve(memory, store=settings(OLD, NEW)).say("private end", headers=ANN)
    assert "private note" in str(provider.prompt)
    assert "private 5" in str(provider.prompt)
    assert b"private" not in on_disk(tmp_path / "data")


@pytest.mark.parametrize("keys", [[], [NEW]], ids=["none", "another"])
def test_without_the_key_nothing_is_answered_or_written(serve, settings, provider, cli, keys):
    right = serve(store=settings(OLD))
    for id in "c", "d", "e":
        right.say("U1", id=id, headers=ANN)
    wrong = serve(store=settings(*keys))
    cause = f"encrypted with key {name_of(OLD)}.*store.encryption_keys"
    for stream in False, True:
        with pytest.raises(openai.InternalServerError, match=cause):
            wrong.say("U2", stream=stream)
    for path in "conversations", "conversations?q=U1":
        listed = wrong.http.get(f"/v1/{path}").json()["data"]
        assert [each["error"]["code"] for each in listed] == ["unreadable_record"] * 3
    for path in "conversations/c", "conversations/c/messages":
        response = wrong.http.get(f"/v1/{path}")
        assert (response.status_code, response.json()["error"]["code"]) == (503, "unreadable_record")
    for command in ["check"], ["show", "c"], ["export"]:
        assert re.search(cause, cli(*command, fails=True))
    assert len(provider.requests) == 3
    assert right.stored() == ["U1", "A1"]
    assert len(cli("list", "--json").splitlines()) == 3
    wrong.http.delete("/v1/conversations/c").raise_for_status()
    cli("delete", "d")
    wrong.http.delete("/v1/users/ann").raise_for_status()
    assert right.http.get("/v1/conversations").json()["data"] == []


@pytest.mark.parametrize("fault", ["encrypted with key", "damaged"])
def test_an_unreadable_record_spoils_only_its_own_entry(serve, settings, directly, cli, fault):
    async def add_bad_record(store):
        key = Key("default", "b")
        head, rows = await store.tail(key, 0, 1)
        bad = b'{"id":7}' if fault == "damaged" else rows[-1]
        assert await store.append(key, replace(head, length=head.length + 1), [bad])

    client = serve(store=settings(OLD))
    for id, user in ("a", "ann"), ("b", "bob"), ("c", "ann"):
        client.say("U1", id=id, headers={"X-User-Id": user})
    directly(add_bad_record, *([OLD] if fault == "damaged" else [NEW, OLD]))

    def listed(path, **query):
        return client.http.get(f"/v1/{path}", params=query).raise_for_status().json()["data"]

    for query in {}, {"q": "U1"}:
        c, b, a = listed("conversations", **query)
        assert [(each["preview"], "error" in each) for each in (a, c)] == [("U1", False)] * 2
        assert (b["id"], b["user"], b["turns"]) == ("b", "bob", 1)
        assert b["preview"] is b["metadata"] is b["usage"] is None
        assert b["error"]["code"] == "unreadable_record"
        assert fault in b["error"]["message"]
    assert [each["id"] for each in listed("conversations", q="U1", user="ann")] == ["c", "a"]
    assert [each["id"] for each in listed("conversations", after="b", limit=1)] == ["a"]
    ann, bob = listed("users")
    assert ann["usage"] and "error" not in ann
    assert (bob["conversations"], bob["usage"], bob["error"]) == (1, None, b["error"])
    assert re.search(f"1 could not be searched, such as `b`.*{fault}", cli("search", "U1", fails=True))


@pytest.mark.parametrize("damage", [(b'"role"', b'"rule"'), (b'"U1"', b"[1]")])
def test_so_does_a_record_that_parses_and_holds_no_message(serve, settings, directly, damage):
    async def add_bad_record(store):
        key = Key("default", "b")
        head, rows = await store.tail(key, 0, 1)
        assert await store.append(key, replace(head, length=head.length + 1), [rows[-1].replace(*damage)])

    client = serve(store=settings(OLD))
    for id in "ab":
        client.say("U1", id=id)
    directly(add_bad_record, OLD)
    for query in {}, {"q": "U1"}:
        listed = client.get("conversations", **query)["data"]
        assert {each["id"]: "error" in each for each in listed} == {"a": False, "b": True}


def test_the_command_encrypts_and_rotates_beside_a_busy_server(serve, settings, directly, cli, tmp_path):
    plain = serve(store=settings())
    for n in range(12):
        plain.say("private", id=str(n), headers=ANN)
    plain.http.put("/v1/users/ann/note", json={"text": "private note"}).raise_for_status()
    vectors = Key(NO_TENANT, "vectors")
    directly(lambda store: write(store, vectors, record("private vector")))

    for keys, former in ([OLD], "unencrypted"), ([NEW, OLD], f"under key {name_of(OLD)}"):
        client = serve(store=settings(*keys, ttl="1h"))
        client.say("warm", id="0")
        expected = client.stored("0")
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(cli, "encrypt")
            while not running.done():
                expected += ["private too", client.say("private too", id="0")]
        assert f"records that were {former}." in running.result()
        assert f"records are under key {name_of(keys[0])}." in running.result()
        assert client.stored("0") == expected
        assert b"private" not in on_disk(tmp_path / "data")

    assert "Rewrote" not in cli("encrypt")
    assert serve(store=settings(NEW)).stored("0") == expected
    assert directly(lambda store: everything(store, vectors), NEW) == [record("private vector")]


def test_the_command_covers_what_has_expired_but_is_not_yet_swept(
    configure, settings, directly, cli, tmp_path
):
    directly(lambda store: write(store, Key("a", "old"), record("private"), updated=1))
    configure(store=settings(NEW, ttl="1h"))
    assert "Rewrote 1 record that was unencrypted." in cli("encrypt")
    assert b"private" not in on_disk(tmp_path / "data")


def test_the_command_says_when_a_server_still_writes_under_another_key(
    serve, configure, settings, cli, monkeypatch
):
    lagging = serve(store=settings(OLD, NEW))
    lagging.say("U1")
    renew = Renewal.renew

    async def renew_before_a_turn(renewal, key):
        await renew(renewal, key)
        await asyncio.to_thread(lagging.say, "more")

    monkeypatch.setattr(Renewal, "renew", renew_before_a_turn)
    configure(store=settings(NEW, OLD))
    assert re.search(f"under key {name_of(OLD)}. Some server still", cli("encrypt", fails=True))


def test_the_command_leaves_what_it_cannot_read_and_does_the_rest(
    configure, settings, directly, cli, tmp_path
):
    key = Key("a", "mixed")
    directly(lambda store: write(store, key, record("private")))
    directly(lambda store: write(store, key, record("locked")), OLD)
    configure(store=settings())
    assert "Set store.encryption_keys" in cli("encrypt", fails=True)
    configure(store=settings(NEW))
    assert "left as they are" in cli("encrypt", fails=True)
    assert b"private" not in on_disk(tmp_path / "data")
    configure(store=settings("unencrypted", NEW, OLD))
    assert "All 2 records are unencrypted." in cli("encrypt")
    assert directly(lambda store: everything(store, key)) == [record("private"), record("locked")]


def test_keys_are_shown_by_their_names_alone(configure, settings, spawn, cli, monkeypatch):
    monkeypatch.setenv("NEW", NEW)
    monkeypatch.setenv("OLD", OLD)
    path = configure(store=settings("${NEW}", "${OLD}"))
    checked = cli("check")
    assert f"Key {name_of(NEW)} encrypts. These decrypt: {name_of(NEW)}, {name_of(OLD)}." in checked
    client = spawn(path)
    client.say("U1")
    configure(store=settings("${OLD}"))
    eventually(lambda: "restart_needed" in client.server.log.read_text())
    shown = checked + client.server.log.read_text() + client.http.get("/metrics").text
    assert NEW not in shown
    assert OLD not in shown


def test_embedded(provider, running, settings, tmp_path, monkeypatch):
    def embed(**options):
        return Client(
            running(Threaded(MemoryMiddleware(provider, store=settings()["url"], **options), "off"))
        )

    embed(encryption_keys=(OLD,)).say("private")
    monkeypatch.setenv("BACKSCROLL_ENCRYPTION_KEYS", f"{NEW},{OLD}")
    embed().say("U2")
    assert brief(provider.prompt) == ["private", "A1", "U2"]
    assert b"private" not in on_disk(tmp_path / "data")

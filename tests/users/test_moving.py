"""Owners and notes in export and import."""

import json
from pathlib import Path

import pytest

from middleware.history import note_key
from middleware.stores import FORMAT
from middleware.stores.guard import GuardedStore
from tests.provider import assistant, user
from tests.proxy.test_transfer import EXPORT, NOW, cli, conversation, export_of, jsonl, settings  # noqa: F401
from tests.servers import on
from tests.stores.helpers import on_disk
from tests.users.test_erasing_messages import SECRET, WORD, erase, id_of
from tests.users.test_notes import put

# ruff: noqa: F811


def owned(owner, *arguments, **options):
    first, *records = conversation(*arguments, **options)
    return [first | {"user": owner}, *records]


def note(text, written=1, **fields):
    times = {"created": 1, "written": written, "updated": NOW * 10**6}
    line = {"type": "note", "tenant": "default", "user": "ada", "text": text, **times} | fields
    end = {"type": "end", "conversations": 0, "notes": 1}
    return jsonl([{"type": "backscroll-export", "format": FORMAT}, line, end])


def owners(cli):
    return {row["id"]: row["user"] for row in map(json.loads, cli("list", "--json").splitlines())}


def open_webui(*users):
    chat = {"messages": [user("hi"), assistant("A1")]}
    return [{"id": f"of {name}", "user_id": name, "chat": chat} for name in users]


@on("file", "sqlite", "redis", "postgresql", "mysql")
def test_they_move_to_any_store_and_tenant(cli, serve, provider, store_url):
    old = serve()
    old.as_user("ada").say("U1")
    old.say("U1", id="shared")
    for name, text in (
        ("ada", "Likes coffee."),
        ("ada", "Likes tea."),
        ("Åse", "Has only a note."),
        ("bob", "Soon cleared."),
        ("bob", ""),
    ):
        put(old, text, name).raise_for_status()
    exported = cli("export")
    assert "coffee" not in exported

    settings(store={"url": store_url})
    assert cli.load(exported, "--tenant", "zen") == "Conversations: 2 new.\nNotes: 3 new.\n"
    assert cli.load(exported, "--tenant", "zen") == "Conversations: 2 unchanged.\nNotes: 3 unchanged.\n"
    assert cli("export") == exported.replace('"tenant":"default"', '"tenant":"zen"')

    new = serve(store={"url": store_url}, auth={"keys": {"zen": ["test-key"]}})
    assert new.get("users") == old.get("users")
    assert new.as_user("bob").messages() == []
    new.as_user("ada").say("U2")
    assert "Likes tea." in provider.prompt[0]["content"]


def test_user_owns_what_has_no_owner(cli):
    cli.load(EXPORT)
    assert owners(cli) == {"c": None}
    listed = json.loads(cli("list", "--json"))
    assert cli.load(EXPORT, "--user", "ada") == "Conversations: 1 given an owner.\n"
    assert json.loads(cli("list", "--json")) == listed | {"user": "ada"}
    assert cli.load(EXPORT) == "Conversations: 1 unchanged.\n"
    cli.load(export_of(conversation("d", 1), owned("bob", "e", 1)), "--user", "ada")
    assert "that have an owner: 1" in cli.remarks
    cli.load([user("hi")], "--user", "ada", name="f.json")
    assert owners(cli) == {"c": "ada", "d": "ada", "e": "bob", "f": "ada"}


def test_nothing_is_added_to_another_users_conversation(cli):
    cli.load(export_of(owned("ada", "c", 1)))
    messages = [user("hi"), assistant("A1"), user("more")]
    for content in export_of(owned("bob", "c", 1)), export_of(owned("bob", "c", 2)):
        assert "belongs to user `ada`, and not to `bob`" in cli.refuse(content, "--user", "ada")
    for content in export_of(conversation("c", 2)), messages:
        assert "belongs to user `ada`" in cli.refuse(content)
        assert "belongs to user `ada`" in cli.refuse(content, "--user", "bob")
    assert cli.load(messages, "--user", "ada") == "Conversations: 1 extended.\n"


@pytest.mark.parametrize("turns", [1, 2])
def test_nor_to_one_that_a_user_takes_meanwhile(cli, client, monkeypatch, turns):
    cli.load(export_of(conversation("c", 1)))
    read, takers = GuardedStore.read, [client.as_user("bob")]

    async def read_and_lose_it(*arguments):
        if takers:
            takers.pop().say("Mine")
        return await read(*arguments)

    monkeypatch.setattr(GuardedStore, "read", read_and_lose_it)
    Path("c.json").write_text(export_of(owned("ada", "c", turns)))
    cli.fail("import", "c.json")
    assert (owners(cli), client.stored()) == ({"c": "bob"}, ["hi", "A1", "Mine", "A1"])


def test_open_webuis_users(cli):
    assert "would merge several users" in cli.refuse(open_webui("ann", "ben"), "--user", "ada")
    assert "control characters" in cli.refuse([open_webui("ann")[0] | {"user_id": "a\nb"}])
    cli.load(open_webui("ann", "ben"))
    cli.load(open_webui("cy"), "--user", "ada")
    assert owners(cli) == {"of ann": "ann", "of ben": "ben", "of cy": "ada"}


def test_a_bad_note_or_owner_is_refused(cli):
    adas_note = note_key("default", "ada").id
    assert "control characters" in cli.refuse(export_of(owned("bob", adas_note, 1)))
    assert "control characters" in cli.refuse(export_of(owned("a\nb", "c", 1)))
    assert "not blank" in cli.refuse(note("Hi", user=""))
    assert "line 2: A note may have up to" in cli.refuse(note("word " * 2000))
    assert "comes twice" in cli.refuse(note("One") + note("Two"))
    assert "Expected 1 notes" in cli.refuse("".join(note("Hi").splitlines(True)[::2]))
    cli.load(note("Bob's", user="bob", id=adas_note))
    assert "Nothing is stored" in cli.fail("export", "--user", "ada")


def test_a_note_reaches_a_running_conversation(cli, client, provider, tmp_path):
    ada = client.as_user("ada")
    ada.say("U1")
    ada.say("U2")
    for written, text, outcome in (1, "Likes coffee.", "new"), (2, "Likes tea.", "replaced"):
        assert f"Notes: 1 {outcome}." in cli.load(note(text, written))
        ada.say("U3")
        assert text in provider.prompt[0]["content"]
    assert b"coffee" not in on_disk(tmp_path)


def test_an_old_note_does_not_come_back(cli, client):
    put(client, "Likes coffee.")
    backup = cli("export")
    put(client, "")
    assert "Notes: 1 older than the store's." in cli.load(backup)
    assert client.get("users/ada/note") == {"text": ""}


def test_an_unrelated_note_is_kept(cli, client):
    put(client, "Likes tea.")
    assert "`ada` of tenant `default` already has another note" in cli.refuse(note("Other", 2**52))


def test_a_later_export_may_have_both_new_turns_and_a_new_note(cli):
    cli.load(export_of(owned("ada", "c", 1)) + note("One"))
    later = export_of(owned("ada", "c", 2)) + note("Two", 2)
    assert cli.load(later) == "Conversations: 1 extended.\nNotes: 1 replaced.\n"


def test_a_note_expires_as_a_conversation_does(cli):
    settings(store={"ttl": "1d"})
    assert "The note of `ada` has been idle" in cli.refuse(note("Old", updated=1))
    assert "Notes: 1 renewed." in cli.load(note("Old", updated=1), "--expired", "renew")
    assert "Old" in cli("export")


@pytest.mark.parametrize("command", ["export", "show c --json"])
def test_an_erased_message_does_not_come_back(cli, client, command):
    client.say(SECRET)
    client.say("U2")
    backup = cli(*command.split())
    erase(client, id_of(client, WORD))
    erased = cli("export")
    assert cli.load(backup) == "Conversations: 1 unchanged.\n"
    assert "It stays erased" in cli.remarks
    assert cli("export") == erased


def test_a_copy_that_went_on_with_an_erased_message_is_refused(cli, client):
    cli.load(export_of(conversation("c", 1, SECRET)))
    erase(client, id_of(client, WORD))
    assert "would bring the text back" in cli.refuse(export_of(conversation("c", 3, SECRET)))


def test_an_erasure_is_not_added_to_a_copy_that_would_keep_the_text(cli, client):
    client.say(SECRET)
    before = cli("export")
    erase(client, id_of(client, WORD))
    after = cli("export")
    cli("delete", "c")
    cli.load(before)
    assert "still has text in record 1 that was erased" in cli.refuse(after)


def test_an_export_is_of_one_moment_though_a_message_is_erased_during_it(cli, client, monkeypatch):
    cli.load(export_of(conversation("c", 30)))
    read, doomed = GuardedStore.read, [client.messages()[0]["id"]]

    async def erase_then_read(*arguments):
        if doomed:
            erase(client, doomed.pop())
        return await read(*arguments)

    monkeypatch.setattr(GuardedStore, "read", erase_then_read)
    during, after = cli("export"), cli("export")
    cli("delete", "c")
    cli.load(during)
    assert cli("export") == after


def test_notes_do_not_hide_that_a_forwarded_key_was_accepted(serve):
    one, other = (serve(auth={"forward": True}) for _ in range(2))
    one.say("U1")
    for number in range(40):
        put(one, "Likes tea.", f"user-{number}").raise_for_status()
    assert other.http.get("/metrics").status_code == 200

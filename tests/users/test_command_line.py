"""The commands that know of users."""

import io
import json
import sys

import pytest

from tests.proxy.test_transfer import cli  # noqa: F401
from tests.users.test_notes import put

# ruff: noqa: F811


@pytest.fixture
def tenants(serve):
    """Two tenants that each have an Ada."""
    acme = serve(auth={"keys": {"acme": ["test-key"], "zen": ["z"]}})
    zen = acme.with_key("z")
    acme.as_user("ada").say("My parcel is late", id="parcel")
    acme.as_user("ada").say("A refund, please", id="refund")
    acme.as_user("bob").say("Late parcel again", id="bob's")
    acme.say("No parcel", id="shared")
    zen.as_user("ada").say("Another parcel", id="parcel")
    for client in acme, zen:
        put(client, "Sends a parcel a day.").raise_for_status()
    return acme, zen


def found(cli, *arguments):
    rows = map(json.loads, cli(*arguments, "--json").splitlines())
    return [(row["tenant"], row["id"], row["user"]) for row in rows]


def test_list_names_owners_and_no_note(cli, tenants):
    assert [line.split()[3:] for line in cli("list").splitlines()[1:]] == [
        ["acme", "shared"],
        ["acme", "bob's", "bob"],
        ["acme", "refund", "ada"],
        ["acme", "parcel", "ada"],
        ["zen", "parcel", "ada"],
    ]
    adas = [("acme", "refund", "ada"), ("acme", "parcel", "ada"), ("zen", "parcel", "ada")]
    assert found(cli, "list", "--user", "ada") == adas
    assert found(cli, "list", "--user", "ada", "--tenant", "zen") == adas[2:]


def test_show_has_the_owner_and_usage(cli, tenants):
    served, shown = tenants[0].get("conversations/refund"), json.loads(cli("show", "refund", "--json"))
    assert (shown["user"], shown["usage"]) == ("ada", served["usage"])
    text = cli("show", "refund")
    assert text.startswith("refund (tenant acme, user ada, turns: 1)")
    assert f"input tokens: {served['usage']['input_tokens']}" in text


def test_search(cli, tenants, monkeypatch):
    monkeypatch.setattr("middleware.history.catalog.PAGE_SECONDS", 0)  # So that some pages are empty.
    assert found(cli, "search", "LATE", "parcel") == [("acme", "bob's", "bob"), ("acme", "parcel", "ada")]
    assert found(cli, "search", "parcel", "--user", "ada") == [
        ("acme", "parcel", "ada"),
        ("zen", "parcel", "ada"),
    ]
    assert found(cli, "search", "parcel", "--tenant", "zen") == [("zen", "parcel", "ada")]
    assert cli("search", "please").splitlines()[2:] == ["    A refund, please"]
    assert (cli("search", "sends"), cli.remarks) == ("", "No conversation has all of these words.\n")
    assert "Give a word" in cli.fail("search", " ")


def test_delete_erases_a_user_of_one_tenant(cli, tenants):
    acme, zen = tenants
    assert "Several tenants have user `ada`: acme, zen" in cli.fail("delete", "--user", "ada")
    assert "Conversations: 2." in cli("delete", "--user", "ada", "--tenant", "acme")
    assert acme.http.get("/v1/users/ada").status_code == 404
    assert (acme.listed(), zen.listed()) == (["shared", "bob's"], ["parcel"])
    assert "tenant `zen`" in cli("delete", "--user", "ada")


def test_delete_with_an_id_too_erases_only_that_and_only_if_it_is_theirs(cli, tenants):
    before = cli("export")
    for id in "bob's", "shared":
        assert f"no conversation `{id}` of user `ada`" in cli.fail("delete", id, "--user", "ada")
    assert "not blank" in cli.fail("delete", "", "--user", "bob")
    assert "not blank" in cli.fail("delete", "shared", "--user", "")
    assert "Name a conversation" in cli.fail("delete")
    assert cli("export") == before
    cli("delete", "refund", "--user", "ada")
    assert tenants[0].listed(user="ada") == ["parcel"]
    assert tenants[0].get("users/ada/note")["text"]


def test_export_has_all_that_is_a_users_and_no_more(cli, tenants):
    acme, _ = tenants
    everything, hers = cli("export"), cli("export", "--user", "ada", "--tenant", "acme")
    lines = [line for line in map(json.loads, hers.splitlines()) if "tenant" in line]
    assert [line.get("id") or line["text"] for line in lines] == ["Sends a parcel a day.", "parcel", "refund"]
    acme.http.delete("/v1/users/ada").raise_for_status()
    assert cli.load(hers) == "Conversations: 2 new.\nNotes: 1 new.\n"
    assert cli("export") == everything
    assert "a day" not in cli("export", "refund", "--user", "ada")
    assert "of user `ada`" in cli.fail("export", "bob's", "--user", "ada")


def test_chat_as_a_user(cli, client, provider, monkeypatch):
    put(client, "Likes tea.", "Åse")
    chat = "chat", "--url", client.url, "--id", "c", "--user"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"U1\n")))
    cli(*chat, "Åse")
    assert "Likes tea." in str(provider.prompt)
    assert client.listed(user="Åse") == ["c"]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"U2\n")))
    assert "404" in cli.fail(*chat, "bob")


@pytest.mark.parametrize("command", ["list", "search x", "delete", "export", "import x", "chat"])
def test_a_bad_user_is_never_taken_for_none(cli, command):
    for name, problem in ("", "not blank"), ("a\nb", "control characters"), ("{{USER}}", "template"):
        assert problem in cli.fail(*command.split(), "--user", name)
    if command not in ("import x", "chat"):
        assert "Nothing is stored of user `eve`" in cli.fail(*command.split(), "--user", "eve")

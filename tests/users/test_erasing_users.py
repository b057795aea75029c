"""Erasing a user."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.harness import eventually
from tests.provider import Slow, brief
from tests.proxy.test_recall_embeddings import MEMORY, model
from tests.servers import on
from tests.users.test_erasing_messages import SECRET, WORD, held_by, repeat_the_secret

__all__ = ["model"]  # A fixture.

SUMMARY = {"policy": "summary", "turns": 2, "summarizer": "summarizer"}


def test_all_of_theirs_goes_and_nothing_else(replicas, provider):
    one, other = replicas(SUMMARY)
    ada = one.as_user("ada")
    one.http.put("/v1/users/ada/note", json={"text": "a zyzzyva"})
    provider.summarize = lambda _: "the zyzzyva"
    for conversation in "c", "c", "c", *map(str, range(20)):
        ada.say("my zyzzyva", id=conversation)
    eventually(lambda: ada.context()["summary"])
    one.as_user("ADA").say("U1", id="other user's")
    one.say("U1", id="unowned")

    assert other.http.delete("/v1/users/ada").json() == {
        "id": "ada",
        "object": "user.deleted",
        "deleted": True,
    }
    assert one.listed() == ["unowned", "other user's"]
    for method, path in ("GET", ""), ("GET", "/note"), ("DELETE", ""):
        assert one.http.request(method, f"/v1/users/ada{path}").status_code == 404
    ada.say("U1")
    assert brief(provider.prompt) == ["U1"]


@on("sqlite", "redis", "postgresql")
@pytest.mark.parametrize("before", ["nothing", "owned", "unowned"])
def test_turns_under_way_on_another_replica_do_not_bring_them_back(replicas, provider, before):
    one, other = replicas()
    ada = one.as_user("ada")
    ada.say("U1", id="known")
    if before != "nothing":
        (ada if before == "owned" else one).say("U1")
    seen = len(provider.requests)
    provider.script.append(Slow(0.8))
    with ThreadPoolExecutor() as pool:
        pool.submit(ada.say, "under way")
        eventually(lambda: len(provider.requests) > seen)
        pool.submit(ada.say, "queued")
        eventually(lambda: _queued(one))
        other.http.delete("/v1/users/ada").raise_for_status()
    assert one.get("users")["data"] == []
    assert one.stored() == (["U1", "A2"] if before == "unowned" else [])


def _queued(client):
    gates = client.server._server.config.app._memory._services.gates._gates
    return any(len(gate.tickets) > 1 for gate in list(gates.values()))


@on("sqlite")
def test_a_summary_under_way_does_not_bring_them_back(replicas, provider):
    one, other = replicas(SUMMARY)
    provider.summary_script.append(Slow(0.5))
    for text in "U1", "U2", "U3":
        one.as_user("ada").say(text)
    eventually(lambda: provider.summary_requests)
    other.http.delete("/v1/users/ada").raise_for_status()
    eventually(lambda: not one.server._server.config.app._memory._services.summarizer._running)
    assert one.listed() == []


@on("sqlite")
@pytest.mark.parametrize("path", ["users/ada", "conversations/c"])
def test_nor_does_a_turn_that_waits_for_a_summary(replicas, provider, path):
    one, other = replicas(SUMMARY, routes={"plain": {"memory": {"policy": "window", "turns": 2}}})
    ada = one.as_user("ada")
    for n in range(8):
        ada.say(f"U{n}", model="plain")
    provider.summary_script.append(Slow(0.5))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ada.say, "waiting")
        eventually(lambda: provider.summary_requests)
        other.http.delete(f"/v1/{path}").raise_for_status()
    assert waiting.result() == "A9"
    assert one.listed() == []


@on("file", "sqlite", "redis", "postgresql", "mysql")
def test_their_text_and_vectors_are_nowhere_afterwards(replicas, provider, model, store_target, tmp_path):
    recall = MEMORY["recall"] | {"scope": "user"}
    one, other = replicas(SUMMARY | {"recall": recall}, routes=model.routes)
    provider.summarize = repeat_the_secret
    one.http.put("/v1/users/ada/note", json={"text": SECRET})
    for conversation in "cccd":
        one.as_user("ada").say(SECRET, id=conversation, headers={"X-Conversation-Mode": "append"})
    eventually(lambda: one.context()["summary"])
    held = partial(held_by, store_target, tmp_path)
    eventually(lambda: "packed_vectors" in held())
    assert WORD in held()

    other.http.delete("/v1/users/ada").raise_for_status()
    assert WORD not in held()
    eventually(lambda: "packed_vectors" not in held())
    one.as_user("ada").say("what is my password")
    assert WORD not in str(provider.prompt)


def test_a_user_erases_only_themselves(client):
    client.as_user("ada").say("U1")
    assert client.as_user("bob").http.delete("/v1/users/ada").status_code == 404
    assert client.as_user("ada").http.delete("/v1/users/ada").status_code == 200

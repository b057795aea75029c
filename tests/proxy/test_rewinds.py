"""Rewinding only what the caller has seen, and reading a transcript afterwards."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.provider import assistant, user


def seed(client):
    client.say(user("q1"), assistant("a1"), user("q2"), assistant("a2"), user("q3"))


def rewind(client, **body):
    return client.http.post("/v1/conversations/c/rewind", json=body)


def revision(client):
    return client.http.get("/v1/conversations/c").json()["revision"]


def test_a_rewind_is_refused_if_the_last_message_is_another(client):
    seed(client)
    seen = client.messages()[-1]["id"]
    client.say("unseen")
    refused = rewind(client, last_message_id=seen)
    assert (refused.status_code, refused.json()["error"]["code"]) == (409, "conversation_changed")
    assert len(client.stored()) == 8


def test_records_without_messages_change_the_revision_and_do_not_upset_a_rewind(client):
    seed(client)
    seen, before = client.messages()[-1]["id"], revision(client)
    assert revision(client) == before
    client.say("taken back")
    rewind(client)
    client.sdk.conversations.update("c", metadata={"topic": "x"})
    assert revision(client) != before
    assert rewind(client, turns=2, last_message_id=seen).status_code == 200
    assert client.stored() == ["q1", "a1"]


def test_of_rewinds_that_race_on_two_replicas_one_is_done(serve, tmp_path):
    replicas = [serve(store={"url": f"sqlite:///{tmp_path}/shared.db"}) for _ in range(2)]
    seed(replicas[0])
    seen = replicas[1].messages()[-1]["id"]
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda client: rewind(client, last_message_id=seen), replicas * 4)
    assert sorted(answer.status_code for answer in answers) == [200] + [409] * 7
    assert replicas[0].stored() == ["q1", "a1", "q2", "a2"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"turn": 2}, ["new", "A2"]),
        ({"turn": 2, "order": "desc"}, ["A2", "new", "a1", "q1"]),
        ({"turn": 1, "order": "desc"}, ["a1", "q1"]),
        ({"turn": 99}, ["new", "A2"]),
    ],
)
def test_a_page_of_messages_can_start_at_a_live_turn(client, query, expected):
    seed(client)
    client.http.post("/v1/conversations/c/rewind", json={"turns": 2}).raise_for_status()
    client.say("new")
    assert [message["content"] for message in client.messages(**query)] == expected

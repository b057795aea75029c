"""What the model was given for a past reply, compared with what the provider received."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually
from tests.provider import Slow, assistant, brief, calls, result, user

RECALL = {"policy": "window", "turns": 1, "recall": {"max_tokens": 80, "scope": "user"}}
ADA = {"X-User-Id": "ada"}


def ask_about(client, message_id, id="c", headers=None):
    return client.http.get(f"/v1/conversations/{id}/messages/{message_id}/context", headers=headers)


def id_of(client, text, id="c"):
    return next(each["id"] for each in client.messages(id, all="true") if each["content"] == text)


def given(client, reply, id="c"):
    return ask_about(client, id_of(client, reply, id), id).raise_for_status().json()


def rewind(client, turns, id="c"):
    client.http.post(f"/v1/conversations/{id}/rewind", json={"turns": turns}).raise_for_status()


def quotes(context):
    return [(quote["conversation"], quote["turn"], quote["text"]) for quote in context["quotes"]]


@pytest.mark.parametrize("keep_resent", [False, True])
def test_every_replys_window_stays_true_through_rewinds_edits_and_rewordings(serve, provider, keep_resent):
    client, rng = serve({"policy": "window", "turns": 3, "keep_resent": keep_resent}), random.Random(1)
    history = {}
    for n in range(40):
        messages = [{"role": each["role"], "content": each["content"]} for each in client.messages()]
        action = rng.choice(["new", "new", "resend", "edit", "reword", "rewind"]) if n > 4 else "new"
        if action == "rewind" and len(messages) > 6:
            rewind(client, 2)
        if action == "edit":
            messages = messages[:-2]
        if action == "reword":
            messages[-4] = user(f"reworded {n}")
        resent = [] if action in ("new", "rewind") else messages
        reply = client.say(*resent, f"question {n}", stream=n % 2 == 0)
        history[reply] = brief(provider.prompt[:-1]), int(client.headers["X-Memory-Tokens"])
    for reply, (messages, tokens) in history.items():
        context = given(client, reply)
        assert (brief(context["messages"]), context["tokens"]) == (messages, tokens)


def test_a_reply_that_another_replica_overtook_was_not_given_that_turn(serve, provider, tmp_path):
    first, second = (serve(store={"url": f"sqlite:///{tmp_path}/shared.db"}) for _ in range(2))
    first.say("one")

    def overtake(body):
        provider.respond = None
        return Slow(1, "slow")

    provider.respond = overtake
    with ThreadPoolExecutor() as pool:
        pool.submit(first.say, "two")
        eventually(lambda: len(provider.requests) == 2)
        second.say("quick")
    context = given(first, "slow")
    assert (context["turn"], brief(context["messages"])) == (3, ["one", "A1"])


def test_the_summary_is_the_one_of_its_time(serve, provider):
    client = serve({"policy": "summary", "turns": 2, "summarizer": "summarizer"})
    for n in range(8):
        client.say(f"q{n}")
        eventually(lambda: client.context()["summary_status"]["state"] == "current")
    assert client.context()["summary"]["text"] != "S1"
    assert "S1" in provider.requests[3]["messages"][0]["content"]
    assert given(client, "A4")["summary"] == {"text": "S1", "through_turn": 2}
    assert given(client, "A3")["summary"] is None


def test_quotes_are_read_as_they_were_and_go_with_their_conversation(serve, provider):
    client = serve(RECALL)
    client.say("My tortoise is called Gravel", id="pets", headers=ADA)
    for text in "My parrot is called Biscuit", "It rains":
        client.say(text, headers=ADA)
    provider.script.extend([calls("c1"), "Both"])
    client.say("What are my parrot and my tortoise called?", headers=ADA)
    client.say(result("c1"), headers=ADA)
    expected = quotes(given(client, "Both"))
    assert {("pets", 1, "My tortoise is called Gravel"), ("c", 1, "My parrot is called Biscuit")} <= set(
        expected
    )
    assert all(text in str(provider.prompt) for _, _, text in expected)

    for id in "c", "pets":
        rewind(client, 9, id)
        client.say("Something else entirely", id=id, headers=ADA)
    context = given(client, "Both")
    assert (quotes(context), context["changed_from"]) == (expected, 1)

    reply = id_of(client, "Both")
    assert ask_about(client, reply, headers={"X-User-Id": "bob"}).status_code == 404
    client.sdk.conversations.delete("pets")
    client.say("My tortoise is called Pebble", id="pets", headers={"X-User-Id": "bob"})
    after = ask_about(client, reply, headers=ADA)
    assert (None, 1, None) in quotes(after.json())
    assert "tortoise" not in after.text


def test_nothing_that_was_erased_is_shown(serve, provider):
    client = serve(RECALL | {"policy": "summary", "turns": 2, "summarizer": "summarizer"})
    provider.summarize = lambda body: "They have Biscuit"
    client.say("My tortoise is called Gravel", id="pets", headers=ADA)
    for text in "My parrot is called Biscuit", "It rains", "My code is Zebra":
        client.say(text, headers=ADA)
    eventually(lambda: client.context()["summary"])
    reply = id_of(client, client.say("What are my parrot and my tortoise called?", headers=ADA))
    secrets = {
        "My tortoise is called Gravel": "pets",
        "My parrot is called Biscuit": "c",
        "My code is Zebra": "c",
    }
    for text, id in secrets.items():
        secret = text.split()[-1]
        assert secret in ask_about(client, reply).text
        client.http.delete(f"/v1/conversations/{id}/items/{id_of(client, text, id)}").raise_for_status()
        assert secret not in ask_about(client, reply).raise_for_status().text


def test_a_turn_that_the_context_window_shortened_says_so(serve):
    client = serve(route={"context_window": 600})
    client.say("word " * 400)
    client.say("word " * 200)
    context = given(client, "A2")
    assert context["memory"] == {"policy": "token_budget", "turns": None, "max_tokens": 8000}
    assert context["shortened"] == [1]
    assert context["turns"] == [{"turn": 1, "tokens": int(client.headers["X-Memory-Tokens"])}]
    assert context["tokens"] <= context["room"] < 400


def test_only_our_own_replies_are_recorded(client):
    client.say(user("q1"), assistant("a1"), user("q2"))
    assert given(client, "a1") == {"object": "message.context", "turn": 1, "recorded": False}
    assert given(client, "A1")["route"] == client.http.get("/v1/conversations/c").json()["route"] == "main"
    for unknown in id_of(client, "q2"), "msg_0_99_0", "nonsense":
        assert ask_about(client, unknown).status_code == 404


def test_a_question_in_a_body_previews_as_one_in_a_url(serve):
    client = serve(RECALL)
    for text in "My parrot is called Biscuit", "It rains":
        client.say(text)
    posted = client.http.post("/v1/conversations/c/context", json={"route": "main", "q": "My parrot?"})
    assert posted.json() == client.context(q="My parrot?")
    assert posted.json()["recalled"] == [1]
    assert client.http.post("/v1/conversations/c/context", json={"question": "x"}).status_code == 400

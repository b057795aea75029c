"""No acknowledged turn is lost or doubled, whatever happens to replicas and stores."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest

from tests.harness import eventually
from tests.provider import DONE, Raw, Slow, assistant, brief, chunk, user
from tests.servers import FORWARDABLE, PASSWORD, on


@contextmanager
def load(clients, provider):
    """Six threads talk in two conversations. Afterwards, checks the store against what they were told."""
    provider.respond = lambda body: "re " + body["messages"][-1]["content"]
    acknowledged, stop, numbers = [], threading.Event(), itertools.count()

    def chat(worker):
        while not stop.is_set() and (n := next(numbers)) < 5000:
            try:
                if clients[worker % len(clients)].say(f"U{n}", id=str(n % 2), stream=n % 3 == 0):
                    acknowledged.append(f"U{n}")
            except openai.APIError:
                stop.wait(0.02)

    def progress():
        goal = len(acknowledged) + 25
        eventually(lambda: len(acknowledged) >= goal, 40)

    with ThreadPoolExecutor(6) as pool:
        workers = [pool.submit(chat, worker) for worker in range(6)]
        try:
            progress()
            yield
            progress()
        finally:
            stop.set()
    for worker in workers:
        worker.result()
    stored = clients[-1].stored("0") + clients[-1].stored("1")
    questions = stored[::2]
    assert len(set(questions)) == len(questions)
    assert {(question, f"re {question}") for question in acknowledged} <= set(
        zip(questions, stored[1::2], strict=True)
    )


def test_every_store_holds_a_conversation(serve, provider, store):
    client = serve(
        {"policy": "summary", "turns": 2, "summarizer": "summarizer", "recall": {"max_tokens": 200}},
        store=store,
    )
    for text in "the geranium \0 😀", "U2", "U3":
        client.say(text)
    eventually(lambda: client.context()["summary"])
    client.say("geranium?")
    assert "S1" in provider.prompt[0]["content"]
    assert "the geranium" in provider.prompt[-3]["content"]
    assert client.stored()[0] == "the geranium \0 😀"
    assert client.sdk.conversations.delete("c").deleted
    assert client.stored() == []


@on("sqlite", "redis", "postgresql", "mysql", "cached")
def test_two_replicas_race_and_one_is_killed(configure, spawn, provider, store):
    path = configure({"policy": "window"}, store=store)
    clients = [spawn(path), spawn(path)]
    with load(clients, provider):
        clients[0].server.process.kill()


@on("sqlite", "file")
def test_kill_and_restart(configure, spawn, provider, store):
    clients = [spawn(path := configure(store=store))]
    with load(clients, provider):
        clients[0].server.process.kill()
        clients[0].server.join()
        clients[0] = spawn(path)


@on(*FORWARDABLE)
def test_the_database_restarts_under_load(serve, provider, store, store_target):
    with load([serve({"policy": "window"}, store=store)], provider):
        store_target.server.restart()


@on(*FORWARDABLE)
def test_a_commit_whose_acknowledgement_is_lost_counts_once(serve, forwarder):
    client = serve(store={"url": forwarder.url})
    client.say("U1")
    forwarder.drop_reply(containing=b"the second question")
    assert client.say("the second question") == "A2"
    assert (forwarder.dropped, brief(client.messages(all="true"))) == (
        1,
        ["U1", "A1", "the second question", "A2"],
    )


@on(*FORWARDABLE)
def test_an_ordinary_turn_is_one_read_and_one_write(serve, forwarder):
    client = serve(store={"url": forwarder.url})
    for n in range(40):
        client.say(f"U{n}")
    before = forwarder.requests
    client.say("U")
    assert forwarder.requests - before == 2


@on("redis")
def test_an_outage_is_an_error_and_never_an_answer_without_memory(serve, provider, store, store_target):
    client = serve(store=store)
    client.say("U1")
    provider.script.append(Raw([chunk({"content": "lost"}), 0.5, chunk(finish="stop"), DONE]))
    stream = client.sdk.chat.completions.create(
        model="main", messages=[user("U2")], stream=True, extra_headers={"X-Conversation-Id": "c"}
    )
    next(stream)
    store_target.server.stop()
    with pytest.raises(openai.APIError, match="store is unavailable"):
        next(stream)
    with pytest.raises(openai.InternalServerError) as caught:
        client.say("U2")
    assert (caught.value.status_code, PASSWORD in caught.value.response.text, len(provider.requests)) == (
        503,
        False,
        2,
    )
    assert [client.http.get(path).status_code for path in ("/health", "/health/live")] == [503, 200]
    started_meanwhile = serve(store=store)
    store_target.server.start()
    for each in client, started_meanwhile:
        eventually(lambda: each.http.get("/health").status_code == 200)  # noqa: B023
    client.say("U2")
    assert started_meanwhile.stored() == ["U1", "A1", "U2", "A3"]


def test_an_exchange_goes_to_the_new_end_if_another_replica_wrote(serve, provider):
    one, two = serve(), serve()
    one.say("U1")
    one.say("U2")
    provider.script.append(Slow(0.5, "regenerated"))
    with ThreadPoolExecutor() as pool:
        regenerating = pool.submit(one.say, "U1", assistant("A1"), "U2")
        eventually(lambda: len(provider.requests) == 3)
        two.say("U3")
        regenerating.result()
    assert one.stored() == ["U1", "A1", "U2", "A2", "U3", "A4", "U2", "regenerated"]


def test_a_delete_on_another_replica_holds(serve, provider):
    one, two = serve(), serve()
    one.say("U1")
    provider.script.append(Slow(0.5))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(one.say, "U2")
        eventually(lambda: len(provider.requests) == 2)
        two.sdk.conversations.delete("c")
        two.say("anew")
        running.result()
    assert one.stored() == ["anew", "A3"]


def test_two_replicas_pay_for_a_summary_once(serve, provider):
    replicas = [serve({"policy": "summary", "turns": 6, "summarizer": "summarizer"}) for _ in range(2)]
    provider.summary_script.append(Slow(1))
    for n in range(7):
        replicas[0].say(f"U{n}")
    eventually(lambda: provider.summary_requests)
    replicas[1].say("U7")
    replicas[0].say("U8")
    eventually(lambda: replicas[1].context()["summary"])
    assert len(provider.summary_requests) == 1

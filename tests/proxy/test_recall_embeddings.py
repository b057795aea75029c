"""Recall with an embedding model, through the server."""

import asyncio
import random
import subprocess
import time
from collections import Counter

import pytest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route

from middleware import ConfigError, MemoryMiddleware
from middleware.recall import meaning
from middleware.recall.meaning.model import PROBE
from middleware.recall.meaning.shelf import Shelf, gists_in
from middleware.stores import Key, create_store
from proxy.config import Source
from tests.harness import COMMAND, Client, Threaded, eventually
from tests.provider import assistant, calls, result, user

MEMORY = {"policy": "window", "turns": 2, "recall": {"max_tokens": 120, "embeddings": "embedder"}}
FACT, QUESTION = "We took in a beagle", "Which dog is mine?"  # They share no word.
MESSAGES = 44  # In a conversation that `load` has made.


class Model:
    """An embedding model that knows one thing: a beagle is a dog."""

    def __init__(self):
        self.texts, self.keys = [], set()
        self.seed, self.delay, self.failure, self.refuses = 0, 0, None, None

    def vector(self, text):
        subject = "dog" if "beagle" in text or "dog" in text else text
        return random.Random(f"{self.seed} {subject}").choices([-1.5, 1.5], k=64)

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        texts = (await request.json())["input"]
        self.texts += [text for text in texts if text != PROBE]
        self.keys.add(request.headers["authorization"])
        await asyncio.sleep(self.delay)
        data = [{"object": "embedding", "index": n, "embedding": self.vector(t)} for n, t in enumerate(texts)]
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        response = JSONResponse({"object": "list", "data": data, "model": "local", "usage": usage})
        if self.refuses and self.refuses in str(texts):
            response = JSONResponse({"error": {"message": "Too long"}}, 400)
        await (self.failure or response)(scope, receive, send)


@pytest.fixture
def model(running):
    fake = Model()
    fake.routes = {"embedder": {"api_base": running(Threaded(fake, lifespan="off")).url}}
    return fake


@pytest.fixture
def start(serve, model):
    return lambda **settings: serve(MEMORY, routes=model.routes, **settings)


def load(client, wait=True):
    chatter = [message for n in range(20) for message in (user(f"topic{n} then"), assistant(f"noted{n}"))]
    client.say(*chatter[:10], user(FACT), assistant("Good."), *chatter[10:], "fine")
    if wait:
        eventually(lambda: client.context(q="anything new")["recall_embedded"] == 1)


def recalls(client, provider, question=QUESTION):
    client.say(question, headers={"X-Conversation-Mode": "read-only"})
    return FACT in str(provider.prompt)


@pytest.fixture
def vectors(tmp_path):
    """Counts the vectors that are stored for the conversation."""

    async def count(url, ttl):
        store = create_store(url, base=tmp_path, ttl=ttl)
        await store.open()
        try:
            return len(gists_in((await Shelf(store, 0).load(Key("default", "c"))).batches))
        finally:
            await store.close()

    return lambda url="sqlite:///backscroll.db", ttl=None: asyncio.run(count(url, ttl))


@pytest.mark.parametrize("via", ["auto", "litellm"])
def test_a_message_is_recalled_by_its_meaning(start, model, provider):
    client = start()
    load(client)
    assert recalls(client, provider)
    assert provider.prompt[-3]["content"] == client.context(q=QUESTION)["recalled_text"]
    assert len(client.stored()) == MESSAGES

    model.texts.clear()
    assert not recalls(client, provider, "Thanks!")
    assert (client.headers["x-memory-recalled"], model.texts) == ("0", [])


def test_the_newest_messages_are_embedded_first(start, model):
    client = start()
    client.say(*(message for n in range(50) for message in (user(f"Q{n}"), assistant(f"A{n}"))), "fine")
    eventually(lambda: len(model.texts) >= 102)
    (newest,), (middle,), (oldest,) = (
        [place for place, text in enumerate(model.texts) if text.endswith(reply)]
        for reply in ("A49", "A25", "A0")
    )
    assert (newest // 15, middle // 15, oldest // 15) == (0, 3, 6)  # They go in batches of 15.


def test_on_every_store_vectors_are_made_once_shared_and_erased(start, model, provider, store_target):
    store = {"url": store_target.url, "cache": store_target.cache}
    one = start(store=store)
    two = one if store_target.url.startswith(("memory", "file")) else start(store=store)
    load(one)
    assert recalls(two, provider)
    assert {times for text, times in Counter(model.texts).items() if "\n" in text} == {1}
    assert [each["id"] for each in two.http.get("/v1/conversations").json()["data"]] == ["c"]

    two.sdk.conversations.delete("c")
    model.failure = JSONResponse({}, 500)
    load(one, wait=False)
    assert one.context(q=QUESTION)["recall_embedded"] == 0


def test_a_rewind_and_a_delete_erase_vectors_and_an_export_has_none(start, vectors, tmp_path):
    def command(*arguments):
        line = [*COMMAND, *arguments, "--config", tmp_path / "config.yaml"]
        return subprocess.run(line, capture_output=True, text=True, check=True).stdout

    client = start()
    load(client)
    assert vectors() == MESSAGES
    client.http.post("/v1/conversations/c/rewind", json={"turns": 17}).raise_for_status()
    assert vectors() == 10
    (tmp_path / "all.jsonl").write_text(command("export"))
    client.sdk.conversations.delete("c")
    assert vectors() == 0
    command("import", tmp_path / "all.jsonl")
    assert (len(client.stored()), vectors()) == (10, 0)


def test_vectors_expire_no_later_than_their_text(start, model, vectors):
    model.delay = 0.2  # So they are written well after it.
    client = start(store={"ttl": 2})
    load(client, wait=False)
    eventually(lambda: vectors(ttl=2) == MESSAGES)
    eventually(lambda: not client.stored())
    assert vectors(ttl=2) == 0


def test_a_delete_on_another_replica_leaves_no_vectors_that_were_being_made(start, model, vectors):
    one, two = start(), start()
    model.delay = 0.4
    load(one, wait=False)
    eventually(lambda: model.texts)
    two.sdk.conversations.delete("c")
    time.sleep(0.7)
    assert (vectors(), len(model.texts)) == (0, 15)


def test_a_rewind_on_another_replica_leaves_no_vectors_that_were_being_made(start, model, vectors):
    one, two = start(), start()
    model.delay = 0.4
    load(one, wait=False)
    eventually(lambda: model.texts)
    two.http.post("/v1/conversations/c/rewind", json={"turns": 20}).raise_for_status()
    eventually(lambda: "topic0 then" in model.texts and vectors() == 4, 5)


@pytest.mark.parametrize(
    "fault",
    [
        {"delay": 0.8},
        {"failure": JSONResponse({"error": {"message": f"Cannot embed {FACT}"}}, 503)},
        {"failure": JSONResponse({"data": [{"embedding": [1]}]})},
        {"failure": JSONResponse({"data": [{"embedding": [1]}, {"embedding": [1, 2]}]})},
        {"failure": JSONResponse("Hello")},
        {"failure": Response('{"data": [{"embedding": [NaN]}, {"embedding": [1]}]}')},
        {"failure": Response("[" * 5000)},
    ],
)
def test_a_turn_goes_on_with_words_when_the_model_fails(start, model, provider, monkeypatch, caplog, fault):
    client = start()
    load(client)
    monkeypatch.setattr(meaning, "QUESTION_SECONDS", 0.3)
    vars(model).update(fault)
    model.texts.clear()
    assert not recalls(client, provider)
    assert recalls(client, provider, "beagle?")
    assert model.texts == [QUESTION]  # The second turn did not wait for it.
    assert "Recall could not embed a question with 'embedder'" in caplog.text
    assert FACT not in caplog.text


def test_a_model_that_was_down_catches_up(start, model, provider):
    client = start()
    model.failure = JSONResponse({}, 503)
    load(client, wait=False)
    eventually(lambda: model.texts)
    assert not recalls(client, provider)
    model.failure = None
    eventually(lambda: recalls(client, provider))


def test_another_model_under_the_same_name_is_noticed(start, model, provider):
    client = start()
    load(client)
    model.seed = 1
    assert client.context(q=QUESTION)["recall_embedded"] == 0
    assert not recalls(client, provider)
    eventually(lambda: recalls(client, provider))


def test_a_model_that_never_agrees_with_itself_is_not_asked_for_ever(start, model, caplog):
    model.vector = lambda text: [random.gauss(0, 1) for _ in range(64)]
    load(start(), wait=False)
    eventually(lambda: "model_changed" in caplog.text)
    assert len(model.texts) == 30


def test_a_text_that_the_model_refuses_holds_up_no_other(start, model, provider):
    model.refuses = "topic17"
    client = start()
    load(client)
    assert recalls(client, provider)


def test_a_tool_loop_keeps_what_it_recalled_without_the_model(start, model, provider):
    one, two = start(), start()
    load(one)
    provider.script.append(calls("c1"))
    one.say(QUESTION)
    before = provider.prompt
    model.failure = JSONResponse({}, 503)
    two.say(result("c1"))
    assert FACT in str(before)
    assert provider.prompt[: len(before)] == before


def test_a_forwarded_key_pays_for_its_own_embeddings(start, model, provider):
    client = start(auth={"forward": True}).with_key("callers-key")
    load(client)
    assert recalls(client, provider)
    assert model.keys == {"Bearer callers-key"}
    assert not recalls(client.with_key("another"), provider)


def test_embedded_it_asks_the_app(model, provider, running):
    app = Starlette(routes=[Route("/v1/embeddings", model, methods=["POST"]), Mount("/v1", provider)])
    app.add_middleware(MemoryMiddleware, store="memory://", memory=MEMORY, api="/v1", tenant="shared")
    client = Client(running(Threaded(app)))
    load(client)
    assert recalls(client, provider)
    assert model.keys == {"Bearer test-key"}


@pytest.mark.parametrize(
    ("routes", "message"),
    [
        ({}, "routes.main.memory.recall.embeddings: there is no route `embedder`"),
        ({"embedder": {"model": "openai/*"}}, "needs one embedding model"),
        ({"embedder": {"model": "echo", "api_base": None}}, "needs one embedding model"),
    ],
)
def test_the_route_is_checked(configure, routes, message):
    with pytest.raises(ConfigError, match=message):
        Source(str(configure(MEMORY, routes=routes))).loaded  # noqa: B018

"""The middleware alone, around someone else's app."""

import asyncio
import json
import subprocess
import sys

import anthropic
import openai
import pytest
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import PlainTextResponse
from starlette.routing import Mount

import middleware
from middleware import ConfigError, MemoryMiddleware
from middleware.stores import create_store
from tests.claude import Claude, failure, gist, outcome, thought, use
from tests.harness import ROOT, Client, Threaded, eventually
from tests.provider import HANG, Fail, Raw, assistant, brief, chunk, user


@pytest.fixture
def embed(provider, running):
    async def guarded(scope, receive, send):
        allowed = dict(scope["headers"])[b"authorization"] != b"Bearer wrong" and scope["method"] == "POST"
        await (provider if allowed else PlainTextResponse("Go away", 401, {"x-theirs": "1"}))(
            scope, receive, send
        )

    def start(**options):
        app = Starlette(routes=[Mount("/v1", GZipMiddleware(guarded, minimum_size=1))])
        app.add_middleware(MemoryMiddleware, **options)
        return Client(running(Threaded(app)))

    return start


@pytest.mark.parametrize("stream", [False, True])
def test_memory_on_both_apis(embed, provider, stream):
    client = embed(store="memory://", memory={"policy": "window", "turns": 2}, api="/v1", tenant="shared")
    client.say("U1", stream=stream)
    client.sdk.responses.create(model="main", input="U2", conversation="c")
    client.respond("U3", stream=stream)
    client.say("U4", stream=stream)
    assert brief(provider.prompt) == ["U2", "A2", "U3", "A3", "U4"]
    assert (client.headers["x-memory-turns"], len(client.stored())) == ("2", 8)
    client.say("alone", id=None)
    client.respond("alone", id=None)
    assert (provider.requests[-2]["messages"], provider.prompt) == ([user("alone")], "alone")


@pytest.mark.parametrize("stream", [False, True])
def test_memory_around_an_app_that_speaks_messages(running, stream):
    claude = Claude()
    client = Client(running(Threaded(MemoryMiddleware(claude, store="memory://"), lifespan="off")))
    claude.script += [[thought("hm"), use("t1")], "A1", "A2", failure(529, "overloaded_error", "Busy")]
    for message in "U1", [outcome("t1")], "U2":
        client.ask(message, stream=stream)
    assert gist(claude.requests[1]["messages"]) == ["U1", "thinking", "tool_use:t1", "tool_result:t1"]
    assert gist(claude.prompt) == ["U1", "tool_use:t1", "tool_result:t1", "A1", "U2"]
    with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
        client.ask("U3", stream=stream)

    count = client.anthropic.messages.count_tokens
    assert (
        count(model="m", messages=[user("U3")], extra_headers={"X-Conversation-Id": "c"}).input_tokens == 700
    )
    client.with_key("another").ask("alone")
    assert gist(claude.prompt) == ["alone"]
    with pytest.raises(anthropic.BadRequestError) as raised:
        client.ask("U3", headers={"X-Conversation-Mode": "wrong"})
    assert raised.value.body["type"] == "error"


def test_an_app_that_speaks_only_messages_writes_summaries_in_it(running):
    claude = Claude()
    app = MemoryMiddleware(claude, store="memory://", memory={"policy": "summary", "turns": 1})
    client = Client(running(Threaded(app, lifespan="off")))
    claude.script += ["A1", "A2", "The summary."]
    client.ask("U1")
    client.ask("U2")
    eventually(lambda: len(claude.requests) == 3)
    assert claude.requests[2].keys() == {"model", "system", "messages", "max_tokens"}
    eventually(
        lambda: (
            client.ask("U3", headers={"X-Conversation-Mode": "read-only"})
            and "The summary." in gist(claude.prompt)[0]
        )
    )
    assert {url.path for url in claude.urls} == {"/v1/messages"}


def test_an_apps_own_messages_are_left_alone(running):
    client = Client(running(Threaded(MemoryMiddleware(PlainTextResponse("Ours"), store="memory://"), "off")))
    assert client.http.post("/threads/1/messages", headers={"x-conversation-id": "c"}).text == "Ours"


def test_with_no_arguments_it_reads_the_environment(embed, provider, monkeypatch, tmp_path):
    monkeypatch.setenv("BACKSCROLL_STORE", f"sqlite:///{tmp_path}/memory.db")
    monkeypatch.setenv("BACKSCROLL_MEMORY", "{policy: window, turns: 1}")
    monkeypatch.setenv("BACKSCROLL_SYSTEM", "S")
    client = embed()
    for n in range(1, 4):
        client.say(f"U{n}")
    assert brief(provider.prompt) == ["S", "U2", "A2", "U3"]
    assert client.http.get("/v1/conversations").text == "Go away"


def test_nothing_changes_until_the_app_accepts(embed, provider):
    memory = {"policy": "summary", "turns": 2, "summarizer": "summarizer"}
    client = embed(store="memory://", tenant=lambda scope: "shared", api="/v1", memory=memory)
    client.say("U1")
    client.say("U2")
    history = [user("U1"), assistant("A1"), *[user("x"), assistant("y")] * 9]
    with pytest.raises(openai.AuthenticationError) as caught:
        client.with_key("wrong").say(*history, "edit")
    assert (caught.value.response.text, caught.value.response.headers["x-theirs"]) == ("Go away", "1")
    assert (client.stored(), provider.summary_requests) == (["U1", "A1", "U2", "A2"], [])
    client.say("U3")
    assert eventually(lambda: client.context()["summary"])["text"] == "S1"


def test_leaving_cancels_the_app_and_keeps_the_text(embed, provider):
    client = embed(store="memory://", api="/v1", tenant="header:Authorization")
    provider.script.append(Raw([chunk({"content": "Once"}), HANG]))
    headers = {"X-Conversation-Id": "c"}
    with client.sdk.chat.completions.create(
        model="m", messages=[user("U1")], stream=True, extra_headers=headers
    ) as stream:
        next(stream)
    assert eventually(client.stored) == ["U1", "Once"]
    eventually(lambda: provider.open_streams == 0)


def test_the_apps_too_long_is_retried(embed, provider):
    client = embed(store="memory://")
    for n in range(5):
        client.say(f"U{n}")
    provider.script.append(Fail(400, "too many", code="context_length_exceeded"))
    assert client.say("U5") == "A7"


def test_bad_settings_are_refused_at_once(provider):
    with pytest.raises(ConfigError, match="Did you mean `turns`"):
        MemoryMiddleware(provider, memory={"policy": "window", "turn": 1})


def test_it_needs_neither_the_gateway_nor_litellm():
    assert middleware.__all__ == ["ConfigError", "MemoryMiddleware", "Policy", "Recall"]
    code = "import sys, middleware.messages.tokens as t; t.count('a'); "
    code += "print({'proxy', 'litellm'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_a_response_start_needs_no_headers(running):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        body = json.dumps({"choices": [{"message": assistant("A")}]}).encode()
        await send({"type": "http.response.body", "body": body})

    client = Client(running(Threaded(MemoryMiddleware(app, store="memory://"), lifespan="off")))
    body = {"model": "m", "messages": [user("U")]}
    for turns in "0", "1":
        response = client.http.post("/v1/chat/completions", json=body, headers={"X-Conversation-Id": "c"})
        assert (response.status_code, response.headers["x-memory-turns"]) == (200, turns)


def test_a_store_that_was_locked_at_first_use_recovers(embed, tmp_path, monkeypatch):
    holder = create_store(f"file://{tmp_path}/store")
    client = embed(store=f"file://{tmp_path}/store")
    with asyncio.Runner() as runner:
        runner.run(holder.open())
        with pytest.raises(openai.InternalServerError):
            client.say("U1")
        runner.run(holder.close())
    assert client.say("U1") == "A1"


def test_the_apps_crash_is_a_500_and_stores_nothing(running):
    async def app(scope, receive, send):
        raise RuntimeError

    client = Client(
        running(Threaded(MemoryMiddleware(app, store="memory://", tenant="shared", api="/v1"), "off"))
    )
    with pytest.raises(openai.InternalServerError):
        client.say("U1")
    assert client.stored() == []

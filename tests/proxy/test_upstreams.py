"""Providers that close connections, keep us waiting or end oddly: the same over the relay and litellm."""

import asyncio
import json
import socket
import socketserver
import struct
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import openai
import pytest

from proxy.upstreams import sessions
from tests.provider import DONE, Fail, Raw, assistant, chunk, user

# Both a chat completion and a message of Anthropic's.
REPLY = {
    "id": "c",
    "model": "m",
    "choices": [{"index": 0, "message": assistant("A"), "finish_reason": "stop"}],
    "role": "assistant",
    "content": [{"type": "text", "text": "A"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 1, "output_tokens": 1},
}
ROUTES = {"relay": {}, "litellm": {"via": "litellm"}, "anthropic": {"model": "anthropic/claude-sonnet-4-5"}}

both_transports = pytest.mark.parametrize("via", ["auto", "litellm"])
each_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)


class Closer(socketserver.ThreadingTCPServer):
    """A provider that treats each request as its script says, and answers when the script is empty."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), CloserHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.script = deque()
        self.arrivals = 0
        self.answered = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()

    def join(self):
        self.server_close()


class CloserHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.server.arrivals += 1
        steps = self.server.script.popleft() if self.server.script else ["answer"]
        for step in steps:
            if isinstance(step, float):
                time.sleep(step)
            elif isinstance(step, bytes):
                self.wfile.write(step)
            else:
                getattr(self, step)()

    def answer(self):
        self.server.answered.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        body = json.dumps(REPLY).encode()
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
        self.wfile.write(head % len(body) + body)

    def close(self):
        self.close_connection = True

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()
        self.close_connection = True


@pytest.fixture
def closer(running):
    return running(Closer())


@each_route
def test_a_connection_closed_as_we_reuse_it_is_no_failure(serve, closer, route):
    client = serve(route=route | {"api_base": closer.url})
    client.say("U", id=None)
    for how, text in ("close", "U"), ("reset", "U"), ("close", "x" * 3_000_000), ("reset", "x" * 3_000_000):
        closer.script.append([how])
        assert client.say(text, id=None) == "A"
        assert text in json.dumps(closer.answered[-1])
    assert (closer.arrivals, len(closer.answered)) == (9, 5)


@each_route
def test_nothing_is_sent_again_that_the_provider_may_have_begun_on(serve, closer, route, monkeypatch):
    monkeypatch.setattr(sessions, "CROSSING_SECONDS", 0.25)
    client = serve(route=route | {"api_base": closer.url})

    def sends_until_failure(*script):
        before = closer.arrivals
        closer.script.extend(script)
        with pytest.raises(openai.InternalServerError):
            client.say("U", id=None)
        return closer.arrivals - before

    assert sends_until_failure(["close"]) == 1  # The connection was new.
    for steps in [b"HTTP/1.1 2", "close"], [b"HTTP/1.1 200 OK\r\n", 0.05, "reset"], [0.3, "close"]:
        client.say("U", id=None)
        assert sends_until_failure(steps) == 1

    closer.script.extend([[0.2, "answer"]] * 3)
    with ThreadPoolExecutor() as pool:  # Leaves three idle connections.
        list(pool.map(lambda _: client.say("U", id=None), range(3)))
    assert sends_until_failure(["close"], ["close"]) == 2


async def test_bursts_that_pause_a_connection_all_arrive_without_waiting_for_more():
    """aiohttp pauses at a number of unread chunks, and its parser may act on that in the next burst."""
    bursts = asyncio.Queue()

    async def provide(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
        while count := await bursts.get():
            writer.write(b"1\r\nx\r\n" * count)
        writer.close()

    server = await asyncio.start_server(provide, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    async with server, sessions.new_session(1) as session, session.get(url, read_bufsize=64) as response:
        for count in range(1, 40):
            for size in count, 3:
                bursts.put_nowait(size)
                assert await asyncio.wait_for(response.content.readexactly(size), 5) == b"x" * size
        bursts.put_nowait(0)


@both_transports
def test_comments_reach_the_client_at_once_and_count_as_life(serve, provider):
    client = serve(route={"timeout": 0.6})
    client.say("U1", stream=True)
    comments = [b": thinking\n\n", 0.2] * 5
    provider.script.append(Raw([*comments, chunk({"content": "A2"}), chunk(finish="stop"), DONE]))
    body = {"model": "main", "messages": [user("U2")], "stream": True}
    with client.http.stream(
        "POST", "/v1/chat/completions", json=body, headers={"x-conversation-id": "c"}
    ) as reply:
        lines = [(line, time.monotonic()) for line in reply.iter_lines() if line]
    assert [line for line, _ in lines[:5]] == [": thinking"] * 5
    assert lines[5][1] - lines[0][1] > 0.6
    assert client.stored() == ["U1", "A1", "U2", "A2"]


@both_transports
def test_after_comments_a_fallback_can_still_answer(serve, provider):
    client = serve(route={"fallbacks": ["spare"]}, routes={"spare": {}})
    provider.script.append(Raw([b": thinking\n\n", 0.05, b'data: {"error": {"message": "overloaded"}}\n\n']))
    assert client.say("U1", stream=True) == "A2"


@both_transports
def test_a_failure_of_the_account_tries_the_fallback(serve, provider):
    client = serve(route={"fallbacks": ["spare"]}, routes={"spare": {}})
    failures = [
        Fail(400, "Your credit balance is too low to access the Anthropic API."),
        Fail(413, "Rate limit reached on tokens per minute (TPM): Limit 6000, Used 5900, Requested 300"),
    ]
    for failure in failures:
        provider.script.extend([failure, "from the spare"])
        assert client.say("U") == "from the spare"
    assert [request["model"] for request in provider.requests] == ["main", "spare"] * 2


def streamed_choices(client, **fields):
    headers = {"X-Conversation-Id": "c"}
    chunks = client.sdk.chat.completions.create(
        model="main", messages=[user("U1")], stream=True, extra_headers=headers, **fields
    )
    return [choice for each in chunks for choice in each.choices]


@both_transports
def test_a_refusal_arrives_whole(client, provider):
    deltas = [{"role": "assistant", "refusal": ""}, {"refusal": "I can"}, {"refusal": "not."}]
    provider.script.append(Raw([*map(chunk, deltas), chunk(finish="stop"), DONE]))
    assert "".join(choice.delta.refusal or "" for choice in streamed_choices(client)) == "I cannot."
    assert client.messages()[1]["refusal"] == "I cannot."


@both_transports
@pytest.mark.parametrize("first", [0, 1])
def test_each_choice_has_its_own_finish_reason(client, provider, first):
    second = 1 - first
    parts = [
        chunk({"content": "a"}, index=first),
        chunk({"content": "b"}, index=second),
        chunk(finish="stop", index=first),
        chunk({"content": "c"}, index=second),
        chunk(finish="length", index=second),
    ]
    provider.script.append(Raw([*parts, DONE]))
    told = {0: [], 1: []}
    for choice in streamed_choices(client, n=2, stream_options={"include_usage": True}):
        told[choice.index] += filter(None, [choice.delta.content, choice.finish_reason])
    assert told == {first: ["a", "stop"], second: ["b", "c", "length"]}


@pytest.mark.parametrize(
    "route", [{}, {"via": "litellm"}, {"model": "groq/x"}], ids=["relay", "litellm", "groq"]
)
def test_done_without_a_finish_reason_is_complete(serve, provider, route):
    client = serve(route=route | {"chat_only": True})
    provider.respond = lambda body: Raw([chunk({"content": "A [DONE]"}), DONE])
    assert client.say("U1", stream=True) == "A [DONE]"
    assert client.respond("U2", stream=True).output_text == "A [DONE]"
    assert [message["status"] for message in client.messages()] == ["complete"] * 4


@both_transports
def test_a_route_that_leads_back_is_refused(serve, provider):
    client = serve()
    client.say("U1")
    with pytest.raises(openai.BadRequestError, match="leads back"):
        client.say("U2", headers={"via": f"1.1 balancer, {provider.headers[0]['via']}"})

"""What a client or a provider gets past each limit, and that nobody else is the worse for it."""

import gzip
import http.client
import json
import socket
import time
from contextlib import ExitStack, suppress

import httpx
import openai
import pytest
from starlette.responses import Response, StreamingResponse

from middleware.wire import CHAT_OUT
from proxy.server import capacity, connection
from tests.harness import Threaded, eventually
from tests.provider import DONE, HANG, Raw, Slow, chunk, user

TENANTS = {"keys": {"a": ["test-key"], "b": ["b-key"]}}
MIB = 1 << 20


@pytest.fixture
def connect():
    """Opens a socket to a client's server, and sends it some bytes."""
    with ExitStack() as stack:

        def open_socket(client, data=b""):
            peer = stack.enter_context(socket.socket())
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 << 10)
            peer.settimeout(10)
            peer.connect(("127.0.0.1", httpx.URL(client.url).port))
            peer.sendall(data)
            return peer

        yield open_socket


def head(length, key="test-key"):
    lines = ["POST /v1/chat/completions HTTP/1.1", "host: localhost", f"authorization: Bearer {key}"]
    return "\r\n".join([*lines, f"content-length: {length}", "", ""]).encode()


def question(key="test-key", **fields):
    body = json.dumps({"model": "main", "messages": [user("U")], **fields}).encode()
    return head(len(body), key) + body


def response_on(peer):
    response = http.client.HTTPResponse(peer)
    response.begin()
    return response


def error_on(peer):
    response = response_on(peer)
    return response.status, json.loads(response.read())["error"]["code"]


def trickle_until_cut(peer, data, seconds=3):
    """Whether the server cuts the connection while bytes keep coming."""
    deadline = time.monotonic() + seconds
    try:
        while time.monotonic() < deadline:
            peer.sendall(data)
            time.sleep(0.02)
    except ConnectionError:
        return True
    return False


def status_for(client):
    return client.http.get("/v1/models").status_code


# Headers


def test_the_command_limits_headers(configure, spawn):
    client = spawn(configure(auth=TENANTS))
    response = httpx.get(f"{client.url}/v1/models", headers={"x-large": "x" * 8 * MIB}, verify=False)
    assert (response.status_code, "65,536 bytes" in response.json()["error"]["message"]) == (431, True)


def test_headers_up_to_the_limits_pass_and_no_more(serve, connect):
    client = serve()
    many = {f"x-{n}": "y" for n in range(180)}
    for _ in range(3):  # The count starts again for each request on a connection.
        assert client.say("x" * 200_000, id=None, headers=many | {"cookie": "c" * 60_000})
    too_much = [
        b"GET /health HTTP/1.1\r\ncookie: %b\r\n\r\n" % (b"c" * 66_000),
        b"GET /health HTTP/1.1\r\ncookie: %b" % (b"c" * 66_000),
        b"GET /health HTTP/1.1\r\n%b\r\n" % (b"cookie: %b\r\n" % (b"c" * 1000) * 66),
        b"GET /health HTTP/1.1\r\n%b\r\n" % (b"a: b\r\n" * 201),
        b"GET /health?%b" % (b"q" * 66_000),
    ]
    for request in too_much:
        assert error_on(connect(client, request)) == (431, "headers_too_large")
    assert error_on(connect(client, b"not HTTP\r\n\r\n")) == (400, "invalid_http")


def test_a_head_is_held_back_only_for_a_body_that_follows(serve, connect):
    client = serve()
    peer = connect(client, b"HEAD /health HTTP/1.1\r\nhost: localhost\r\n\r\n")
    assert peer.recv(4096).endswith(b"\r\n\r\n")
    headers, _, body = question().partition(b"\r\n\r\n")
    peer.sendall(headers + b"\r\nexpect: 100-continue\r\n\r\n")
    assert peer.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
    peer.sendall(body)
    assert json.loads(peer.recv(4096).partition(b"\r\n\r\n")[2])["choices"]


def test_trailers_and_pipelined_requests_are_bounded(serve, connect, provider):
    client = serve()
    chunked = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n"
    assert trickle_until_cut(connect(client, chunked + b"1\r\n{\r\n0\r\ntrailer: "), b"x" * 30_000)

    live = b"GET /health/live HTTP/1.1\r\n\r\n"
    last = b"GET /health/live HTTP/1.1\r\nconnection: close\r\n\r\n"
    assert connect(client, live * 50 + last).makefile("rb").read().count(b"200 OK") == 51
    assert trickle_until_cut(connect(client, live * 500), b"\r\n")


def test_headers_must_arrive_in_time(serve, connect, provider, monkeypatch):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 0.3)
    monkeypatch.setattr(connection, "_LINGER_SECONDS", 0.1)
    client = serve(auth=TENANTS)
    silent = connect(client)
    half_sent = connect(client, b"GET /health HTTP/1.1\r\nhost: loc")
    assert error_on(half_sent) == (408, "request_timeout")
    assert silent.recv(1) == b""
    assert trickle_until_cut(connect(client, b"GET /health HTTP/1.1\r\nx: "), b"y")

    provider.script.append(Slow(0.5))  # Neither a slow reply nor an idle connection counts.
    reused = connect(client, question())
    assert b"A1" in response_on(reused).read()
    time.sleep(0.4)
    reused.sendall(b"GET /health HTTP/1.1\r\nhost: loc")
    assert error_on(reused) == (408, "request_timeout")


def test_the_body_of_a_refused_request_cannot_keep_its_connection(serve, connect, monkeypatch):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 0.3)
    peer = connect(serve(auth=TENANTS), head(MIB, key="wrong"))
    assert error_on(peer) == (401, "invalid_api_key")
    assert trickle_until_cut(peer, b" ")


# Bodies


def test_a_body_that_trickles_is_refused(serve, connect, monkeypatch):
    monkeypatch.setattr("middleware.wire.http.UPLOAD_SECONDS", 0.3)
    client = serve(server={"max_requests": 1})
    peer = connect(client, head(MIB))
    trickle_until_cut(peer, b" ", seconds=0.6)
    peer.settimeout(0.2)  # The answer must have come while we were still sending.
    assert error_on(peer) == (408, "request_timeout")
    assert status_for(client) == 200


def test_json_values_are_limited(serve, provider):
    client = serve()
    for count, status in (1_000_001, 413), (900_000, 200):
        body = '{"model":"main","messages":[{"role":"user","content":"U"}],"x":[%s0]}' % ("0," * count)
        assert client.http.post("/v1/chat/completions", content=body).status_code == status
    assert len(provider.requests) == 1
    in_a_string = {"model": "main", "messages": [{"role": "user", "content": "[{," * 400_000}]}
    assert client.http.post("/v1/chat/completions", json=in_a_string).status_code == 200


def test_the_fields_that_we_look_through_are_limited(serve, provider):
    client = serve()
    for count, status in (10_001, 400), (9000, 200):
        wide = {f"field{number}": "x" for number in range(count)}
        for fields in wide, {"metadata": wide}, {"metadata": {"y": wide}}:
            body = {"model": "main", "messages": [{"role": "user", "content": "U"}], **fields}
            response = client.http.post("/v1/chat/completions", json=body)
            assert response.status_code == status
            assert ("too_many_fields" in response.text) == (status == 400)
    assert len(provider.requests) == 3


# Clients that do not read


@pytest.mark.parametrize("stream", [False, True], ids=["json", "stream"])
def test_a_client_that_never_reads_loses_its_slot(serve, connect, provider, monkeypatch, stream):
    monkeypatch.setattr(connection, "READ_SECONDS", 0.5)
    client = serve(server={"max_requests": 1})
    provider.script.append("x" * 12 * MIB)
    peer = connect(client, question(stream=stream))
    assert peer.recv(1, socket.MSG_PEEK)
    assert status_for(client) == 503
    eventually(lambda: status_for(client) == 200, 3)
    with pytest.raises((ConnectionError, http.client.IncompleteRead)):
        response_on(peer).read()


def test_a_client_that_reads_slowly_gets_it_all(serve, connect, provider, monkeypatch):
    monkeypatch.setattr(connection, "READ_SECONDS", 0.6)
    provider.script.append("x" * 16 * MIB)
    response = response_on(connect(serve(), question()))
    size = 0
    while piece := response.read(MIB // 2):
        size += len(piece)
        time.sleep(0.05)
    assert size > 16 * MIB


# Shares


def flood(client, connect, provider, keys):
    """Starts a stream that never ends for each key, and returns those that were admitted."""
    provider.respond = lambda body: Raw([chunk({"content": "a"}), HANG]) if body.get("stream") else "A"
    peers = [connect(client, question(key, stream=True)) for key in keys]
    return [peer for peer in peers if response_on(peer).status == 200]


def test_one_tenants_flood_leaves_room_for_another(serve, connect, provider):
    a = serve(auth=TENANTS, server={"max_requests": 16})
    held_by_a = flood(a, connect, provider, ["test-key"] * 20)
    assert len(held_by_a) == 14
    assert a.with_key("b-key").say("U") == "A"

    for peer in held_by_a[:7]:  # What it gives up, it does not get back while another wants it.
        peer.shutdown(socket.SHUT_RDWR)
    eventually(lambda: provider.open_streams == 7)
    assert len(flood(a, connect, provider, ["b-key"] * 20)) == 7
    assert status_for(a) == 503


def test_the_only_tenant_has_all_the_capacity(serve, connect, provider):
    client = serve(auth={"keys": {"a": ["test-key"]}}, server={"max_requests": 16})
    assert len(flood(client, connect, provider, ["test-key"] * 20)) == 16
    assert status_for(client.with_key("wrong")) == 401


@pytest.mark.parametrize("auth", [TENANTS, {"keys": {"a": ["test-key"]}}], ids=["tenants", "one tenant"])
def test_one_users_tokens_leave_room_for_another_user(serve, connect, provider, auth):
    client = serve(auth=auth, server={"max_requests": 16})
    *adas, bobs = [
        client.http.post(f"/v1/users/{name}/tokens").json()["token"] for name in ("ada", "ada", "bob")
    ]
    assert len(flood(client, connect, provider, adas * 10)) == 8
    assert client.with_key(bobs).say("U") == "A"


def test_requests_without_a_valid_key_hold_nothing(serve, connect):
    client = serve(auth=TENANTS, server={"max_requests": 2})
    for _ in range(5):
        assert error_on(connect(client, head(MIB, key="wrong") + b"{")) == (401, "invalid_api_key")
    assert client.say("U") == "A1"


def test_made_up_keys_share_as_one_tenant(serve, connect):
    client = serve(auth={"forward": True}, server={"max_requests": 16})
    client.say("U1")
    for n in range(20):
        last = connect(client, head(MIB, key=f"made-up-{n}") + b"{")
    assert error_on(last) == (503, "overloaded")
    assert client.say("U2") == "A2"


def test_one_new_key_leaves_room_for_another(serve, connect):
    client = serve(auth={"forward": True}, server={"max_requests": 16})
    for _ in range(20):
        last = connect(client, head(MIB, key="made-up") + b"{")
    assert error_on(last) == (503, "overloaded")
    assert client.say("U1") == "A1"


def test_unfinished_uploads_leave_room_for_another_tenants_largest(serve, connect, monkeypatch):
    monkeypatch.setattr(capacity, "LEAST_BODY_MEMORY", 0)
    monkeypatch.setattr(capacity, "SMALL_BODY", 1000)
    a = serve(auth=TENANTS, server={"max_body": MIB})
    uploads = [connect(a, head(MIB) + b" " * (MIB - 1)) for _ in range(12)]
    time.sleep(0.3)
    refused = 0
    for peer in uploads:
        peer.settimeout(0.01)
        with suppress(TimeoutError):
            assert error_on(peer) == (503, "overloaded")
            refused += 1
    assert refused == 5
    assert a.with_key("b-key").say("x" * (MIB - 1000), id=None) == "A1"
    assert a.say("a small one") == "A2"


# Replies


def endless(start, piece, status=200, media_type="application/json"):
    async def body():
        yield start
        for _ in range(200):
            yield piece

    return StreamingResponse(body(), status, media_type=media_type)


def zipped(text):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    body = gzip.compress(json.dumps({"choices": [choice]}).encode())
    return Response(body, headers={"content-encoding": "gzip"}, media_type="application/json")


@pytest.mark.parametrize(
    "route",
    [{}, {"via": "litellm"}, {"model": "anthropic/claude-sonnet-4-5"}, {"model": "gemini/gemini-2.5-pro"}],
    ids=["relay", "litellm", "anthropic", "gemini"],
)
def test_a_reply_past_the_limit_is_refused_and_not_stored(serve, running, monkeypatch, route):
    monkeypatch.setattr(CHAT_OUT, "max_reply", MIB)
    replies = []

    async def upstream(scope, receive, send):
        await replies.pop()(scope, receive, send)

    client = serve(route=route | {"api_base": running(Threaded(upstream, lifespan="off")).url})
    cases = [
        (endless(b'{"a":"', b"x" * MIB), False),
        (endless(b'{"error":"', b"x" * MIB, status=500), False),
        (endless(b'{"error":"', b"x" * MIB, status=500), True),
        (zipped("x" * 2 * MIB), False),
        (endless(b'data: {"a":"', b"x" * MIB, media_type="text/event-stream"), True),
    ]
    for reply, stream in cases:
        replies.append(reply)
        with pytest.raises(openai.InternalServerError) as caught:
            client.say("U1", stream=stream)
        assert (caught.value.code, caught.value.response.headers["x-should-retry"]) == (
            "reply_too_large",
            "false",
        )
    assert client.stored() == []


@pytest.mark.parametrize("via", ["auto", "litellm"])
def test_a_stream_is_limited_by_what_it_adds_up_to(serve, provider, monkeypatch):
    monkeypatch.setattr("middleware.turn.capture.MAX_REPLY", MIB)
    monkeypatch.setattr(CHAT_OUT, "max_reply", MIB)
    client = serve()
    padded = [chunk({"content": "a"}, padding="p" * 100_000)] * 20
    provider.script.append(Raw([*padded, chunk(finish="stop"), DONE]))
    assert client.say("U1", stream=True) == "a" * 20
    provider.script.append(Raw([*[chunk({"content": "x" * 100_000})] * 20, chunk(finish="stop"), DONE]))
    with pytest.raises(openai.APIError, match="over the limit"):
        client.say("U2", stream=True)
    assert client.stored() == ["U1", "a" * 20]


@pytest.mark.parametrize("via", ["litellm"])
def test_through_litellm_a_streams_events_are_limited(client, provider, monkeypatch):
    client.say("U1", stream=True)  # Loads litellm.
    monkeypatch.setattr("proxy.upstreams.litellm_http.MAX_EVENTS", 20)
    provider.script.append(Raw([chunk({"content": "a"}) * 200, chunk(finish="stop"), DONE]))
    with pytest.raises(openai.APIError, match="limit of 20 events"):
        client.say("U2", stream=True)
    assert client.messages()[-1]["status"] == "interrupted"

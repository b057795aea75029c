"""OpenTelemetry: what a collector on loopback receives."""

import json
import os
import socket
import subprocess
import sys
from secrets import token_hex

import openai
import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from starlette.requests import Request
from starlette.responses import JSONResponse

from proxy.telemetry.tracing import start_tracing
from tests.collector import Collector
from tests.harness import ROOT, Threaded, eventually
from tests.provider import DONE, HANG, USAGE, Fail, Raw, Slow, calls, chunk, result, user

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
NEVER = str(10**7)  # Milliseconds between exports, so that only a shutdown sends spans.


@pytest.fixture
def collector(running, monkeypatch):
    """Servers that start after it send it their spans."""
    collector = Collector()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", running(Threaded(collector, lifespan="off")).url)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    return collector


@pytest.fixture
def serve(serve, collector):
    """Its servers stop before the collector does, as they still have spans to send."""
    clients = []
    yield lambda *args, **kwargs: clients.append(serve(*args, **kwargs)) or clients[-1]
    for client in clients:
        stop(client)


def stop(client):
    client.server.stop()
    client.server.join()


def traceparent(flags="01"):
    """A new span's id, and the header of a call made in it."""
    return (id := token_hex(8)), {"traceparent": f"00-{TRACE}-{id}-{flags}"}


def turn_of(collector, call, *messages, **fields):
    parent, headers = traceparent()
    call(*messages, headers=headers, **fields)
    return collector.child_of(parent)


@pytest.mark.parametrize("via", ["auto", "litellm"])
def test_a_turn_joins_the_clients_trace_and_the_provider_joins_ours(collector, serve, provider, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=core")
    client = serve({"policy": "window", "turns": 1, "recall": {}}, auth={"keys": {"acme": ["test-key"]}})
    for text in "the walrus is private", "U2", "U3":
        client.say(text)
    parent, headers = traceparent()
    provider.script.append(Raw([chunk({"content": "a private reply"}, "stop", usage=USAGE), DONE]))
    with_usage = {"stream": True, "stream_options": {"include_usage": True}}
    client.say("what of the walrus?", headers=headers | {"tracestate": "vendor=1"}, **with_usage)

    turn = collector.child_of(parent)
    assert (turn.name, turn.trace, turn.has_failed) == ("chat main", TRACE, False)
    assert (turn.resource["service.name"], collector.headers["x-team"]) == ("backscroll", "core")
    shared = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "main",
        "gen_ai.request.stream": True,
        "gen_ai.conversation.id": "c",
        "gen_ai.usage.input_tokens": 7,
        "gen_ai.usage.output_tokens": 3,
        "gen_ai.usage.cache_read.input_tokens": 4,
    }
    ours = {"backscroll.tenant": "acme", "backscroll.request_id": client.headers["x-request-id"]}
    assert turn.attributes.items() >= (shared | ours).items()
    assert turn.attributes["backscroll.memory.recalled"] == int(client.headers["x-memory-recalled"]) > 0

    children = collector.children(turn.id)
    assert {span.name for span in children} - {"store read"} == {
        "store tail",
        "recall",
        "chat main",
        "store append",
    }
    (call,) = collector.children(turn.id, "chat")
    theirs = {"gen_ai.provider.name": "openai", "gen_ai.response.finish_reasons": ["stop"]}
    assert call.attributes.items() >= (shared | theirs | {"server.address": "127.0.0.1"}).items()
    assert provider.headers[-1]["traceparent"] == f"00-{TRACE}-{call.id}-01"
    assert provider.headers[-1]["tracestate"] == "vendor=1"

    used = {name for span in collector.spans for name in span.attributes if name.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    for secret in b"private", b"walrus", b"test-key", b"provider-key":
        assert secret not in collector.received


def test_each_attempt_is_a_span_and_no_error_is_quoted(collector, serve, provider):
    client = serve(route={"fallbacks": ["slow", "spare"]}, routes={"slow": {"timeout": 0.2}, "spare": {}})
    provider.script.extend([Fail(500, "private words"), Slow(1), "A1"])
    turn = turn_of(collector, client.say, "U1")
    attempts = collector.children(turn.id, "chat")
    assert [(span.name, span.has_failed, span.attributes.get("error.type")) for span in attempts] == [
        ("chat main", True, "500"),
        ("chat slow", True, "timeout"),
        ("chat spare", False, None),
    ]
    assert [sent["traceparent"].split("-")[2] for sent in provider.headers] == [span.id for span in attempts]
    assert not turn.has_failed

    provider.script.append(Fail(429, "private words"))
    parent, headers = traceparent()
    with pytest.raises(openai.RateLimitError):
        client.say("U2", model="spare", headers=headers)
    assert collector.child_of(parent).attributes["error.type"] == "429"
    assert b"private" not in collector.received


def test_a_translated_call_is_one_span(collector, serve):
    turn = turn_of(collector, serve().ask, "U1", stream=True)
    (call,) = collector.children(turn.id, "chat")
    assert call.attributes["gen_ai.response.finish_reasons"] == ["stop"]


def test_a_summary_is_a_trace_of_its_own_with_a_link_to_its_turn(collector, serve):
    client = serve({"policy": "summary", "turns": 1, "summarizer": "summarizer"})
    client.say("U1")
    turn = turn_of(collector, client.say, "U2")
    (summary,) = eventually(lambda: collector.children("", "summarize"))
    assert (summary.links, summary.attributes["gen_ai.conversation.id"]) == ([turn.id], "c")
    assert summary.trace != TRACE
    assert {"chat summarizer", "store append"} <= {span.name for span in collector.children(summary.id)}


def test_recalls_calls_for_embeddings_are_its_children(collector, serve, running):
    async def embed(scope, receive, send):
        texts = (await Request(scope, receive).json())["input"]
        data = [{"index": index, "embedding": [1.0, 0.5]} for index in range(len(texts))]
        await JSONResponse({"data": data}, headers={"x-request-id": "req_1"})(scope, receive, send)

    routes = {"embedder": {"api_base": running(Threaded(embed, lifespan="off")).url}}
    client = serve({"policy": "window", "turns": 1, "recall": {"embeddings": "embedder"}}, routes=routes)
    turn = turn_of(collector, client.say, "We took in a beagle")
    (index,) = eventually(lambda: collector.children(turn.id, "recall index"))
    call = collector.children(index.id, "embeddings embedder")[0]
    assert call.attributes["backscroll.provider_request_id"] == "req_1"


def test_what_a_client_sends_cannot_spoil_the_traces(collector, serve, provider):
    client = serve(routes={"*": {"model": "openai/*"}})
    client.say("U1", headers=traceparent(flags="00")[1])
    assert provider.headers[-1]["traceparent"].startswith(f"00-{TRACE}-")
    assert provider.headers[-1]["traceparent"].endswith("-00")
    client.say("U2", headers={"traceparent": "nonsense", "tracestate": "vendor=1"})
    assert "tracestate" not in provider.headers[-1]
    body = json.dumps({"model": "half \ud83d", "messages": [user("U3")]})
    client.http.post("/main/v1/chat/completions", content=body).raise_for_status()
    client.stored()
    stop(client)
    assert [span.name for span in collector.children("")] == ["chat main", "chat half ?"]
    assert TRACE not in {span.trace for span in collector.spans}


def test_messages_are_recorded_when_asked_for(collector, serve, provider, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    client = serve()

    def recorded(*messages, **fields):
        (call,) = collector.children(turn_of(collector, client.say, *messages, **fields).id, "chat")
        return [json.loads(call.attributes[f"gen_ai.{way}.messages"]) for way in ("input", "output")]

    provider.script.extend([calls("t"), "A1", "A2"])
    client.say("U1")
    question = {"role": "user", "parts": [{"type": "text", "content": "U1"}]}
    call = {"type": "tool_call", "id": "t", "name": "weather", "arguments": '{"city":"Oslo"}'}
    assert recorded(result("t"), stream=True) == [
        [
            question,
            {"role": "assistant", "parts": [call]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": "t", "response": "sunny"}]},
        ],
        [{"role": "assistant", "parts": [{"type": "text", "content": "A1"}], "finish_reason": "stop"}],
    ]
    assert recorded("U1", id=None)[0] == [question]


def test_a_turn_that_shutdown_cuts_is_sent_too(collector, serve, provider, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", NEVER)
    client = serve()
    provider.script.append(Raw([chunk({"content": "a"}), HANG]))
    with client.sdk.chat.completions.create(model="main", messages=[user("U1")], stream=True):
        stop(client)
    assert collector.child_of("").attributes["error.type"] == "shutting_down"


def test_workers_send_their_last_spans_at_shutdown_over_grpc(configure, spawn):
    collector = Collector()
    server, url = collector.serve_grpc()
    variables = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_SERVICE_NAME": "memory",
        "OTEL_BSP_SCHEDULE_DELAY": NEVER,
    }
    client = spawn(configure(), "--workers", "2", env=variables)
    for n in range(20):
        client.say(f"U{n}", headers={"connection": "close"})
    assert collector.spans == []
    stop(client)
    server.stop(0)
    assert [span.resource["service.name"] for span in collector.children("")] == ["memory"] * 20


def test_a_collector_that_hangs_holds_up_neither_turns_nor_shutdown(configure, spawn):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "100000",
            "OTEL_BSP_MAX_QUEUE_SIZE": "4",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",
        }
        client = spawn(configure(), env=variables)
        for n in range(10):
            client.say(f"U{n}")
        silent.settimeout(30)
        with silent.accept()[0] as export:
            assert export.recv(100).startswith(b"POST /v1/traces")
            assert len(client.stored()) == 20
            client.server.stop()
            client.server.process.wait(20)


def test_without_the_variables_none_of_it_is_imported(configure, spawn):
    client = spawn(configure(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    client.say("U1")
    imported = client.server.log.read_text()
    assert "proxy.server.app" in imported
    assert "opentelemetry" not in imported


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"OTEL_SDK_DISABLED": "TRUE"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "otlp, console or none"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "http/protobuf or grpc"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "max_queue_size"),
    ],
)
def test_settings_that_leave_it_off(collector, monkeypatch, capfd, variables, complaint):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert start_tracing() is None
    logged = capfd.readouterr().err
    assert complaint in logged if complaint else not logged


def test_a_missing_extra_is_named(collector, monkeypatch, capfd):
    monkeypatch.delitem(sys.modules, "proxy.telemetry.tracing.sdk", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    assert start_tracing() is None
    assert 'pip install ".[otel]"' in json.loads(capfd.readouterr().err)["error"]


EMBEDDED = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from starlette.testclient import TestClient
from middleware import MemoryMiddleware
from tests.provider import Provider, user

def in_span(name, app):
    async def traced(scope, receive, send):
        with trace.get_tracer("app").start_as_current_span(name):
            await app(scope, receive, send)
    return traced

app = MemoryMiddleware(in_span("model", Provider()), store="memory://", tenant="shared")
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
for served in app, in_span("request", app):
    body = {"model": "main", "messages": [user("U1")]}
    TestClient(served).post("/v1/chat/completions", json=body, headers=HEADERS).raise_for_status()
"""


def test_embedded_spans_go_to_the_apps_own_provider(collector):
    parent, headers = traceparent()
    code = EMBEDDED.replace("HEADERS", repr(headers | {"x-conversation-id": "c"}))
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    request = collector.child_of("")
    assert request.name == "request"
    for turn in collector.child_of(parent), collector.child_of(request.id):
        assert turn.name == "chat main"
        assert {"store tail", "model"} <= {span.name for span in collector.children(turn.id)}

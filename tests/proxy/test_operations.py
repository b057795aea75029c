"""Running the server: reloads, metrics, logs, capacity and shutdown."""

import errno
import json
import re
import socket
import time
from urllib.parse import urlsplit

import openai
import psutil
import pytest
from prometheus_client import Histogram

from proxy.telemetry.metrics import _Histogram
from tests.harness import eventually
from tests.provider import DONE, HANG, Fail, Raw, chunk, user


def stream(client, id="c"):
    chunks = client.sdk.chat.completions.create(
        model="main", messages=[user("U1")], stream=True, extra_headers={"X-Conversation-Id": id}
    )
    next(chunks)
    return chunks


def metric(client, name):
    found = re.search(
        rf"^backscroll_{re.escape(name)} (\S+)$", client.http.get("/metrics").text, re.MULTILINE
    )
    return found and float(found[1])


def log_lines(client):
    return [json.loads(line) for line in client.server.log.read_text().splitlines()]


def test_an_edit_applies_without_dropping_a_stream(configure, spawn, provider):
    path = configure(auth={"keys": {"a": ["test-key"]}})
    client = spawn(path)
    provider.script.append(Raw([chunk({"content": "a"}), 1.5, chunk({"content": "b"}, "stop"), DONE]))
    running = stream(client)
    configure({"policy": "window"}, auth={"keys": {"a": ["new-key"]}}, store={"url": "memory://"})
    eventually(lambda: client.http.get("/v1/models").status_code == 401)
    list(running)
    client = client.with_key("new-key")
    client.say("U2")
    assert (client.headers["x-memory-policy"], client.stored()) == ("window", ["U1", "ab", "U2", "A2"])
    for count, broken in enumerate(["routes: {a: {modle: x}}", ""], 1):
        path.write_text(broken)
        eventually(lambda: client.server.log.read_text().count("config_rejected") == count)  # noqa: B023
        assert client.say("U3")
    assert {"config_reloaded", "restart_needed"} <= {line.get("event") for line in log_lines(client)}


def test_metrics(serve, provider):
    client = serve({"policy": "summary", "turns": 1, "summarizer": "summarizer"})
    provider.summary_script.append(Fail(500))
    provider.script.append(Fail(500))
    with pytest.raises(openai.InternalServerError):
        client.say("U0")
    for n in range(4):
        client.say(f"U{n}", stream=n == 0, id="private-id")
    route = '{route="main"}'
    eventually(lambda: metric(client, 'turns_total{outcome="complete",route="main"}') == 4)
    assert metric(client, 'turns_total{outcome="error",route="main"}') == 1
    assert metric(client, f"cached_tokens_total{route}") == 12
    assert metric(client, f"time_to_first_token_seconds_count{route}") == 1
    assert metric(client, f"added_latency_seconds_count{route}") == 5
    assert (
        metric(client, f"history_tokens_sent_total{route}")
        > metric(client, f"history_tokens_left_out_total{route}")
        > 0
    )
    assert (
        metric(client, f"summary_calls_total{route}") == metric(client, f"summary_failures_total{route}") == 1
    )
    assert metric(client, 'store_latency_seconds_count{operation="append"}') >= 4
    assert "private-id" not in client.http.get("/metrics").text


def test_a_batch_of_values_counts_as_each_would_alone():
    ours, theirs = (kind("h", "", buckets=(1, 2, 4), registry=None) for kind in (_Histogram, Histogram))
    for batch in [3, 0, 1, 9, 1.5], [4], [0.5, 4.5, 0.5]:
        for value in batch:
            theirs.observe(value)
        ours.take(batch)
        assert ours.collect()[0].samples[:-1] == theirs.collect()[0].samples[:-1]  # The last is a time.


def test_workers_share_conversations_and_metrics(configure, spawn, provider):
    client = spawn(configure(), "--workers", "2")
    for n in range(30):
        client.say(f"U{n}", headers={"connection": "close"})
    assert len(provider.prompt) == 59
    assert len({headers["via"] for headers in provider.headers}) == 1  # So each worker knows a loop.
    eventually(lambda: metric(client, 'turns_total{outcome="complete",route="main"}') == 30)
    workers = psutil.Process(client.server.process.pid).children()
    client.server.process.kill()
    eventually(lambda: not any(worker.is_running() and worker.status() != "zombie" for worker in workers))


def test_the_log_has_a_line_for_each_request_and_no_secrets(configure, spawn, provider):
    client = spawn(configure(auth={"keys": {"acme": ["test-key"]}}))
    client.say("private words")
    (line,) = eventually(
        lambda: [line for line in log_lines(client) if line.get("id") == client.headers["x-request-id"]]
    )
    assert line.items() >= {"status": 200, "route": "main", "tenant": "acme", "outcome": "complete"}.items()
    provider.script.append(Fail(400, "bad: private words"))
    with pytest.raises(openai.BadRequestError):
        client.say("private words")
    assert not re.search("private words|test-key|provider-key", client.server.log.read_text())
    configure(server={"log_prompts": True})
    eventually(lambda: "config_reloaded" in client.server.log.read_text())
    client.say("private words")
    eventually(lambda: "private words" in client.server.log.read_text())


def test_past_capacity_it_refuses_with_retry_after(serve, provider):
    client = serve(server={"max_requests": 2})
    provider.script.extend([Raw([chunk({"content": "a"}), HANG])] * 2)
    with stream(client, "a"), stream(client, "b"):
        response = client.http.get("/v1/models")
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
        assert client.http.get("/health").status_code == 200
    eventually(lambda: client.http.get("/v1/models").status_code == 200)


def test_a_store_that_cannot_be_written_is_unready_but_alive(serve, provider, tmp_path):
    client = serve()
    client.say("U1")
    client.server.stop()
    client.server.join()
    # To SQLite, a later "write version" makes a file read-only. Unlike permissions, that also binds root.
    with (tmp_path / "backscroll.db").open("r+b") as database:
        database.seek(18)
        database.write(b"\x03")
    client = serve()
    assert client.http.get("/health").json()["error"]["code"] == "store_unavailable"
    assert [client.http.get(path).status_code for path in ("/health", "/health/live")] == [503, 200]
    with pytest.raises(openai.InternalServerError) as caught:
        client.say("U2")
    assert (caught.value.status_code, len(provider.requests)) == (503, 1)


def refuses_connections(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(server.url).port)) == errno.ECONNREFUSED


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_closes_the_port_and_lets_a_stream_finish(configure, spawn, provider, workers):
    client = spawn(path := configure(), "--workers", workers)
    provider.script.append(Raw([chunk({"content": "a"}), 3, chunk({"content": "b"}, "stop"), DONE]))
    running = stream(client)
    client.server.stop()
    eventually(lambda: refuses_connections(client.server))
    assert provider.open_streams == 1
    assert list(running)[-1].choices[0].finish_reason == "stop"
    client.server.join()
    assert spawn(path).stored() == ["U1", "ab"]


def test_a_stream_that_outlasts_the_shutdown_is_stored_and_told(serve, provider):
    client = serve()
    provider.script.append(Raw([chunk({"content": "a"}), HANG]))
    running = stream(client)
    client.server.stop()
    with pytest.raises(openai.APIError, match="shutting down"):
        list(running)
    client.server.join()
    assert [message["status"] for message in serve().messages()] == ["interrupted"] * 2


@pytest.mark.parametrize("path", ["chat/completions", "completions"])
def test_a_request_that_shutdown_cuts_gets_a_503_and_a_plain_line(serve, provider, monkeypatch, caplog, path):
    client = serve()
    lines = []
    monkeypatch.setattr("proxy.telemetry.access_log.write", lambda *new: lines.extend(new))
    provider.respond = lambda body: client.server.stop() or Raw([HANG])
    response = client.http.post(f"/v1/{path}", json={"model": "main", "messages": [user("U1")]})
    client.server.join()
    assert (response.status_code, response.json()["error"]["code"]) == (503, "shutting_down")
    assert [(line["status"], line["outcome"]) for line in lines] == [(503, "shutting_down")]
    assert not any(record.exc_info for record in caplog.records)


def test_a_conversation_expires_whole_and_takes_no_running_turn_with_it(serve, provider):
    client = serve(store={"ttl": "2s"})
    client.say("U1")
    time.sleep(1.3)
    provider.script.append(Raw([1, chunk({"content": "A2"}, "stop"), DONE]))
    client.say("U2", stream=True)
    assert client.stored() == ["U1", "A1", "U2", "A2"]
    provider.script.append(Raw([2.2, chunk({"content": "A3"}, "stop"), DONE]))
    client.say("U3", stream=True)
    assert client.stored() == ["U3", "A3"]

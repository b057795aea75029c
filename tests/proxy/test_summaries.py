"""When summaries are written, and what the Conversations API says of them."""

import time

import pytest
from starlette.responses import JSONResponse

from middleware.summaries import job
from middleware.turn import pipeline
from tests.harness import eventually
from tests.provider import Fail, Slow, assistant, brief, system, user
from tests.proxy.test_policies import SUMMARY, filler, size, summarised


def test_summaries_roll_and_leave_no_turn_out(serve, provider):
    client = serve(SUMMARY | {"prompt": "Be terse.", "summary_tokens": 77})
    for n in range(1, 9):
        client.say(f"U{n}")
        if n in (5, 8):
            summarised(client, n - 2)
    client.say("U9")
    first, second = (request["messages"] for request in provider.summary_requests)
    assert first[0]["content"].startswith("Be terse.")
    assert all(f"user: U{n}\nassistant: A{n}" in first[1]["content"] for n in (1, 2, 3))
    assert all(text in second[1]["content"] for text in ("S1", "U4", "U5", "A6"))
    assert 77 < provider.summary_requests[0]["max_completion_tokens"] <= 2 * 77
    assert [message["role"] for message in provider.prompt] == ["user", "assistant"] * 3 + ["user"]
    assert "S2" in provider.prompt[0]["content"]
    assert brief(provider.prompt[2:]) == ["U7", "A7", "U8", "A8", "U9"]


CUT_OFF = {"choices": [{"index": 0, "message": assistant("half a sum"), "finish_reason": "length"}]}


@pytest.mark.parametrize("failure", ["error", "empty", "cut off"])
def test_a_failed_summary_changes_nothing_and_backs_off(serve, provider, failure):
    client = serve(SUMMARY)
    provider.summary_script.append(
        {"error": Fail(500), "empty": " ", "cut off": JSONResponse(CUT_OFF)}[failure]
    )
    for n in range(1, 11):
        client.say(f"U{n}")
        assert len(provider.prompt) == min(2 * n - 1, 17)
    assert (len(provider.summary_requests), client.headers["x-memory-gap"]) == (1, "1")
    if failure == "error":
        eventually(lambda: client.say("more") and "x-memory-gap" not in client.headers)
        assert "U1\n" in provider.summary_requests[1]["messages"][1]["content"]


def test_a_slow_summary_delays_a_turn_only_past_twice_the_limit(serve, provider, monkeypatch):
    monkeypatch.setattr(pipeline, "SUMMARY_WAIT_SECONDS", 30)
    client = serve(SUMMARY)
    provider.summary_script.append(Slow(2))
    for n in range(1, 10):
        client.say(f"U{n}")
    assert "S1" not in str(provider.prompt)
    client.say("U10")
    assert "<summary>" in provider.prompt[0]["content"]
    assert "x-memory-gap" not in client.headers


def test_a_backlog_is_summarised_in_chunks_that_fit(serve, provider):
    client = serve(SUMMARY, routes={"plain": {}})
    history = [message for n in range(60) for message in (user(filler(n, 500)), assistant(f"reply{n}."))]
    client.say(*history, "U", model="plain")
    provider.summary_script.append(Fail(400, "This model's maximum context length is 6000 tokens."))
    client.say("go")
    summarised(client, 58)
    material = "".join(request["messages"][1]["content"] for request in provider.summary_requests[1:])
    assert all(f"reply{n}." in material for n in range(58))
    assert max(size(request["messages"]) for request in provider.summary_requests[1:]) < 9000


def test_one_long_turn_does_not_cause_a_summary_on_every_request(serve, provider):
    client = serve({"policy": "summary", "max_tokens": 300, "summarizer": "summarizer"})
    client.say("U0")
    client.say(filler(1, 2000))
    for n in range(6):
        client.say(f"U{n}")
        assert "x-memory-gap" not in client.headers
    summarised(client, 2)
    assert len(provider.summary_requests) == 1


def test_a_summary_falls_due_before_a_small_context_window_is_full(serve, provider):
    client = serve({"policy": "summary", "summarizer": "summarizer"}, route={"context_window": 1000})
    for n in range(40):
        client.say(filler(n))
        assert "x-memory-gap" not in client.headers
    assert "<summary>" in provider.prompt[0]["content"]


def test_a_late_summary_undoes_neither_an_edit_nor_a_delete(serve, provider):
    client = serve(SUMMARY)
    provider.summary_script.extend([Slow(0.5), Slow(0.5)])
    for id in "edited", "deleted":
        for n in range(1, 6):
            client.say(f"U{n}", id=id)
    eventually(lambda: len(provider.summary_requests) == 2)
    client.say("U1", assistant("A1"), "U2'", id="edited")
    client.sdk.conversations.delete("deleted")
    time.sleep(0.8)
    assert (client.context("edited")["summary"], client.stored("deleted")) == (None, [])


def test_an_edit_drops_the_summary_that_covered_it(serve, provider):
    client = serve(SUMMARY)
    for n in range(1, 6):
        client.say(f"U{n}")
    summarised(client, 3)
    client.say("U1", assistant("A1"), "U2'")
    assert brief(provider.prompt) == ["U1", "A1", "U2'"]


def test_summaries_go_on_when_the_clock_is_set_back_after_a_failure(serve, provider, monkeypatch):
    client = serve(SUMMARY)
    provider.summary_script.append(Fail(500))
    for n in range(5):
        client.say(f"U{n}")
    eventually(lambda: provider.summary_requests)
    time.sleep(0.2)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() - 3600)
    client.say("U5")
    summarised(client, 3)


def status(client):
    return client.context()["summary_status"]


def tool(words):
    return {"type": "function", "function": {"name": "look_up", "description": "word " * words}}


@pytest.mark.parametrize(
    ("memory", "rules", "fields"),
    [
        ({}, [system("rule " * 2300)], {}),
        ({}, [], {"tools": [tool(1400)]}),
        ({"recall": {"max_tokens": 900}}, [], {"max_tokens": 2000}),
        ({"turns": 30}, [system("rule " * 2300)], {}),
    ],
)
def test_a_summary_falls_due_before_a_crowded_window_is_full(serve, provider, memory, rules, fields):
    client = serve({"policy": "summary", "summarizer": "summarizer"} | memory, route={"context_window": 4000})
    for n in range(36):
        client.say(*rules, filler(n, 80), **fields)
        assert "x-memory-gap" not in client.headers
    assert "<summary>" in str(provider.prompt)
    assert len(provider.summary_requests) <= 18


def test_turns_that_one_long_turn_pushes_out_are_summarised(serve, provider):
    client = serve({"policy": "summary", "summarizer": "summarizer"}, route={"context_window": 4000})
    provider.script.extend(["A1", "long " * 3000])
    for question in "U1", "U2", filler(3, 1800):
        client.say(question)
    assert "x-memory-gap" not in client.headers
    assert "<summary>" in provider.prompt[0]["content"]


def test_the_status_follows_a_summary_from_due_to_written(serve, provider):
    client = serve(SUMMARY, routes={"plain": {}})
    client.say("U1")
    assert status(client) == {"state": "current", "error": None}
    assert client.context(route="plain")["summary_status"] is None
    for n in range(2, 6):
        client.say(f"U{n}", model="plain")
    assert status(client) == {"state": "due", "error": None}
    provider.summary_script.append(Slow(0.5))
    client.say("U6")
    eventually(lambda: status(client) == {"state": "writing", "error": None})
    summarised(client, 4)
    assert status(client) == {"state": "current", "error": None}


def test_every_replica_shows_a_failure_with_its_cause_until_it_is_mended(serve, provider, monkeypatch):
    client, replica = serve(SUMMARY), serve(SUMMARY)
    provider.summary_script.extend([Fail(429, "Out of credit.", code="quota"), Fail(500)])
    for n in range(5):
        client.say(f"U{n}")
    error = eventually(lambda: status(replica)["error"])
    assert status(replica)["state"] == "failing"
    assert abs(error.pop("retry_at") - time.time()) < 10
    assert error == {"status": 429, "code": "quota", "message": "Out of credit.", "attempts": 1}

    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 10)
    replica.say("U5")
    eventually(lambda: status(client)["error"]["attempts"] == 2)
    monkeypatch.setattr(time, "time", lambda: now() + 20)
    client.say("U6")
    summarised(client, 5)
    assert status(replica) == {"state": "current", "error": None}


def test_a_summariser_that_cannot_be_used_shows_as_failing(serve, provider):
    client = serve(SUMMARY, routes={"summarizer": {"context_window": 200}})
    for n in range(5):
        client.say(f"U{n}")
    error = eventually(lambda: status(client)["error"])
    assert "context window of 200 tokens" in error["message"]
    assert provider.summary_requests == []


def test_a_slow_summary_keeps_its_claim(serve, provider, monkeypatch):
    monkeypatch.setattr(job, "LEASE", 3)
    client, replica = serve(SUMMARY), serve(SUMMARY)
    provider.summary_script.append(Slow(3.6))
    for n in range(5):
        client.say(f"U{n}")
    time.sleep(3.1)
    replica.say("U5")
    summarised(client, 3)
    assert (client.context()["summary"]["text"], len(provider.summary_requests)) == ("S1", 1)

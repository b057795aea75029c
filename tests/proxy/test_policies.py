"""What each policy gives the model."""

import json
import os
import time
from itertools import pairwise

import openai
import pytest
from starlette.responses import JSONResponse

from middleware.messages.tokens import count
from middleware.turn import pipeline
from tests.harness import eventually
from tests.provider import Fail, Slow, assistant, brief, calls, check_prompt, result, system, user

SUMMARY = {"policy": "summary", "turns": 4, "summarizer": "summarizer"}


def filler(n, words=40):
    return f"U{n} " + "word " * words


def size(messages):
    return sum(count(message["content"] or "") for message in messages)


def summarised(client, turn):
    return eventually(lambda: (client.context()["summary"] or {}).get("through_turn", 0) >= turn)


def test_none_sends_and_stores_nothing(serve, provider):
    client = serve({"policy": "none"})
    client.say("U1")
    client.say("U2")
    assert (brief(provider.prompt), client.stored(), client.headers["x-memory-policy"]) == (
        ["U2"],
        [],
        "none",
    )


def test_window_is_whole_turns(serve, provider):
    client = serve(
        {"policy": "window", "turns": 1}, routes={"wide": {"memory": {"policy": "window", "turns": 50}}}
    )
    client.say("U1")
    provider.script.append(calls("c1"))
    client.say("U2")
    client.say(result("c1"))
    assert brief(provider.prompt) == ["U1", "A1", "U2", "call:c1", "result:c1"]
    client.say("U3")
    assert brief(provider.prompt) == ["U2", "call:c1", "result:c1", "A3", "U3"]
    client.say("U4", model="wide")
    assert client.headers["x-memory-turns"] == "3"


def test_the_budget_holds_and_the_prefix_mostly_does(serve, provider):
    client = serve({"policy": "token_budget", "max_tokens": 2000})
    for n in range(150):
        client.say(filler(n))
        assert size(provider.prompt[:-1]) <= int(client.headers["x-memory-tokens"]) <= 2000
    assert int(client.headers["x-memory-tokens"]) > 1300
    prompts = [json.dumps(request["messages"]) for request in provider.requests[50:]]
    shared = sum(len(os.path.commonprefix(pair)) for pair in pairwise(prompts))  # noqa: RUF071
    assert shared / sum(map(len, prompts[1:])) > 0.85


def test_the_newest_turn_is_shortened_results_first(serve, provider):
    client = serve({"policy": "token_budget", "max_tokens": 200})
    provider.script.append(calls("c1"))
    client.say("U1")
    client.say(result("c1", "row " * 5000))
    assert len(provider.prompt[-1]["content"]) == 20_000
    client.say(filler(2, 5000))
    assert brief(provider.prompt)[:4] == ["U1", "call:c1", "result:c1", "A2"]
    assert size(provider.prompt[:-1]) <= 200
    client.say("U3")
    assert provider.prompt[0]["content"].startswith("U2 word")
    assert size(provider.prompt[:-1]) <= 200


def test_media_is_estimated_and_arguments_and_reasoning_are_counted(client, provider):
    def tokens(id, message, reply):
        provider.script.append(reply)
        client.say(message, id=id)
        client.say("next", id=id)
        return int(client.headers["x-memory-tokens"])

    image = [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 75_000}}]
    assert 500 < tokens("image", user(image), "A") < 2000
    assert tokens("arguments", "U", calls("c1", arguments=json.dumps({"a": "word " * 4000}))) > 4000
    assert tokens("reasoning", "U", assistant("A", reasoning_content="word " * 3000)) > 3000
    assert tokens("one character", "a" * 1_000_000, "A") <= 8000


def test_a_tool_loop_keeps_its_prefix_while_a_summary_lands(serve, provider):
    client = serve(SUMMARY)
    for n in range(1, 5):
        client.say(f"U{n}")
    provider.script.append(calls("c1"))
    client.say("U5")
    before = provider.prompt
    summarised(client, 3)
    client.say(result("c1"))
    assert provider.prompt[: len(before)] == before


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
    assert provider.summary_requests[0]["max_completion_tokens"] == 77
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


def test_history_shrinks_to_the_context_window(serve, provider):
    client = serve(route={"context_window": 1000})
    for n in range(30):
        client.say(filler(n), max_tokens=200)
        assert size(provider.prompt) + 200 <= 1000
    assert len(provider.prompt) > 10


def test_a_window_that_just_fits_is_not_cut(serve, provider):
    client = serve({"policy": "window", "turns": 14}, route={"context_window": 1000})
    for n in range(40):
        client.say(filler(n))
        assert client.headers["x-memory-turns"] == str(min(n, 14))


def test_old_results_give_way_in_a_long_agent_loop(serve, provider):
    client = serve(route={"context_window": 4000})
    client.say("U0")
    provider.respond = lambda body: calls(
        f"c{len(provider.requests)}", thinking_blocks=[{"type": "thinking", "signature": "s"}]
    )
    client.say("U1")
    moves = 0
    for n in range(2, 42):
        before = provider.prompt
        client.say(result(f"c{n}", filler(n, 150)))
        check_prompt(provider.prompt)
        assert size(provider.prompt) <= 4000
        if provider.prompt[: len(before)] != before:
            moves += 1
            assert "thinking_blocks" not in json.dumps(provider.prompt)
        else:
            assert "thinking_blocks" in provider.prompt[-2]
    assert 0 < moves < 12
    assert brief(provider.prompt)[:3] == ["U0", "A1", "U1"]
    assert "removed" in provider.prompt[4]["content"]
    assert provider.prompt[-1]["content"] == filler(41, 150)
    assert client.messages()[4]["content"] == filler(2, 150)


TOO_LONG = [
    "This model's maximum context length is 128000 tokens. However, your messages resulted in 130000 tokens.",
    "prompt is too long: 210000 tokens > 200000 maximum",
    "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576).",
    "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it",
]


@pytest.mark.parametrize("message", TOO_LONG)
def test_too_long_is_retried_once_with_less(client, provider, message):
    for n in range(6):
        client.say(f"U{n}")
    provider.script.append(Fail(400, message))
    client.say("U6", stream=True)
    assert 3 <= len(provider.prompt) < len(provider.requests[-2]["messages"])
    assert client.headers["x-memory-turns"] == str(len(provider.prompt) // 2)
    provider.script.extend([Fail(400, message)] * 2)
    with pytest.raises(openai.BadRequestError):
        client.say("U7")
    assert (len(provider.requests), len(client.stored())) == (10, 14)


def test_an_unstated_window_is_learned(client, provider):
    refusal = Fail(400, "Too much.", code="context_length_exceeded")
    provider.respond = lambda body: refusal if size(body["messages"]) > 3000 else "A"
    for n in range(25):
        client.say(filler(n, 400))
    assert len(provider.requests) == 26


def test_a_late_system_message_counts_against_the_window(serve, provider):
    client = serve(route={"context_window": 1000})
    for n in range(20):
        client.say(filler(n))
    client.say("U", system(filler(0, 500)))
    assert size(provider.prompt) <= 1000


def test_a_stated_window_is_remembered(client, provider):
    provider.respond = lambda body: (
        Fail(400, "maximum context length is 500 tokens") if size(body["messages"]) > 500 else "A"
    )
    for n in range(30):
        client.say(filler(n))
    assert len(provider.requests) == 31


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

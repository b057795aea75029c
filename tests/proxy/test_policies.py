"""What each policy gives the model."""

import json
import os
from itertools import pairwise

import openai
import pytest

from middleware.messages.tokens import count
from tests.harness import eventually
from tests.provider import Fail, assistant, brief, calls, check_prompt, result, system, user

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

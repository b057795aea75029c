"""Recall, through the server."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from middleware.history import rows
from middleware.support import dumps
from tests.harness import eventually
from tests.provider import Slow, assistant, brief, calls, check_prompt, result, user

MEMORY = {"policy": "window", "turns": 2, "recall": {"max_tokens": 300}}
FACT = "The invoice INV-2041 was paid in Lisbon."


def chatter(count, start=0):
    return [m for n in range(start, start + count) for m in (user(f"topic{n} then"), assistant(f"noted{n}"))]


def load(client, id="c", fact=FACT):
    client.say(*chatter(10), user(fact), assistant("Good."), *chatter(40, 10), "fine", id=id)


def test_an_old_turn_is_quoted_after_the_history_with_its_date(serve, provider):
    client = serve(MEMORY)
    load(client)
    client.say("Where was INV-2041 paid?")
    *history, quoted, _, question = provider.prompt
    check_prompt(provider.prompt)
    assert brief(history) == ["topic49 then", "noted49", "fine", "A1"]
    assert (quoted["role"], question["content"]) == ("user", "Where was INV-2041 paid?")
    assert FACT in quoted["content"]
    assert time.strftime("%Y-%m-%d", time.gmtime(client.messages()[0]["created_at"])) in quoted["content"]
    recalled = client.context(q="Where was INV-2041 paid?")["recalled"]
    assert 11 in recalled
    assert client.headers["x-memory-recalled"] == str(len(recalled))
    assert sum(FACT in (message["content"] or "") for message in client.messages()) == 1


def test_nothing_is_added_when_nothing_bears_on_the_question(serve, provider):
    client = serve(MEMORY)
    load(client)
    client.say("Do penguins migrate?")
    assert (len(provider.prompt), client.headers["x-memory-recalled"]) == (5, "0")


@pytest.mark.parametrize(
    "policy", [{"policy": "token_budget", "max_tokens": 60}, {"policy": "summary", "turns": 2}]
)
def test_other_policies_and_the_responses_api(serve, provider, policy):
    client = serve(
        policy | {"recall": {"max_tokens": 300}} | ({"summarizer": "summarizer"} if "turns" in policy else {})
    )
    load(client)
    client.respond("Who paid in Lisbon?")
    assert FACT in provider.prompt[-3]["content"]


def test_replicas_agree_through_a_tool_loop_and_see_each_others_writes(serve, provider):
    one, two = serve(MEMORY), serve(MEMORY)
    load(one)
    provider.script.append(calls("c1"))
    one.say("Where was the invoice paid?")
    before = provider.prompt
    two.say(result("c1", "topic30"))
    assert provider.prompt[: len(before)] == before
    two.say("The spare key is under the geranium.")
    for _ in range(3):
        two.say("fine")
    one.say("geranium?")
    assert "spare key" in provider.prompt[-3]["content"]


def test_what_the_client_has_redacted_is_not_recalled(serve, provider):
    client = serve(MEMORY)
    load(client)
    resent = *chatter(10), user("[redacted]"), assistant("Good."), *chatter(40, 10), "fine", assistant("A1")
    client.say(*resent, "Where was the invoice paid? Redacted?")
    assert "Lisbon" not in str(provider.prompt)


def test_a_rewind_while_a_tool_loop_starts_voids_what_it_recalled(serve, provider):
    client = serve(MEMORY)
    load(client)
    provider.script.append(Slow(0.4, calls("c1")))
    with ThreadPoolExecutor() as pool:
        pool.submit(client.say, "Where was the invoice paid?")
        eventually(lambda: len(provider.requests) == 2)
        client.http.post("/v1/conversations/c/rewind", json={"turns": 99})
    client.say(result("c1"))
    assert brief(provider.prompt) == ["Where was the invoice paid?", "call:c1", "result:c1"]


def test_superseded_deleted_and_foreign_turns_are_not_recalled(serve, provider):
    one, two = serve(MEMORY), serve(MEMORY)

    def recalls(id):
        one.say("Lisbon?", id=id, headers={"X-Conversation-Mode": "read-only"})
        return FACT in str(provider.prompt)

    for id in "rewound", "deleted":
        load(one, id)
        assert recalls(id)
    two.http.post("/v1/conversations/rewound/rewind", json={"turns": 42})
    two.sdk.conversations.delete("deleted")
    for id in "rewound", "deleted", "other":
        two.say(*chatter(60, 100), "fine", id=id)
        assert not recalls(id)


def test_a_follow_up_is_given_what_its_question_was(serve, provider):
    client = serve(MEMORY)
    load(client)
    client.say("Where was the invoice paid?")
    client.say("And when was that?")
    assert FACT in provider.prompt[-3]["content"]
    assert FACT in client.context(q="Why?")["recalled_text"]
    client.say("Thanks!")
    assert client.headers["x-memory-recalled"] == "0"


@pytest.mark.parametrize("padding", ["", " Nothing else happened on that day." * 200])
def test_a_tool_loop_that_stored_only_turn_numbers_goes_on(serve, provider, monkeypatch, padding):
    """As stored format 1 has it."""
    client = serve(MEMORY)
    load(client, fact=FACT + padding)
    provider.script.append(calls("c1"))
    with monkeypatch.context() as patch:
        patch.setattr(rows, "dumps", lambda record: dumps(as_format_1(record)))
        client.say("Where was the invoice paid?")
    other = serve(MEMORY)
    other.say(result("c1"))
    quoted = provider.prompt[4]["content"]
    assert FACT in quoted
    assert quoted.endswith("assistant: Good.\n</excerpts>")
    assert len(quoted) < 1500
    assert other.headers["x-memory-recalled"] == "1"


def as_format_1(record):
    return replace(record, pin=record.pin and replace(record.pin, recalled=[11], quotes=[]))

"""How a summary grows by notes on new turns, and is shortened once it is too long."""

import json

import pytest

from middleware.messages.tokens import count, count_message
from tests.harness import eventually
from tests.provider import Fail, assistant
from tests.proxy.test_policies import filler, summarised
from tests.proxy.test_summary_calls import MEMORY, failure_of, fold, limit_of, material, summary_of


def lines(word, number):
    """About eight tokens each."""
    return "\n".join(f"- The {word} number {n} holds." for n in range(number))


OLD, NEW, SHORTER = lines("old", 35), lines("new", 35), lines("merged", 20)
SHORT_REFUSAL = "I'm sorry, but I can't help with that."
LONG_REFUSAL = (
    "I'm sorry, but I can't help with condensing this conversation, as it touches on private matters.\n\n"
    "If you or someone you know is struggling, please reach out to a professional or a local helpline.\n\n"
    "Is there anything else that I can help you with today?"
)


@pytest.fixture
def folded(provider):
    """Folds more turns in, with these answers from the summariser, and returns the summary."""
    turns = 0

    def folded(client, *answers):
        nonlocal turns
        provider.summary_script.extend(answers)
        fold(client, "U", assistant("A"))
        turns += 3
        summarised(client, turns - 1)
        assert not provider.summary_script
        return summary_of(client)["text"]

    return folded


def test_notes_are_added_to_a_summary_that_the_model_does_not_see(serve, provider, folded):
    client = serve(MEMORY)
    folded(client, "- Rent is 900.")
    assert folded(client, "- Rent is 950.") == "- Rent is 900.\n- Rent is 950."
    assert ["Rent" in str(request) for request in provider.summary_requests] == [False, False]
    client.say("more")
    assert "Later lines correct earlier ones" in provider.prompt[0]["content"]


def test_a_policys_own_prompt_has_the_whole_summary_rewritten(serve, provider, folded):
    client = serve(MEMORY | {"prompt": "Keep the state as JSON."})
    folded(client, '{"rent": 900}')
    assert folded(client, '{"rent": 950}') == '{"rent": 950}'
    assert '{"rent": 900}' in material(provider.summary_requests[1])


def test_a_summary_is_shortened_once_it_is_too_long_and_then_grows_again(serve, provider, folded):
    client = serve(MEMORY)
    folded(client, OLD)
    assert folded(client, NEW, SHORTER) == SHORTER
    assert f"{OLD}\n{NEW}" in material(provider.summary_requests[2])
    assert folded(client, "- More.") == f"{SHORTER}\n- More."


@pytest.mark.parametrize(
    "answer", [SHORT_REFUSAL, LONG_REFUSAL, lines("longer", 90)], ids=["refusal", "long refusal", "longer"]
)
def test_a_useless_shortening_does_not_replace_the_summary(serve, folded, answer):
    client = serve(MEMORY)
    folded(client, OLD)
    text = folded(client, NEW, answer)
    assert text.startswith(OLD[:500])
    assert text.endswith(NEW[-300:])
    assert count(text) < 500


def test_a_failure_to_shorten_loses_no_fact_and_keeps_the_prompt_to_size(serve, provider, folded, later):
    client = serve(MEMORY)
    folded(client, OLD)
    assert folded(client, NEW, Fail(429)) == f"{OLD}\n{NEW}"
    assert 400 < sum(map(count_message, client.context()["messages"][:2])) <= 500
    assert failure_of(client)["status"] == 429
    later()
    assert folded(client, "- More.", SHORTER) == SHORTER
    assert f"{OLD}\n{NEW}\n- More." in material(provider.summary_requests[-1])
    assert client.context()["summary_status"]["state"] == "current"


@pytest.mark.parametrize("failure", [Fail(500), " "], ids=["error", "empty"])
def test_a_shortening_that_keeps_failing_is_shown_and_backs_off(serve, provider, folded, later, failure):
    client = serve(MEMORY)
    folded(client, OLD)
    for attempts in 1, 2, 3:
        later()
        assert folded(client, lines(f"new{attempts}", 35), failure).startswith(OLD)
        assert failure_of(client)["attempts"] == attempts
    fold(client, "U", assistant("A"))
    assert failure_of(client)["attempts"] == 3
    assert len(provider.summary_requests) == 7


def test_a_backlog_makes_one_failed_call_to_shorten(serve, provider):
    client = serve(MEMORY, routes={"summarizer": {"context_window": 4000}})
    provider.summarize = lambda request: (
        lines(len(provider.summary_requests), 35) if "<new_turns>" in material(request) else Fail(500)
    )
    fold(client, filler(1, 12_000), assistant("A"))
    assert failure_of(client)["status"] == 500
    takes_notes = ["<new_turns>" in material(request) for request in provider.summary_requests]
    assert takes_notes.count(False) == 1
    assert takes_notes.count(True) > 4
    assert count(summary_of(client)["text"]) <= 1000


def test_a_refusal_to_shorten_teaches_the_window(serve, provider, folded):
    client = serve(MEMORY)
    folded(client, OLD)
    too_long = Fail(400, "The maximum context length is 1300 tokens.")
    assert folded(client, NEW, too_long, lines("merged", 10)) == lines("merged", 10)
    request = provider.summary_requests[-1]
    assert sum(map(count_message, request["messages"])) + limit_of(request) < 1300


def test_a_refusal_to_shorten_that_states_no_window_is_sent_less(serve, provider, folded):
    client = serve(MEMORY)
    folded(client, OLD)
    too_long = Fail(400, "The prompt exceeds the maximum context length.")
    assert folded(client, lines("new", 120), too_long, SHORTER) == SHORTER
    refused, accepted = (count(material(request)) for request in provider.summary_requests[-2:])
    assert accepted < refused * 0.6


def test_a_concise_list_replaces_a_long_summary(serve, folded):
    client = serve(MEMORY)
    folded(client, OLD)
    assert folded(client, NEW, lines("merged", 4)) == lines("merged", 4)


def test_a_summary_that_we_cut_has_whole_lines_and_room_for_more(serve, folded):
    client = serve(MEMORY)
    folded(client, OLD)
    text = folded(client, NEW, f"{OLD}\n{NEW}")
    assert set(text.splitlines()) - set(f"{OLD}\n{NEW}".splitlines()) == {"[…]"}
    assert folded(client, "- More.") == f"{text}\n- More."


@pytest.mark.parametrize("refusal", [SHORT_REFUSAL, LONG_REFUSAL], ids=["short", "long"])
def test_a_refusal_does_not_replace_a_summary_under_a_policys_own_prompt(serve, folded, refusal):
    client = serve(MEMORY | {"prompt": "Keep every number."})
    folded(client, OLD)
    once = folded(client, refusal)
    assert once.startswith(OLD)
    assert folded(client, refusal) == once
    assert folded(client, SHORTER) == SHORTER


def test_a_refusal_that_came_first_does_not_displace_later_facts(serve, folded):
    client = serve(MEMORY | {"prompt": "Keep every number."})
    folded(client, LONG_REFUSAL)
    folded(client, SHORTER)
    assert folded(client, LONG_REFUSAL).startswith(SHORTER)


def test_a_short_state_replaces_a_long_one(serve, folded):
    client = serve(MEMORY | {"prompt": "Keep the open orders as JSON."})
    folded(client, json.dumps({"orders": [f"order {n}" for n in range(60)]}))
    assert folded(client, '{"orders": []}') == '{"orders": []}'


def test_turns_with_nothing_to_note_do_not_block_later_ones(serve, provider, later):
    client = serve(MEMORY, routes={"summarizer": {"context_window": 1024}})
    notes = {"My rent": "- Rent is 900.", "My cat": "- The cat is 3."}  # The cat shows that the model works.
    provider.summarize = lambda request: "".join(notes[fact] for fact in notes if fact in material(request))
    fold(client, filler(1, 500), assistant("A"), "My rent is 900.", assistant("A"))
    assert (failure_of(client)["code"], client.context()["summary"]) == ("empty", None)

    def summary_after_another_turn():
        later()
        client.say("more")
        return (client.context()["summary"] or {}).get("text")

    assert eventually(summary_after_another_turn) == "- Rent is 900."


def test_a_model_whose_every_answer_is_empty_covers_no_turn(serve, provider, later):
    client = serve(MEMORY)
    provider.summarize = lambda _: ""
    fold(client, "My rent is 900.", assistant("A"))
    for attempts in 1, 2, 3:
        eventually(lambda attempts=attempts: failure_of(client)["attempts"] == attempts)
        assert client.context()["summary"] is None
        if attempts == 3:
            provider.summarize = material
        later()
        client.say("more")
    assert "My rent is 900." in summary_of(client)["text"]


def test_a_fact_that_changes_back_is_the_last_word_when_repeats_go(serve, folded):
    client = serve(MEMORY)
    folded(client, f"{OLD}\n- Rent is 900.\n- Rent is 950.")
    assert folded(client, f"{OLD}\n- Rent is 900.") == f"- Rent is 950.\n{OLD}\n- Rent is 900."


def test_notes_may_be_longer_for_more_turns(serve, provider):
    client = serve(MEMORY)
    for words in 10, 1200, 5000:
        fold(client, filler(1, words), assistant("A"), id=f"c{words}")
        summary_of(client, f"c{words}")
    least, between, most = map(limit_of, provider.summary_requests)
    assert 300 < least < between < most <= 1000

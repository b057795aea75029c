"""How a summary grows by notes on new turns, and is shortened once it is too long."""

import pytest

from middleware.messages.tokens import count, count_message
from tests.provider import Fail, assistant
from tests.proxy.test_policies import filler, summarised
from tests.proxy.test_summary_calls import MEMORY, fold, limit_of, material, summary_of


def lines(word, number):
    """About eight tokens each."""
    return "\n".join(f"- The {word} number {n} holds." for n in range(number))


OLD, NEW, SHORTER = lines("old", 35), lines("new", 35), lines("merged", 20)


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
    "answer", ["I cannot help with that.", lines("longer", 90)], ids=["refusal", "longer"]
)
def test_a_useless_shortening_does_not_replace_the_summary(serve, folded, answer):
    client = serve(MEMORY)
    folded(client, OLD)
    text = folded(client, NEW, answer)
    assert text.startswith(OLD[:500])
    assert text.endswith(NEW[-300:])
    assert count(text) < 500


def test_a_failure_to_shorten_loses_no_fact_and_keeps_the_prompt_to_size(serve, provider, folded):
    client = serve(MEMORY)
    folded(client, OLD)
    assert folded(client, NEW, Fail(429)) == f"{OLD}\n{NEW}"
    assert 400 < sum(map(count_message, client.context()["messages"][:2])) <= 500
    assert folded(client, "- More.", SHORTER) == SHORTER
    assert f"{OLD}\n{NEW}\n- More." in material(provider.summary_requests[-1])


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

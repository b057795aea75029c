"""What Backscroll does to a history must leave it one that Anthropic accepts."""

import anthropic
import pytest

from tests.claude import failure, gist, message_of, outcome, text, thought, unmarked, use
from tests.provider import assistant, calls, system, user
from tests.proxy.test_messages import MARK, SEARCH

FOUND = {"type": "search_result", "source": "s", "title": "t"}


@pytest.mark.parametrize(
    "memory",
    [
        {"policy": "window", "turns": 1},
        {"policy": "token_budget", "max_tokens": 100},
        {"policy": "token_budget", "max_tokens": 100, "recall": {"max_tokens": 200}},
    ],
)
def test_the_system_messages_of_cut_turns_follow_a_question(serve, claude, memory):
    client, said = serve(memory, claude.route), []
    for number in range(1, 7):
        passing = {"clear_at": "next_user_message"} if number == 2 else {}
        said += [user(f"U{number} " + f"word{number % 3} " * 20), system(f"N{number}") | passing]
        said.append(client.ask(*said))
    assert claude.refusals == []
    assert [words for words in gist(claude.prompt) if words[1:].isdigit() and words[0] == "N"] == [
        "N1",
        "N3",
        "N4",
        "N5",
        "N6",
    ]


def test_a_system_message_stays_where_the_client_put_it_unless_that_is_refused(serve, claude):
    client = serve(None, claude.route)
    client.ask("U1", client.ask("U1"), system("N"), "U2")
    assert (gist(claude.prompt), len(claude.refusals)) == (["U1", "A1", "U2", "N"], 1)


@pytest.mark.parametrize("content", [[], [text("N")]])
def test_a_system_message_keeps_its_settings_through_a_tool_loop(serve, claude, content):
    client = serve(None, claude.route)
    claude.script.append([thought("hm"), use("t1")])
    setting = system(content) | {"output_config": {"effort": "low"}}
    client.ask("U1", setting)
    client.ask([outcome("t1")])
    assert (claude.prompt[1], claude.refusals) == (setting, [])


def test_cache_marks_inside_blocks_do_not_pile_up(serve, claude):
    client = serve(None, claude.route)
    found = FOUND | {"content": [text("found", **MARK)]}
    paper = {"type": "document", "source": {"type": "content", "content": [text("page", **MARK)]}}
    for number in range(3):
        claude.script += [[use(f"t{number}")], "A"]
        client.ask([found, paper, text("U")])
        client.ask([outcome(f"t{number}", [found])])
    assert claude.refusals == []
    assert claude.prompt[0]["content"] == unmarked([found, paper, text("U")])


@pytest.mark.parametrize("ending", [text("Found."), use("t1")])
def test_a_paused_reply_that_the_client_joins_to_its_end_is_not_doubled(serve, claude, ending):
    client = serve(None, claude.route)
    claude.script += [
        message_of([text("Looking."), SEARCH[0]], stop_reason="pause_turn"),
        [SEARCH[1], ending],
    ]
    paused = client.ask("U1")
    joined = assistant(paused["content"] + client.ask("U1", paused)["content"])
    following = user([outcome("t1")] if "id" in ending else "U2")
    client.ask("U1", joined, following)
    assert gist(claude.prompt) == gist([user("U1"), joined, following])
    client.ask("U3")
    assert gist(claude.prompt) == [*gist([user("U1"), joined, following]), "A3", "U3"]
    assert claude.refusals == []


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        (message_of([SEARCH[0]], stop_reason="pause_turn"), ["[Empty]"]),
        (message_of([text("Looking."), SEARCH[0]], stop_reason="max_tokens"), ["Looking."]),
        ([SEARCH[0], use("t1")], ["tool_use:t1", "tool_result:t1"]),
    ],
)
def test_a_server_tool_that_never_ran_is_left_out_of_later_turns(serve, claude, reply, kept):
    client = serve(None, claude.route)
    claude.script.append(reply)
    client.ask("U1")
    client.ask("U2")
    assert (gist(claude.prompt), claude.refusals) == (["U1", *kept, "U2"], [])


def test_a_fallbacks_call_id_does_not_keep_a_conversation_from_claude(serve, claude, provider):
    client = serve(None, claude.route | {"fallbacks": ["gpt"]}, {"gpt": {}})
    claude.script += [failure(529, "overloaded_error", "Overloaded", {"retry-after": "0"}), "From Claude"]
    provider.script.append(calls("functions.weather:0"))
    reply = client.ask("U1", client.ask("U1"), [outcome("functions.weather:0")])
    assert (gist([reply]), claude.refusals) == (["From Claude"], [])


@pytest.mark.parametrize(
    "block",
    [
        outcome("t1", [text(5)]),
        outcome("t1", 5),
        outcome("t1", [5]),
        outcome("t1", [FOUND | {"content": [text(["x"])]}]),
        {"type": "document", "source": {"type": "content", "content": [text(True)]}},
        {"type": "document", "source": {"type": "text", "data": [text(5)]}},
    ],
)
def test_a_malformed_block_inside_another_is_refused(client, block):
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[0\]"):
        client.ask([block])


@pytest.mark.parametrize("id", ["c", None])
def test_a_provider_of_chat_is_told_that_a_tool_failed(client, provider, id):
    client.ask("U1", assistant([use("t1")]), [outcome("t1", "0 rows", is_error=True)], id=id)
    assert provider.prompt[-1]["content"] == "[Error]\n0 rows"

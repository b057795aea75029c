"""Clients that send again what is already stored."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.harness import eventually
from tests.provider import HANG, Raw, Slow, assistant, brief, calls, check_prompt, chunk, result, user


def parse(text):
    """`c1` is a call and `t1` its result; a word that starts with A or ends with A is a reply."""
    kinds = {"c": lambda word: calls(word), "t": lambda word: result("c" + word[1:])}
    return [
        kinds[word[0]](word) if word[0] in kinds and word[1:].isdigit()
        else assistant(word) if "A" in (word[0], word[-1]) or word == "OK"
        else user(word)
        for word in text.split()
    ]  # fmt: skip


def words(messages):
    return " ".join(brief(messages)).replace("call:", "").replace("result:c", "t")


def play(client, provider, exchanges):
    """Each exchange is its request and then the reply, and `|` separates exchanges."""
    for exchange in filter(str.strip, exchanges.split("|")):
        *sent, reply = parse(exchange)
        provider.script.append(reply)
        client.say(*sent)


TWO = "U1 A1 | U2 A2"
LOOP = "U1 A1 | U2 c1"

# What happened before, the request, what the provider sees, and what is superseded.
CASES = [
    ("U1 A1", "U2", "U1 A1 U2", ""),
    ("yes A1", "yes", "yes A1 yes", ""),
    ("U1 A1", "U1 A1 U2", "U1 A1 U2", ""),
    (TWO, "U2 A2 U3", "U1 A1 U2 A2 U3", ""),
    (TWO, "A2 U3", "U1 A1 U2 A2 U3", ""),
    (LOOP, "t1", "U1 A1 U2 c1 t1", ""),
    (LOOP, "c1 t1", "U1 A1 U2 c1 t1", ""),
    (LOOP, "U2 c1 t1", "U1 A1 U2 c1 t1", ""),
    (LOOP, "U1 A1 U2 c1 t1", "U1 A1 U2 c1 t1", ""),
    ("U1 c1 | t1 A1", "U1 A1 U2", "U1 c1 t1 A1 U2", ""),
    ("U1 c1 | t1 A1", "A1 U2", "U1 c1 t1 A1 U2", ""),
    ("U1 c1 | t1 A1", "t1 A1 U2", "U1 c1 t1 A1 U2", ""),
    ("", "U1 A1 U2", "U1 A1 U2", ""),
    (TWO, "U1 A1 U2", "U1 A1 U2", "U2 A2"),
    (TWO, "U1 A1 U2'", "U1 A1 U2'", "U2 A2"),
    (TWO + " | U3 A3", "U1 A1 U2'", "U1 A1 U2'", "U2 A2 U3 A3"),
    ("U1+context A1", "U1 A1 U2", "U1 A1 U2", "U1+context A1"),
    ("exU exA U1 A1", "exU exA U2", "exU exA U1 A1 U2", ""),
    ("exU exA U1 A1 | exU exA U2 A2", "exU exA U2 A2 U3", "exU exA U1 A1 U2 A2 U3", ""),
    ("U1 A1", "U1 A1' U2", "U1 A1' U2", "U1 A1"),
    (TWO + " | U3 A3", "U1 A1 U3 A3 U4", "U1 A1 U2 A2 U3 A3 U4", ""),
    ("U1 A1", "U1", "U1 A1 U1", ""),
    # A retry whose first answer was lost on the way.
    ("U1 c1 | t1 A1", "t1", "U1 c1 t1", "t1 A1"),
    ("U1 c1 | t1 A1", "U1 c1 t1", "U1 c1 t1", "t1 A1"),
    # One call id in every round.
    ("U1 c0 | t0 c0", "t0", "U1 c0 t0 c0 t0", ""),
    ("U1 c0 | t0 c0", "c0 t0", "U1 c0 t0 c0 t0", ""),
    ("U1 c0 | t0 c0", "U1 c0 t0 c0 t0", "U1 c0 t0 c0 t0", ""),
    ("U1 c0 | t0 A1 | U2 c0", "U1 c0 t0 A1 U2 c0 t0", "U1 c0 t0 A1 U2 c0 t0", ""),
    # The client gave the calls ids of its own, or had turns elsewhere.
    ("U1 c1", "U1 c9 t9", "U1 c9 t9", "U1 c1"),
    ("U1 A1", "U1 A1 U2 A2 U3", "U1 A1 U2 A2 U3", ""),
    ("Ua Ub A1", "Ua Ub A1 U2", "Ua Ub A1 U2", ""),
    ("U1 A1 | Ua Ub A2", "U1 A1 Ua Ub", "U1 A1 Ua Ub", "Ua Ub A2"),
    # A window that counts messages cuts anywhere.
    ("Ua Ub A1 | U2 A2", "Ub A1 U2", "Ua Ub A1 U2", "U2 A2"),
    ("U1 OK | U2 A2", "OK U2", "U1 OK U2", "U2 A2"),
    # The same short exchange, again and again.
    ("U1 A1 | yes OK | yes OK", "U1 A1 yes OK yes OK yes", "U1 A1 yes OK yes OK yes", ""),
    ("U1 A1 | yes OK | yes OK", "U1 A1 yes OK yes", "U1 A1 yes OK yes", "yes OK"),
    ("U1 A1 | yes OK | U3 A3 | yes OK", "U1 A1 yes OK U5", "U1 A1 yes OK U3 A3 yes OK U5", ""),
]


@pytest.mark.parametrize(
    ("before", "sent", "seen", "superseded"), CASES, ids=[f"{c[0]} -> {c[1]}" for c in CASES]
)
def test_reconciling(client, provider, before, sent, seen, superseded):
    play(client, provider, f"{before} | {sent} A9")
    assert words(provider.prompt) == seen
    assert words(client.messages()) == f"{seen} A9"
    assert words(m for m in client.messages(all="true") if m["status"] == "superseded") == superseded


def test_fixed_examples_are_never_evicted(serve, provider):
    client = serve({"policy": "window", "turns": 2})
    for n in range(1, 101):
        client.say(*parse(f"exU exA U{n}"))
    assert words(provider.prompt) == "exU exA U98 A98 U99 A99 U100"
    provider.script.append(calls("c1"))
    client.say(*parse("exU exA U101"))
    client.say(result("c1"))
    assert words(provider.prompt) == "exU exA U99 A99 U100 A100 U101 c1 t1"
    assert (len(client.stored()), client.superseded()) == (206, [])


def test_an_edit_far_back_is_found(serve, provider):
    client = serve({"policy": "window", "turns": 2})
    for n in range(1, 151):
        client.say(f"U{n}")
    client.say(*parse("U1 A1 U2 A2 U3'"))
    assert words(client.messages()) == "U1 A1 U2 A2 U3' A151"


def test_a_reworded_old_message_wins_and_later_turns_stay(client, provider):
    play(client, provider, "U1 A1 | U2 c1 | t1 A2 | U3 A3")
    client.say(*parse("U1 A1 U2 c1"), result("c1", "[cleared]"), *parse("A2 U3 A3 U4"))
    assert (words(provider.prompt), provider.prompt[4]["content"]) == (
        "U1 A1 U2 c1 t1 A2 U3 A3 U4",
        "[cleared]",
    )
    assert words(client.messages()) == "U1 A1 U2 c1 t1 A2 U3 A3 U4 A5"


RESHAPED = {
    "nulls and extras": (
        assistant("Hi"),
        assistant("Hi", refusal=None, annotations=[], tool_calls=None, audio=None),
    ),
    "trimmed": (assistant("\n Hi. \n"), assistant("Hi.")),
    "parts": (assistant("Hi"), assistant([{"type": "text", "text": "Hi"}])),
    "think spacing": (assistant("<think>hm</think>\n\nHi"), assistant("<think>\nhm\n</think>\n\n\n\nHi")),
    "think removed": (assistant("<think>hm</think>Hi"), assistant("Hi")),
    "reasoning as think": (assistant("Hi", reasoning_content="hm"), assistant("<think>hm</think>Hi")),
    "refusal as text": (assistant(None, refusal="No."), assistant("No.")),
    "refusal as empty": (assistant(None, refusal="No."), assistant("")),
    "empty dropped": (assistant(""), None),
}


@pytest.mark.parametrize(("reply", "resent"), RESHAPED.values(), ids=RESHAPED)
@pytest.mark.parametrize("earlier", ["", "U0 A0"])
def test_a_reshaped_reply_is_the_same_reply(client, provider, reply, resent, earlier):
    play(client, provider, earlier)
    provider.script.append(reply)
    client.say(*parse(earlier), "U1")
    client.say(*parse(earlier), "U1", *filter(None, [resent]), "U2")
    client.say(
        *parse(earlier), "U1", *filter(None, [resent]), "U2", assistant(f"A{len(provider.requests)}"), "U3"
    )
    assert (len(client.stored()), client.superseded()) == (len(parse(earlier)) + 6, [])
    resent_turn = brief(filter(None, [user("U1"), resent]))
    assert brief(provider.prompt)[len(parse(earlier)) : -3] == resent_turn


def test_a_matched_reply_gets_back_its_reasoning(client, provider):
    provider.script.append(calls("c1__thought__SIG", arguments='{ "city" : "Oslo" }', reasoning_content="hm"))
    client.say("U1")
    client.say("U1", calls("c1"), result("c1"))
    assert provider.prompt[1:] == [
        calls("c1__thought__SIG", reasoning_content="hm"),
        result("c1__thought__SIG"),
    ]


def test_an_interrupted_reply_matches_by_prefix(client, provider):
    provider.script.append(Raw([chunk({"content": "Once upon"}), HANG]))
    body = {"model": "main", "messages": [user("U1")], "stream": True}
    with client.http.stream(
        "POST", "/v1/chat/completions", json=body, headers={"X-Conversation-Id": "c"}
    ) as response:
        next(response.iter_bytes())
    client.say("U1", assistant("Once"), "U2")
    assert (client.stored(), client.superseded()) == (["U1", "Once upon", "U2", "A2"], [])


def test_a_prefill_under_each_question_supersedes_nothing(client, provider):
    for question in "U1", "U2":
        client.say(question, assistant("Here is the JSON that you asked for:", prefix=True))
        assert provider.prompt[-1]["prefix"]
    assert (len(client.stored()), client.superseded()) == (4, [])


@pytest.mark.parametrize(
    ("own", "messages_a_turn"),
    [([assistant("{")], 2), ([calls("retrieval"), result("retrieval")], 4)],
    ids=["prefill", "call"],
)
def test_a_repeated_question_with_the_clients_own_reply_is_new(client, own, messages_a_turn):
    for question in "yes", "U2", "yes", "yes":
        client.say(question, *own)
    assert (len(client.stored()), client.superseded()) == (4 * messages_a_turn, [])


def test_a_user_may_really_ask_an_example(client, provider):
    provider.script.extend(["A1", "exA"])
    for question in "U1", "exU", "U3", "U4":
        client.say(*parse(f"exU exA {question}"))
    assert words(client.messages()) == "exU exA U1 A1 exU exA U3 A3 U4 A4"


def test_clearing_old_results_rewrites_nothing(client, provider):
    play(client, provider, "U1 c1 | t1 A1 | U2 A2")
    client.say(*parse("U1 c1"), result("c1", "[cleared]"), *parse("A1 U2 A2 U3"))
    assert (client.superseded(), client.messages()[2]["content"]) == ([], "sunny")


def test_the_same_question_supersedes_an_interrupted_tool_loop(client, provider):
    play(client, provider, "U1 c1")
    provider.script.append(Raw([chunk({"content": "Once"})]))
    with pytest.raises(openai.APIError):
        client.say(result("c1"), stream=True)
    client.say("U1")
    assert client.stored() == ["U1", "A3"]


def test_a_queued_copy_of_a_result_is_still_what_the_model_answers(client, provider):
    play(client, provider, "U1 c1")
    provider.script.append(Slow(0.3))
    with ThreadPoolExecutor() as pool:
        pool.submit(client.say, result("c1"))
        eventually(lambda: len(provider.requests) == 2)
        client.say(result("c1"))
    assert ("sunny" in provider.prompt[-1]["content"], words(client.messages())) == (
        True,
        "U1 c1 t1 A2 t1 A3",
    )


def test_a_late_result_loses_no_turn(client, provider):
    play(client, provider, "U1 c1 | U2 A2 | t1 A3")
    check_prompt(provider.prompt)
    assert "sunny" in provider.prompt[-1]["content"]
    assert words(client.messages()) == "U1 c1 U2 A2 t1 A3"


def test_overlapping_resends_do_not_supersede_each_other(client, provider):
    client.say("U1")
    provider.script.append(Slow(0.3))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(client.say, *parse("U1 A1 U2"))
        eventually(lambda: len(provider.requests) == 2)
        client.say(*parse("U1 A1 U3"))
        first.result()
    assert words(client.messages()) == "U1 A1 U2 A2 U3 A3"


@pytest.mark.parametrize(
    ("mode", "sent", "seen", "stored"),
    [
        ("append", "U1 A1 U2", "U1 A1 U2 A2 U1 A1 U2", "U1 A1 U2 A2 U1 A1 U2 A3"),
        ("replace", "U1'", "U1'", "U1' A3"),
        ("replace", "U2 A2 U3", "U2 A2 U3", "U2 A2 U3 A3"),
        ("Replace", "U1 A1 U2 A2 U3", "U1 A1 U2 A2 U3", "U1 A1 U2 A2 U3 A3"),
        ("read-only", "title?", "U1 A1 U2 A2 title?", "U1 A1 U2 A2"),
        ("read-only", "U1 A1 U2'", "U1 A1 U2'", "U1 A1 U2 A2"),
    ],
)
def test_modes(client, provider, mode, sent, seen, stored):
    play(client, provider, TWO)
    client.say(*parse(sent), headers={"X-Conversation-Mode": mode})
    assert (words(provider.prompt), words(client.messages())) == (seen, stored)
    if mode == "Replace":
        assert client.superseded() == []


@pytest.mark.parametrize("mode", ["auto", "append", "replace"])
def test_a_repeated_key_counts_once_for_a_whole_history(client, mode):
    for _ in range(2):
        client.say(*parse("U1 A1 U2"), headers={"Idempotency-Key": "k", "X-Conversation-Mode": mode})
    assert words(client.messages()) == "U1 A1 U2 A2"


def test_one_key_for_a_whole_tool_loop_is_not_a_retry(client, provider):
    provider.script.append(calls("c1"))
    for message in user("U1"), result("c1"):
        client.say(message, headers={"Idempotency-Key": "k"})
    assert words(client.messages()) == "U1 c1 t1 A2"


def test_rewind(client, provider):
    play(client, provider, "U1 A1 | U2 c1 | t1 A2 | U3 A3")
    assert client.http.post("/v1/conversations/c/rewind", json={"turns": 2}).json()["turns"] == 1
    client.say("U4")
    assert (words(provider.prompt), len(client.superseded())) == ("U1 A1 U4", 6)
    assert client.http.post("/v1/conversations/c/rewind", json={"turns": 99}).json()["turns"] == 0
    client.say("U5")
    assert words(provider.prompt) == "U5"

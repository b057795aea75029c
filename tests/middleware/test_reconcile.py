"""`reconcile/` alone: from stored turns and a request to a plan and an outline.

Q is a question, A an answer of ours, X one that the client supplied, c a call and t its result.
"""

import itertools
import random

import pytest

from middleware.history.draft import Draft
from middleware.history.log import Log
from middleware.history.records import State, group
from middleware.messages import MODEL, SENT
from middleware.messages.likeness import fingerprint, fingerprint_of_start, resembles, same_but_for_digits
from middleware.messages.tokens import count_message
from middleware.prompt import Policy
from middleware.reconcile import Aside, Transcript, outline_for, pair_turns, plan_for, read, read_plain
from middleware.turn import planner
from middleware.wire import RESPONSES_IN
from tests.middleware.direct import Direct
from tests.provider import assistant, calls, result, system, user


def message(word):
    if word[0] == "c":
        return calls(word)
    if word[0] == "t":
        return result("c" + word[1:])
    return assistant(word) if word[0] in "AX" else user(word)


def parse(text):
    return [message(word) for word in text.split()]


def name(message):
    if message.get("tool_calls"):
        return message["tool_calls"][0]["id"]
    return "t" + message["tool_call_id"][1:] if message["role"] == "tool" else message["content"]


def transcript(text, held=0, **state):
    messages = [m | {MODEL: "m"} if name(m)[0] in "Ac" else m for m in parse(text)]
    entries = Draft(Log(None, None)).add(messages).entries
    for entry in entries:
        entry.record.held = held
    return Transcript(group(entries), State(**state))


def reconcile(stored, sent, asides=()):
    reading = read(pair_turns(parse(sent), stored), stored, may_supersede=True)
    return plan_for(reading, stored.turns), outline_for(reading, list(asides), [], count_message, True)


def shown(outline, stored):
    """The whole outline, with what we add in brackets."""
    older = [turn for turn in stored.turns if turn.number < outline.start]
    messages = [message for turn in (*outline.preamble, *older, *outline.turns) for message in turn.messages]
    return " ".join(name(message) if SENT in message else f"[{name(message)}]" for message in messages)


FOUR = "Qa A1 Qb A2 Qc A3 Qd A4"

# What is stored, the request, the outline, the first message superseded, and what is written.
CASES = [
    ("Qa A1", "Qb", "[Qa] [A1] Qb", None, "Qb"),
    ("Qa A1 Qb A2", "A2 Qc", "[Qa] [A1] [Qb] A2 Qc", None, "Qc"),
    ("Qa c1 t1 A1", "Qa A1 Qb", "Qa [c1] [t1] A1 Qb", None, "Qb"),
    ("Qa c1", "t1", "[Qa] [c1] t1", None, "t1"),
    ("Qa c1 t1 A1", "Qa c1 t1", "Qa c1 t1", "t1", "t1"),
    (FOUR, "Qa A1 Qd A4 Qe", "Qa A1 [Qb] [A2] [Qc] [A3] Qd A4 Qe", None, "Qe"),
    (FOUR, "Qa A1 Qz", "Qa A1 Qz", "Qb", "Qz"),
    ("Qa A1 Qb A2", "Qa A1 Note Qb A2 Qc", "Qa A1 Note Qb A2 Qc", None, "Qc"),
    ("Qa A1 Note Qb A2", "Qa A1 Qb A2 Note Qc", "Qa A1 Qb A2 Note Qc", "Note", "Qb A2 Qc"),
    ("Qa A1 Note X Qb A2", "Qa A1 Qb A2 Note X Qc", "Qa A1 Qb A2 Note X Qc", "Note", "Qb A2 Qc"),
    ("Qa A1", "Qa A1 Qb X2 Qc", "Qa A1 Qb X2 Qc", None, "Qb X2 Qc"),
    (FOUR, "Recap Qd A4 Qe", "Recap Qd A4 Qe", None, "Qe"),
    (FOUR, "Qa A1 Recap X Qe", "Qa A1 Recap X Qe", None, "Qe"),
    (FOUR, "Recap Qb A2 Qc A3 Qd A4 Qe", "Recap [Qa] [A1] Qb A2 Qc A3 Qd A4 Qe", None, "Qe"),
    ("Qa c1 t1 c2 t2 c3", "Qa Recap c3 t3", "Qa Recap c3 t3", None, "t3"),
    ("Qa c1 t1 c2 t2 c3", "Qa c3 t3", "Qa [c1] [t1] [c2] [t2] c3 t3", None, "t3"),
]


@pytest.mark.parametrize(
    ("stored", "sent", "seen", "cut", "written"), CASES, ids=[f"{c[0]} -> {c[1]}" for c in CASES]
)
def test_plan_and_outline(stored, sent, seen, cut, written):
    stored = transcript(stored, held=4)
    plan, outline = reconcile(stored, sent)
    assert shown(outline, stored) == seen
    assert (plan.supersede_from and name(plan.supersede_from.record.messages[0])) == cut
    assert " ".join(map(name, plan.messages)) == written


def test_a_recap_is_believed_only_in_place_of_turns_that_the_last_request_held():
    stored = transcript(FOUR, held=2)
    _, outline = reconcile(stored, "Recap Qd A4 Qe")
    assert shown(outline, stored) == "Recap [Qa] [A1] [Qb] [A2] [Qc] [A3] Qd A4 Qe"


def test_an_old_rewording_copies_no_other_turn():
    plan, _ = reconcile(transcript(FOUR), "Qa+more A1 Qb A2 Qc A3 Qd A4 Qe")
    [(entry, messages)] = plan.amendments
    assert (entry.seq, list(map(name, messages)), plan.supersede_from) == (1, ["Qa+more", "A1"], None)


def test_a_reply_to_continue_becomes_the_prefill():
    plan, _ = reconcile(transcript("Qa A1"), "Qa A1")
    assert list(map(name, plan.with_reply(assistant("+more")))) == ["Qa", "A1+more"]


@pytest.mark.parametrize(
    ("following", "seen"),
    [(0, "Qa [c1] [t1] A1 Qb S"), (1, "Qa [c1] [t1] A1 S Qb"), (2, "Qa [c1] [t1] S A1 Qb")],
)
def test_an_aside_stays_before_the_message_that_followed_it(following, seen):
    stored = transcript("Qa c1 t1 A1")
    plan, outline = reconcile(stored, "Qa A1 Qb", [Aside(following, system("S"))])
    assert (shown(outline, stored), plan.messages) == (seen, parse("Qb"))


@pytest.mark.parametrize("sent", ["Qe", "Qd A4 Qe", f"{FOUR} Qe"])
def test_the_quick_way_agrees_with_the_long_one(sent):
    stored = transcript(FOUR, held=2)
    quick = read_plain(parse(sent), stored)
    long = read(pair_turns(parse(sent), stored), stored, may_supersede=True)
    assert (quick.turns_held, quick.holds_start) == (long.turns_held, long.holds_start)
    assert plan_for(quick, stored.turns) == plan_for(long, stored.turns)
    outlines = [outline_for(reading, [], [], count_message, True) for reading in (quick, long)]
    assert len({shown(each, stored).replace("[", "").replace("]", "") for each in outlines}) == 1
    assert len({(each.turns[-1].number, each.turns[-1].before) for each in outlines}) == 1


@pytest.mark.parametrize("sent", ["Qc A3 Qe", "Qd X Qe", "Note Qe", "Qd A4"])
def test_the_quick_way_declines_anything_else(sent):
    assert read_plain(parse(sent), transcript(FOUR, held=2)) is None


def spelled(turn, form):
    """A question and its answer as Responses items."""
    reply = {"type": "message", "id": f"m{turn}", "role": "assistant", "status": "completed"}
    reply["content"] = [{"type": "output_text", "text": f"A{turn}", "annotations": []}]
    thought = {"type": "reasoning", "id": f"r{turn}", "encrypted_content": "x", "summary": []}
    long_question = {
        "type": "message",
        "role": "user",
        "content": [{"type": "input_text", "text": f"Q{turn}"}],
    }
    return {
        "short": [user(f"Q{turn}"), assistant(f"A{turn}")],
        "long": [long_question, reply],
        "reasoned": [user(f"Q{turn}"), thought, reply],
    }[form]


@pytest.mark.parametrize("seed", range(20))
async def test_the_quick_way_gives_the_same_prompts_for_items(seed, monkeypatch):
    async def prompts():
        chance = random.Random(seed)
        direct = Direct(Policy(policy="window", turns=2, keep_resent=chance.random() < 0.5))
        for turn in range(8):
            form = chance.choice(["short", "short", "long", "reasoned"])
            resent = [item for earlier in range(turn) for item in spelled(earlier, form)]
            reply = {"id": f"resp{turn}", "output": spelled(turn, chance.choice(["long", "reasoned"]))[1:]}
            body = {"input": [*resent, user(f"Q{turn}")]}
            assert (await direct.send(body, lambda _, reply=reply: reply, RESPONSES_IN)).status == 200
        return direct.prompts, await direct.stored(private=True)

    readings = []

    def watched(*arguments):
        readings.append(read_plain(*arguments))
        return readings[-1]

    monkeypatch.setattr(planner, "read_plain", watched)
    quick = await prompts()
    assert len([reading for reading in readings if reading]) == 7
    monkeypatch.setattr(planner, "read_plain", lambda *_: None)
    assert quick == await prompts()


def test_items_of_bare_words_are_read_as_any_others(monkeypatch):
    roles = ("user", "assistant", "system", "developer", "tool")
    items = [{"role": role, "content": text} for role in roles for text in ("x", "")]
    bodies = [{"input": list(three)} for three in itertools.product(items, repeat=3)]
    quick = [RESPONSES_IN.read(body, {}) for body in bodies]
    monkeypatch.setattr("middleware.wire.responses.inbound._from_bare_words", lambda _: None)
    assert quick == [RESPONSES_IN.read(body, {}) for body in bodies]


def test_likeness():
    assert resembles(user("How do I log in? My password is hunter2"), user("how do I log in?"))
    assert resembles(user("我的密码是什么"), user("我的密码是多少"))
    assert not resembles(user("How do I log in?"), user("What does it cost?"))
    assert same_but_for_digits(user("It is 9:59"), user("It is 10:00"))
    dig, fill = user("[Step 9 of the plan: dig]"), user("[Step 10 of the plan: fill]")
    assert fingerprint(dig) == fingerprint(user("[Step 10 of the plan: dig]")) != fingerprint(fill)
    assert fingerprint_of_start(dig) == fingerprint_of_start(fill)
    assert fingerprint(user("OK")) != fingerprint(assistant("OK"))

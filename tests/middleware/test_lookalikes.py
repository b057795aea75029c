"""Requests that look like a note, an attempt, a recap or a continuation, and are not. Nothing may be lost."""

import pytest

from tests.middleware.direct import APIS, Direct
from tests.provider import assistant, brief, calls, result, system, user

U, A = user, assistant
CHAT = [
    message
    for word in ["cats", "dogs", "fish", "owls"]
    for message in (U(word), A(f"All about {word}, at length"))
]
RESENT = [CHAT[:end] for end in (2, 4, 6, 8)]
BROUGHT = [message for n in range(12) for message in (U(f"Q{n}"), A(f"X{n}"))]
BRIEF = U("Please remember to be brief.")
PICTURES = [
    U([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}]) for data in "AB"
]


def document(name):
    return [U(f"Here is the document: {name}"), U(f"summarise {name}"), A(f"{name} is a lease")]


# Each exchange is a request and then its reply. After them comes the transcript.
CASES = {
    "a prefill that equals an earlier reply": (
        [[U("Is 4 even?"), A("Yes")], [U("Is 6 even?"), A("Yes"), A(", it is")]],
        [U("Is 4 even?"), A("Yes"), U("Is 6 even?"), A("Yes, it is")],
    ),
    "a window that cuts between a document and its question": (
        [document("one"), document("one")[1:] + document("two"), document("two")[1:] + document("three")],
        document("one") + document("two") + document("three"),
    ),
    "like questions before a window": (
        [
            [U("Tell me about Paris"), A("P")],
            [U("Tell me about Rome"), A("R")],
            [U("Tell me about Rome"), A("R"), U("More"), A("M")],
        ],
        [U("Tell me about Paris"), A("P"), U("Tell me about Rome"), A("R"), U("More"), A("M")],
    ),
    "an edit with a document": ([*RESENT, CHAT[:2] + document("one")], CHAT[:2] + document("one")),
    "skipping part of a history that the client brought": (
        [BROUGHT, [*BROUGHT[:2], *BROUGHT[6:], U("Q"), A("A")]],
        [*BROUGHT, U("Q"), A("A")],
    ),
    "a question that starts like a known note": (
        [
            CHAT[:2],
            [*CHAT[:2], BRIEF, *CHAT[2:4]],
            [*CHAT[:4], U("Please remember my allergy"), BRIEF, A("I will")],
        ],
        [*CHAT[:4], U("Please remember my allergy"), A("I will")],
    ),
    "a number corrected twice": (
        [[U("PIN 1111"), CHAT[1]], [U("PIN 2222"), *CHAT[1:4]], [U("PIN 3333"), *CHAT[1:6]]],
        [U("PIN 3333"), *CHAT[1:6]],
    ),
    "two pictures, and then a call": (
        [[*PICTURES, calls("c1")], [*PICTURES, calls("c1"), result("c1"), A("Cats")]],
        [*PICTURES, calls("c1"), result("c1"), A("Cats")],
    ),
}


async def play(exchanges, direct=None):
    direct = direct or Direct()
    for *sent, reply in exchanges:
        await direct.send({"messages": sent}, lambda _, reply=reply: APIS["chat"].reply(reply))
    return direct


@pytest.mark.parametrize(("exchanges", "transcript"), CASES.values(), ids=CASES)
async def test_the_transcript(exchanges, transcript):
    assert await (await play(exchanges)).stored() == transcript


@pytest.mark.parametrize("deleted", [2, 3], ids=["question", "answer"])
async def test_a_message_that_the_user_deleted_stays_out_of_the_prompt(deleted):
    sent = [*CHAT[:deleted], *CHAT[deleted + 1 :], U("bats")]
    direct = await play([*RESENT, [*sent, A("A")]])
    assert direct.prompts[-1]["messages"] == sent


async def test_a_result_alone_after_a_compaction_has_its_question_and_call():
    direct = await play([*RESENT, [U("Recap"), *CHAT[6:], U("look"), calls("c1")], [result("c1"), A("A")]])
    assert brief(direct.prompts[-1]["messages"])[-3:] == ["look", "call:c1", "result:c1"]


async def test_a_read_only_requests_aside_is_not_kept():
    direct = await play([[U("go"), calls("c1")]])
    for _ in range(4):
        await direct.send(
            {"messages": [result("c1"), system("S")]}, lambda _: APIS["chat"].reply(A("A")), mode="read-only"
        )
    await play([[result("c1"), A("A")]], direct)
    assert brief(direct.prompts[-1]["messages"]) == ["go", "call:c1", "result:c1"]


async def test_a_tool_loop_that_begins_to_resend_loses_nothing_sent():
    long = [message for n in range(12) for message in (U(f"Q{n} " + "word " * 1000), A(f"A{n}"))]
    sent = [*long, U("look"), calls("c1"), result("c1")]
    direct = await play([long, [U("look"), calls("c1")], [*sent, A("A")]])
    assert direct.prompts[-1]["messages"] == sent

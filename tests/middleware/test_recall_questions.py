"""Follow-ups, speakers, dates and corrections."""

from datetime import date

import pytest

from middleware.recall.dates import days_named
from tests.middleware.searching import DAY, apart, best, found, index_of, numbered, quoted, turn


@pytest.mark.parametrize(
    "follow_up",
    ["And when was that?", "Why?", "tell me more", "What colour is it?", "Wann war das?", "那是什么时候？"],
)
def test_a_follow_up_recalls_what_its_question_did(follow_up):
    index = apart("I bought a kayak", "I sold a piano")
    assert best(index, follow_up, after=["Did I sell a piano?", "Which kayak is mine?"]) == [10]
    assert best(index, follow_up, after=["Which kayak is mine?", "Are you sure about that?"]) == [10]


@pytest.mark.parametrize("remark", ["ok", "Thanks, that helps!", "Do penguins migrate?", "Write a poem"])
def test_thanks_or_a_new_subject_follows_nothing_up(remark):
    assert found(apart("I bought a kayak"), remark, after=["Which kayak is mine?"]) == []


@pytest.mark.parametrize("is_field", [True, False])
def test_a_question_that_names_a_speaker_prefers_their_messages(is_field):
    def said(number, name, text):
        each = turn(number, text if is_field else f"{name}: {text}")
        each.messages[0] |= {"name": name} if is_field else {}
        return each

    lines = [*["hmm"] * 9, "I keep bees"] * 3
    names = [*["Ada"] * 10, *["Bob"] * 10, *["Cyd"] * 10]
    index = index_of([said(number, *line) for number, line in enumerate(zip(names, lines, strict=True), 1)])
    assert best(index, "Does Ada keep bees?") == [10]
    assert "Bob: I keep bees" in quoted(index, "Tell me of Bob's bees", budget=53)


@pytest.mark.parametrize(
    ("question", "first", "last"),
    [
        ("on 3 May 2023", "2023-05-03", "2023-05-03"),
        ("May 3rd, 2023?", "2023-05-03", "2023-05-03"),
        ("2023-05-03", "2023-05-03", "2023-05-03"),
        ("am 3.5.2023", "2023-05-03", "2023-05-03"),
        ("2023年5月", "2023-05-01", "2023-05-31"),
        ("in December", "2023-12-01", "2023-12-31"),
        ("yesterday", "2024-02-29", "2024-02-29"),
        ("May I ask about INV-2023-05-03, or 31 February?", None, None),
    ],
)
def test_the_days_that_a_question_names(question, first, last):
    def day(text):
        return (date.fromisoformat(text) - date(1970, 1, 1)).days

    assert days_named(question, day("2024-03-01"), day("2024-02-20")) == (
        first and range(day(first), day(last) + 1)
    )


def test_a_named_day_finds_what_was_said_then():
    texts = [*["hmm"] * 9, "We had soup"] * 3
    index = index_of([turn(number, text, at=number * DAY) for number, text in enumerate(texts, 1)])
    assert best(index, "What soup did we have on 21 January?") == [20]
    assert 20 in found(index, "What was it on 1970-01-21?")


@pytest.mark.parametrize(
    ("gap", "correction"),
    [(0, "Sorry, I meant Friday"), (30, "Okafor moved it to Friday"), (30, "It is now Friday for Okafor")],
)
def test_a_correction_comes_with_what_it_corrects(gap, correction):
    rivals = [f"Is a dentist dearer than vet {number}?" for number in range(30)]
    fact = "My dentist appointment with Okafor is on Tuesday"
    index = index_of(numbered(*rivals, fact, *["hmm"] * gap, correction, *["hmm"] * 9, "I moved a sofa"))
    text = quoted(index, "When is my dentist appointment?", budget=90)
    assert text.index(fact) < text.index(correction)
    assert "sofa" not in text

"""Shortening a summary by whole statements."""

from random import Random

import pytest

from middleware.messages.statements import clip_statements, without_repeats
from middleware.messages.tokens import count


@pytest.mark.parametrize("heading", ["About {}:", "- {}:", "**{}:**", "## {}", "{}", "{}\N{FULLWIDTH COLON}"])
def test_lines_stay_under_their_headings(heading):
    alice, bob = heading.format("Alice"), heading.format("Bob")
    text = "\n".join([alice, "- Has a cat", bob, "- Takes warfarin", alice, "- Is 6", bob, "- Has a cat"])
    assert without_repeats(text) == text


def test_a_loop_goes_from_a_list_under_a_heading():
    assert without_repeats("Facts:\n" + "- A cat\n- A dog\n" * 50) == "Facts:\n- A cat\n- A dog"


def test_a_loop_goes_from_a_list_with_blank_lines():
    assert without_repeats("- A cat\n\n- A dog\n\n" * 50) == "- A cat\n- A dog"


def test_lines_after_a_cut_keep_their_heading():
    alice, bob = ([f"- {name}{n} holds" for n in range(100)] for name in "ab")
    clipped = clip_statements("\n".join(["Alice:", *alice, "Bob:", *bob]), 200)
    assert "holds\n[…]\nBob:\n- b" in clipped


@pytest.mark.parametrize(
    ("statement", "between"),
    [
        ("- Order {} is {}", "\n"),
        ("Order {} is {}.", " "),
        ("{}. Dr. Lee paid {}", "\n"),
        ("订单{}是{}；", ""),
        ("आदेश {} है {}।", " "),
    ],
)
@pytest.mark.parametrize("seed", range(10))
def test_a_cut_leaves_no_part_of_a_statement(statement, between, seed):
    random = Random(seed)
    statements = [statement.format(n, random.randrange(10**6)) for n in range(200)]
    tokens = random.randrange(100, 1000)
    clipped = clip_statements(between.join(statements), tokens)
    assert tokens * 0.7 < count(clipped) <= tokens
    start, end = clipped.split("\n[…]\n")
    assert start in {between.join(statements[:n]) for n in range(200)}
    assert end in {between.join(statements[n:]) for n in range(200)}

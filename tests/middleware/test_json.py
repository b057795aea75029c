"""JSON that is handled in pieces comes out as it would whole."""

import random

from middleware.support import count_values, dumps, dumps_in_pieces, json


def test_a_count_of_values_ignores_text_wherever_a_slice_ends(monkeypatch):
    chance = random.Random(0)
    for _ in range(300):
        monkeypatch.setattr(json, "_SLICE", chance.randint(1, 9))
        texts = ["".join(chance.choices('\\",[{a\n', k=chance.randint(0, 12))) for _ in range(5)]
        assert count_values(dumps(texts)) == 1 + len(texts)


def test_an_object_is_the_same_when_written_in_pieces():
    for value in {}, {"a": []}, {"a": [1]}, {"data": [{"b": [2]}, "é", None], 'c"': {"d": 1}, "e": False}:
        assert dumps_in_pieces(value) == dumps(value)

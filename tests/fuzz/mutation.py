"""Damages valid inputs: JSON in its structure, and bytes as bytes."""

import json
import os
from copy import deepcopy
from itertools import pairwise

SEEDS = range(int(os.environ.get("BACKSCROLL_TEST_SEEDS", "1")))

_DEEP = "nested {} deep"  # Spelled out only in `spelled`, since Python cannot copy or write such a value.
_DEPTHS = (150, 450, 900, 5000)
_ODD = [
    *(None, True, False, 0, -1, 7, 1.5, 1e308, 2**63, -(10**30), 10**400),
    *("", " ", "x", "\ud83d", "a\udc00\0\n\n", "{", "[1]", "data:"),
    *([], [None], [7], ["x"], [[]], [{}], [{"type": "text"}], [{"type": 7}]),
    *({}, {"x": None}, {"type": "text", "text": 7}, {"type": []}, {"\ud83d": 1}),
    *map(_DEEP.format, _DEPTHS),
    *('{"a":' * depth + "1" + "}" * depth for depth in _DEPTHS),
]
_ODD_BYTES = [
    b"\n",
    b"\r",
    b"\r\n",
    b"\n\n",
    b":",
    b"data:",
    b"\xef\xbb\xbf",
    b"\xff",
    b"\0",
    b'"',
    b"{",
    b" ",
]


def mutated(value, random):
    """A copy of a list or an object with one change. What is put in is odd, or from elsewhere in it."""
    value = deepcopy(value)
    places = list(_places(value))
    if not places:
        return value
    holder, key = random.choice(places)
    donor, name = random.choice(places)
    namesakes = [other[key] for other, other_key in places if other_key == key]
    match random.choice(["odd"] * 5 + ["remove", "remove", "namesake", "namesake", "move", "add", "add"]):
        case "odd":
            holder[key] = deepcopy(random.choice(_ODD))
        case "remove":
            del holder[key]
        case "namesake":
            holder[key] = deepcopy(random.choice(namesakes))
        case "move":
            holder[key] = deepcopy(donor[name])
        case "add" if isinstance(holder, dict):
            holder[str(name)] = deepcopy(random.choice([donor[name], random.choice(_ODD)]))
        case "add":
            holder.insert(key, deepcopy(random.choice(holder)))
    return value


def mutated_within(is_allowed, value, random, changes):
    """Several changes that each pass a first check, and so reach what lies behind it."""
    for _ in range(changes):
        if is_allowed(changed := mutated(value, random)):
            value = changed
    return value


def spelled(value):
    text = json.dumps(value)
    for depth in _DEPTHS:
        text = text.replace(f'"{_DEEP.format(depth)}"', '{"a":' * depth + "1" + "}" * depth)
    return text.encode()


def garbled(data, random):
    """Bytes that are cut short, or have a piece missing, replaced or added."""
    at = random.randint(0, len(data))
    if random.random() < 0.2:
        return data[:at]
    return data[:at] + random.choice([b"", *_ODD_BYTES]) + data[at + random.choice([0, 0, 1, 9]) :]


def split(data, random):
    """The same bytes, in reads of any size."""
    count = min(len(data), random.choice([1, 5, 50, len(data)]))
    cuts = sorted({0, len(data), *random.sample(range(len(data)), count)})
    return [data[start:end] for start, end in pairwise(cuts)]


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])

"""Damaged requests, replies and files crash nothing, and what is stored of them is a sound conversation."""

from functools import partial
from random import Random

import pytest

from tests.fuzz.files import FILES
from tests.fuzz.mutation import SEEDS, garbled, mutated, mutated_within, spelled
from tests.fuzz.rig import ROUTES, damaged_reply, is_valid, speaks
from tests.fuzz.samples import APIS, MESSAGES, REQUESTS, RESPONSES, question

_OFTEN_OUR_OWN = ["relay", "relay", "bridge", *ROUTES]
_COUNTING = {RESPONSES: "responses/input_tokens", MESSAGES: "messages/count_tokens"}


def try_request(rig, random):
    api, route = random.choice(APIS), random.choice(_OFTEN_OUR_OWN)
    valid = random.choice(REQUESTS[api]) | {"stream": random.random() < 0.3}
    body = mutated_within(partial(is_valid, api), valid, random, random.choice([2, 6, 12]))
    rig.ask(api, route, mutated(body, random))
    rig.ask(api, route, body)
    if api in _COUNTING:
        rig.ask(_COUNTING[api], route, body)
    if api == RESPONSES and random.random() < 0.3:
        rig.call("POST", "/v1/conversations", spelled({"items": body.get("input")}))
    for each in random.choice([[body], [body, body], [valid, body], [body, valid]]):
        rig.ask(api, route, each, "c")
    rig.check_and_empty_store()


def try_reply(rig, random):
    api, route = random.choice(APIS), random.choice(_OFTEN_OUR_OWN)
    is_streamed = random.random() < 0.6
    settings = {"stream": is_streamed} | ({"conversation": "c"} if api == RESPONSES else {})
    for number in range(4):
        with rig.replying(damaged_reply(speaks(route, api), is_streamed, random)):
            rig.ask(api, route, question(api, f"Question {number}") | settings, "c")
    rig.check_and_empty_store()


def try_file(rig, random):
    valid = random.choice(FILES)
    content = list(valid) if isinstance(valid, tuple) else valid
    for _ in range(random.choice([1, 1, 2, 3])):
        content = mutated(content, random)
    data = b"\n".join(map(spelled, content)) if isinstance(valid, tuple) else spelled(content)
    if rig.load(garbled(data, random) if random.random() < 0.1 else data):
        rig.check_and_empty_store()


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_input(rig, seed):
    for number in range(6):
        for attempt in try_request, try_reply, try_file:
            attempt(rig, Random(f"{seed} {number}"))

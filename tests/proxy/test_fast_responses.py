"""The fast way to a provider's own Responses API against litellm."""

from random import Random

import pytest

from tests.differential import CITY, SEEDS, Said, TwoWays
from tests.provider import Provider, assistant, calls, user

TOOLS = [{"type": "function", "name": "weather", "parameters": CITY}]
MODELS = [
    "azure/gpt-5-mini",
    "fireworks_ai/qwen3p8-max",
    "hosted_vllm/openai/gpt-oss-120b",
    "openrouter/anthropic/claude-sonnet-4.5",
    "openrouter/some/unlisted-model",
    "xai/grok-4.3",
]
SETTINGS = [
    {"instructions": "Be brief."},
    {"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"], "store": False},
    {"text": {"format": {"type": "json_object"}}},
]


def answer(said, body, path):
    message = calls(*said.calls) if said.calls else assistant(said.text)
    return Provider()._response(path, body, message | {"reasoning_content": said.thought})


def respond(side, input, said, memory=False, **settings):
    side.script = [said]
    response = side.client.respond(input, side.conversation if memory else None, side.route, **settings)
    output = [item.model_dump(exclude_none=True) for item in response.output]
    side.got.append({"output": output, "status": response.status, "tokens": response.usage.total_tokens})
    return response, output


def conversation(seed):
    def talk(side):
        random = Random(seed)
        memory, resends = [(False, True), (True, False), (True, True)][seed % 3]
        history, news = [], [user("U")]
        for step in range(4):
            settings = {"tools": TOOLS, "stream": (seed + step) % 2 == 1, "user": f"user-{step}"}
            for choice in random.sample(SETTINGS, random.randint(0, 2)):
                settings |= choice | {"max_output_tokens": random.randint(100, 300)}
            said = Said(f"A{step}", random.choice(["", "Hm"]), random.choice([[], [f"call_{step}"]]))
            history += news
            _, output = respond(side, history if resends else news, said, memory, **settings)
            history += output
            results = [
                {"type": "function_call_output", "call_id": id, "output": "sunny"} for id in said.calls
            ]
            news = results or [user([{"type": "input_text", "text": f"U{step}"}])]

    return talk


@pytest.fixture
def ways(serve, running):
    return TwoWays(serve, running, "azure/gpt-5-mini", answer, path="")


@pytest.mark.parametrize("model", MODELS)
def test_conversations(serve, running, model):
    ways = TwoWays(serve, running, model, answer, path="")
    for seed in SEEDS:
        ways.compare(conversation(seed))

    def like_codex(side):
        rules = {"role": "developer", "content": "Be brief."}
        tools = [{"type": "namespace", "name": "outdoors", "description": "", "tools": TOOLS}]
        tools.append({"type": "web_search", "external_web_access": False})
        input = [rules, user("U1"), assistant("A1"), rules, user("U2")]
        respond(side, input, Said(calls=["call_1"]), memory=True, tools=tools, stream=True)

    ways.compare(like_codex, is_fast=not model.startswith("fireworks_ai"))  # litellm moves its rules.


@pytest.mark.parametrize("memory", [False, True])
def test_a_response_is_continued_by_its_id(ways, memory):
    def talk(side):
        first, _ = respond(side, "U1", Said("A1"), memory)
        respond(side, "U2", Said("A2"), memory, previous_response_id=first.id)

    last = ways.compare(talk).sent[-1]["body"]
    assert last.get("previous_response_id") == (None if memory else "resp_1")


def test_an_id_that_litellm_gave_out_still_works(ways):
    given = []
    ways.run(lambda side: given.append(respond(side, "U1", Said("A1"))[0].id), "reference")
    side = ways.run(lambda side: respond(side, "U2", Said("A2"), previous_response_id=given[0]), "fast")
    assert given != ["resp_1"]
    assert (side.sent[0]["body"]["previous_response_id"], side.was_fast) == ("resp_1", [True])


def test_what_the_way_does_not_know_goes_through_litellm(ways):
    signed = {"type": "function_call", "call_id": "c__thought__U0lH", "name": "weather", "arguments": "{}"}
    answered = {"type": "function_call_output", "call_id": signed["call_id"], "output": "sunny"}

    def talk(side):
        respond(side, "U", Said("A"), tools=[{"type": "code_interpreter", "container": {"type": "auto"}}])
        respond(side, [user("U"), signed, answered], Said("A"))

    ways.compare(talk, is_fast=False)

"""Responses for a provider that has only chat. litellm is the reference for our own translation."""

import json
import re

import pytest
from starlette.responses import Response

from tests.dialects import COMPATIBLE, Compatible, gemini
from tests.differential import CITY, SEEDS, TwoWays
from tests.proxy import test_providers
from tests.responses import conversation, is_ours, text_in

EFFORT = {"reasoning": {"effort": "low"}}
SUMMARY = {"reasoning": {"effort": "high", "summary": "detailed"}}
JSON = {"text": {"format": {"type": "json_object"}}}
SCHEMA = {"text": {"format": {"type": "json_schema", "name": "place", "schema": CITY, "strict": True}}}
TOP_P = {"top_p": 0.5}

# For each model, what else its conversations may have.
MODELS = {
    "anthropic/claude-sonnet-4-5": {"extras": [EFFORT, SUMMARY]},
    "deepseek/deepseek-v4-pro": {"extras": [EFFORT, JSON, TOP_P]},
    "gemini/gemini-2.5-flash": {"extras": [EFFORT, SUMMARY, TOP_P]},
    "gemini/gemini-3.5-flash": {"extras": [EFFORT, SUMMARY, SCHEMA]},
    "groq/openai/gpt-oss-120b": {"extras": [EFFORT]},
    "hosted_vllm/Qwen/Qwen3-8B": {"extras": [JSON, SCHEMA]},
    "mistral/magistral-medium-latest": {"extras": [JSON, SCHEMA], "pictures": False},
    "openai/gpt-5-mini": {"extras": [EFFORT, SCHEMA, {"text": {"verbosity": "low"}}]},
    "openai/local": {"extras": [JSON, SCHEMA, TOP_P]},
    "together_ai/Qwen/Qwen3.5-9B": {"extras": [JSON]},
}


def claude(said, body, path):
    blocks = [{"type": "thinking", "thinking": said.thought, "signature": "U0lH"}] * bool(said.thought)
    blocks += [{"type": "text", "text": said.text}] * bool(said.text)
    blocks += [test_providers.USE | {"id": id} for id in said.calls]
    return from_claude(*blocks, stream=body.get("stream"))


def from_claude(*blocks, stream):
    reply = test_providers.claude(*blocks, stream=stream)
    return Response(reply.content, media_type=reply.headers["content-type"])


ANSWERS = COMPATIBLE | {"anthropic": claude, "gemini": gemini, "openai": Compatible()}


@pytest.fixture
def two_ways(serve, running):
    def start(model, **route):
        provider = model.partition("/")[0]
        chat_only = provider in ("openai", "hosted_vllm")
        return TwoWays(serve, running, model, ANSWERS[provider], chat_only=chat_only, **route)

    return start


def compare(ways, talk, is_light=True):
    ours, theirs = ways.run(talk, "fast"), ways.run(talk, "reference")
    assert what_left(ours) == what_left(theirs)
    assert list(map(gist, ours.got)) == list(map(gist, theirs.got))
    assert {is_ours(response) for response in ours.got if "id" in response} <= {is_light}
    assert not any(is_ours(response) for response in theirs.got if "id" in response)
    return ours


def what_left(side):
    sent = json.loads(without_made_up_ids(json.dumps(side.sent)))
    return sent


def gist(response):
    """What a response says. The ways differ in their ids, and in which of the optional fields they write."""
    if "id" not in response:
        return response
    usage = response["usage"]
    return {
        "status": response["status"],
        "incomplete_details": response.get("incomplete_details"),
        "output": [item_gist(item) for item in response["output"]],
        "tokens": [usage["input_tokens"], usage["output_tokens"], usage["total_tokens"]],
        "cached": usage.get("input_tokens_details", {}).get("cached_tokens", 0),
        "thought": usage.get("output_tokens_details", {}).get("reasoning_tokens", 0),
    }


def item_gist(item):
    return {
        "type": item["type"],
        "text": text_in(item),
        "call": [without_made_up_ids(item.get(name, "")) for name in ("call_id", "namespace", "name")],
        "signed": json.loads(item.get("encrypted_content") or "[]"),
    }


def without_made_up_ids(text):
    return re.sub(r"call_[0-9a-f]{28}", "call", text)


@pytest.mark.parametrize("model", MODELS)
def test_conversations(two_ways, model):
    ways = two_ways(model)
    for seed in SEEDS:
        compare(ways, conversation(seed, **MODELS[model]))

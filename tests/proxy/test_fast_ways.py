"""Each fast way for chat against litellm, which is the reference for what leaves and what comes back."""

import pytest

from tests.dialects import COMPATIBLE, gemini
from tests.differential import SEEDS, TwoWays, chat

STOP = {"stop": ["END"], "top_p": 0.5}
EFFORT = {"reasoning_effort": "low"}
JSON = {"response_format": {"type": "json_object"}}
OWN = {"extra_body": {"top_k": 5, "repetition_penalty": 1.1}}

# For each model, what else its conversations may have.
MODELS = {
    "azure/gpt-4o": {"extras": [STOP, JSON, {"prompt_cache_key": "k1"}]},
    "azure/gpt-5-mini": {"extras": [JSON]},
    "azure/o3": {"extras": [EFFORT]},
    "deepseek/deepseek-v4-pro": {"extras": [STOP, EFFORT, JSON]},
    "fireworks_ai/qwen3p8-max": {"extras": [STOP, JSON, OWN], "pictures": False},
    "gemini/gemini-2.5-flash": {"extras": [STOP, EFFORT]},
    "gemini/gemini-3.5-flash": {"extras": [EFFORT, JSON]},
    "groq/openai/gpt-oss-120b": {"extras": [STOP, EFFORT]},
    "hosted_vllm/Qwen/Qwen3-8B": {"extras": [STOP, JSON, OWN]},
    "mistral/magistral-medium-latest": {"extras": [STOP, JSON], "pictures": False},
    "openrouter/anthropic/claude-sonnet-4.5": {"extras": [STOP, OWN]},
    "openrouter/openai/gpt-4o": {"extras": [STOP, JSON, OWN]},
    "together_ai/Qwen/Qwen3.5-9B": {"extras": [STOP, JSON, OWN]},
    "xai/grok-4.3": {"extras": [JSON]},
}


@pytest.fixture
def two_ways(serve, running):
    def start(model, **route):
        answer = COMPATIBLE.get(model.partition("/")[0], gemini)
        return TwoWays(serve, running, model, answer, **route)

    return start


@pytest.mark.parametrize("model", MODELS)
def test_conversations(two_ways, model):
    ways = two_ways(model)
    for seed in SEEDS:
        ways.compare(chat(seed, **MODELS[model]))

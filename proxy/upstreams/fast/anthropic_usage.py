"""Anthropic's count of a reply's tokens, as chat's."""

import litellm

from middleware.support import Json

from .chat_reply import as_json

_PASSED_ON = ("inference_geo", "service_tier", "speed")


def chat_usage(usage: Json, thought: str | None) -> Json:
    """`thought` is the text of the reply's thinking, or None if it has no thinking."""
    reasoning = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
    needs_estimate = reasoning is None and thought
    if needs_estimate or usage.get("iterations") or usage.get("server_tool_use"):
        return as_json(litellm.AnthropicConfig().calculate_usage(usage, thought))

    fresh, output = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
    written, read = usage.get("cache_creation_input_tokens") or 0, usage.get("cache_read_input_tokens") or 0
    prompt = fresh + written + read
    prompt_details = {
        "text_tokens": fresh,
        "cached_tokens": read,
        "cache_creation_tokens": written,
        "cache_write_tokens": written,
    }
    if by_lifetime := usage.get("cache_creation"):
        prompt_details["cache_creation_token_details"] = by_lifetime
    output_details = {}
    if reasoning is not None or thought is None:  # Otherwise it thought, and will not say how much.
        reasoning = min(reasoning or 0, output)
        output_details = {"reasoning_tokens": reasoning, "text_tokens": output - reasoning}
    return {
        "prompt_tokens": prompt,
        "completion_tokens": output,
        "total_tokens": prompt + output,
        "prompt_tokens_details": prompt_details,
        "completion_tokens_details": output_details,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        **{name: usage[name] for name in _PASSED_ON if usage.get(name)},
    }

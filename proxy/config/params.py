"""Reads a route's `params`, and refuses those that would have no effect.

litellm accepts the settings of its own router and gateway in any call, and does nothing with them.
People bring them along from a LiteLLM config, and would believe that they are in force.
"""

from fnmatch import fnmatchcase
from typing import Any

import msgspec

_GATEWAY = "use a LiteLLM gateway, through a litellm_proxy/ route"

# Each remedy, and the names that get it.
_REFUSED = {
    "It is a setting of the route. Put it beside `params`": """model api_key api_base via chat_only system
        memory context_window fallbacks pass""",
    "Set the route's own `api_base`": "base_url",
    "Set the route's own `timeout`": "timeout *_timeout timeout_by_* *_timeout_by_* keepalive_seconds",
    "It comes from each request": "messages input stream conversation previous_response_id",
    f"Backscroll has no rate limits but `server.max_requests`. For others, {_GATEWAY}": """rpm tpm rpd tpd
        itpm otpm tpm_* *_rpm_limit *_tpm_limit rpm_limit *max_parallel_requests max_file_size_mb""",
    f"Backscroll keeps no budgets or prices. Remove it, or {_GATEWAY}": """max_budget budget_duration
        daily_reset_time provider_budget_config *cost_per_* *_token_cost* tiered_pricing
        *_uplift_multiplier*""",
    "Backscroll does not balance between deployments. Remove it, or use the route's `fallbacks`": """weight
        order cooldown_time disable_cooldowns allowed_fails* routing_strategy* *_router_* max_fallbacks
        *_fallbacks model_list model_group_* model_alias_map tag_regex enable_tag_filtering
        enable_pre_call_checks allowed_model_region silent_model retry_after use_in_pass_through""",
    "Set the route's own `context_window`, or remove it": "model_info max_input_tokens",
    "Name the credentials themselves, such as the route's `api_key`": """litellm_credential_name
        configurable_clientside_auth_params""",
    "litellm would keep it. To send it to a gateway, put it under `params.extra_body`": """guardrails tags
        litellm_metadata no_log""",
    f"Backscroll has no cache of replies. Remove it, or {_GATEWAY}": """cache caching caching_groups
        cache_responses cache_kwargs cache_key ttl""",
    f"Backscroll runs no callbacks. Remove it, or {_GATEWAY}": """callbacks *_callback *_callbacks langfuse_*
        langsmith_* arize_* posthog_* mixpanel_* newrelic_* signoz_* dd_* turn_off_message_logging""",
}
_MAPPINGS = ("extra_body", "extra_headers", "headers")
# A value from the environment is always text, and a provider would refuse "0.5" or take "false" for true.
_TYPES: dict[str, tuple[type, str]] = {
    **dict.fromkeys(("temperature", "top_p", "frequency_penalty", "presence_penalty"), (float, "a number")),
    **dict.fromkeys(
        ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_tool_calls", "max_retries"),
        (int, "a whole number"),
    ),
    **dict.fromkeys(("n", "seed", "top_k", "top_logprobs", "dimensions"), (int, "a whole number")),
    **dict.fromkeys(("store", "logprobs", "parallel_tool_calls", "drop_params"), (bool, "true or false")),
}


def read_params(params: dict[str, Any]) -> dict[str, Any]:
    """The params with their proper types. Raises ValueError, with the remedy, for a bad one."""
    for name, value in params.items():
        if remedy := remedy_for(name.strip().lower().replace("-", "_")):
            raise ValueError(f"`params` cannot set `{name}`. {remedy}")
        if name in _MAPPINGS and not isinstance(value, dict):
            raise ValueError(f"`params.{name}` takes `key: value` pairs")
    return {name: _typed(name, value) for name, value in params.items()}


def _typed(name: str, value: Any) -> Any:
    if name not in _TYPES or not isinstance(value, str):
        return value
    kind, expected = _TYPES[name]
    try:
        return msgspec.convert(value.strip(), kind, strict=False)
    except msgspec.ValidationError:
        raise ValueError(f"`params.{name}` must be {expected}") from None


def remedy_for(name: str) -> str | None:
    """What to do instead, if `params` cannot have this name."""
    for remedy, patterns in _REFUSED.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
            return remedy
    return None

"""Which of a request's fields go upstream.

litellm, here or in a gateway behind us, takes its own settings from the same place as the model's:
`api_base` would send our key to the caller's URL, and `mock_response` would forge a reply.
"""

import re

from middleware.wire.codec import Json

_SHARED = """model metadata moderation parallel_tool_calls prompt_cache_key prompt_cache_options
    prompt_cache_retention safety_identifier service_tier store stream stream_options temperature tool_choice
    tools top_logprobs top_p user"""
_CHAT = """messages audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens
    max_tokens modalities n prediction presence_penalty reasoning_effort response_format seed stop verbosity
    web_search_options"""
_RESPONSES = """input background context_management include instructions max_output_tokens max_tool_calls
    previous_response_id prompt reasoning text truncation"""

STANDARD = {
    "chat": frozenset(f"{_SHARED} {_CHAT}".split()),
    "responses": frozenset(f"{_SHARED} {_RESPONSES}".split()),
    "embeddings": frozenset(("model", "input", "dimensions", "encoding_format", "user")),
}
ALL_STANDARD = frozenset[str]().union(*STANDARD.values())

# Not OpenAI's, but they only tune the model, and litellm translates them.
TUNING = frozenset(("thinking", "top_k", "cache_control"))

# These change nothing in a reply that a client could rely on, so a provider that lacks them goes without.
HINTS = frozenset(
    [
        "metadata",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "seed",
        "service_tier",
        "store",
        "stream_options",
        "user",
    ]
)

_STEERING = re.compile(
    r"(api|aws|azure|vertex|watsonx|oci|litellm|mock|extra|client|tenant|lang(fuse|smith)|arize|gcs|s3)_.*"
    r"|.*(_url|_base|_key|_secret|_endpoint|_host|_provider|headers|fallbacks|fallback_dict|callbacks?|retries)"
    r"|.*_(per_token|per_second)|base_model|model_(list|id|info)|models|route|deployment_id|user_config|organization"
    r"|project|region_name|ssl_verify|no-log|drop_params|(additional_drop|allowed_openai)_params|guardrails"
    r"|cach(e|ing)|(request_|stream_)?timeout|retry_policy|router_settings_override|prompt_id|conversation"
).fullmatch


def split_fields(body: Json, api: str) -> tuple[Json, Json]:
    """OpenAI's own fields, and the others that are safe to hand to a server that may know them."""
    standard = STANDARD[api]
    if body.keys() <= standard:
        return body, {}
    others = {key: value for key, value in body.items() if key not in standard and not _STEERING(key)}
    return {key: value for key, value in body.items() if key in standard}, others


def defaults_for(params: Json, api: str) -> Json:
    """A route's `params`, without the OpenAI fields that belong to another API."""
    if api == "responses":
        limit, effort = (
            params.get("max_completion_tokens") or params.get("max_tokens"),
            params.get("reasoning_effort"),
        )
        params = (
            ({"max_output_tokens": limit} if limit else {})
            | ({"reasoning": {"effort": effort}} if effort else {})
            | params
        )
    return {key: value for key, value in params.items() if key in STANDARD[api] or key not in ALL_STANDARD}

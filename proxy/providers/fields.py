"""Which of a request's fields go upstream.

litellm, here or in a gateway behind us, takes its own settings from the same place as the model's:
`api_base` would send our key to the caller's URL, and `mock_response` would forge a reply.
"""

from middleware.errors import ApiError
from middleware.support.json import Json


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SHARED = _words("""model metadata moderation parallel_tool_calls prompt_cache_key prompt_cache_options
    prompt_cache_retention safety_identifier service_tier store stream stream_options temperature tool_choice
    tools top_logprobs top_p user""")
_CHAT = _words("""messages audio frequency_penalty function_call functions logit_bias logprobs
    max_completion_tokens max_tokens modalities n prediction presence_penalty reasoning_effort response_format
    seed stop verbosity web_search_options""")
_RESPONSES = _words("""input background context_management include instructions max_output_tokens
    max_tool_calls previous_response_id prompt reasoning text truncation""")
_EMBEDDINGS = _words("model input dimensions encoding_format user")

STANDARD = {"chat": _SHARED | _CHAT, "responses": _SHARED | _RESPONSES, "embeddings": _EMBEDDINGS}
ALL_STANDARD = _SHARED | _CHAT | _RESPONSES | _EMBEDDINGS

# Not OpenAI's, but they only tune the model, and litellm translates them.
TUNING = _words("thinking top_k cache_control")

# A provider that lacks one of these goes without: it is only a hint, or has the value that changes nothing.
_HINTS = _words("""metadata prompt_cache_key prompt_cache_options prompt_cache_retention safety_identifier
    seed service_tier store user""")
_NEUTRAL: Json = {"frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "top_logprobs": 0}
_NEUTRAL |= {"logit_bias": {}, "n": 1, "parallel_tool_calls": True, "modalities": ["text"]}

_STEERING = _words("""additional_drop_params allowed_openai_params base_model cache caching conversation
    deployment_id drop_params guardrails input instructions messages model_id model_info model_list models
    no-log organization preset previous_response_id project prompt prompt_id provider region_name retry_policy
    route router_settings_override ssl_verify tags tools user_config""")
_STEERING_STARTS = tuple(
    _words("""api_ arize_ aws_ azure_ client_ extra_ gcs_ langfuse_ langsmith_ litellm_
    mock_ oci_ s3_ tenant_ vertex_ watsonx_""")
)
_STEERING_ENDS = tuple(
    _words("""_base _endpoint _host _key _per_second _per_token _provider _secret _url
    callback callbacks fallback_dict fallbacks headers retries timeout""")
)


def split_fields(body: Json, api: str, provider: str) -> tuple[Json, Json]:
    """OpenAI's own fields, and the others that are safe to hand to a server that may know them."""
    names = STANDARD[api]
    standard = {key: value for key, value in body.items() if key in names}
    if any(str(tool.get("server_url")).startswith("litellm_proxy") for tool in standard.get("tools") or ()):
        raise ApiError(400, "A LiteLLM gateway's own MCP servers are not available here.", "unsupported")
    if isinstance(
        metadata := standard.get("metadata"), dict
    ):  # OpenAI's is text. litellm routes by the rest.
        standard["metadata"] = {key: value for key, value in metadata.items() if isinstance(value, str)}
    if len(standard) == len(body):
        return standard, {}
    safe = TUNING.__contains__ if provider == "litellm_proxy" else _is_safe
    return standard, {key: value for key, value in body.items() if key not in names and safe(key)}


def is_dispensable(name: str, value: object) -> bool:
    return name in _HINTS or (name in _NEUTRAL and value == _NEUTRAL[name])


def with_defaults(fields: Json, params: Json, api: str) -> Json:
    """A request's fields over its route's `params`, less those that belong to another API."""
    if not params:
        return fields
    defaults = {
        key: value for key, value in params.items() if key in STANDARD[api] or key not in ALL_STANDARD
    }
    if api == "responses":
        if limit := params.get("max_completion_tokens") or params.get("max_tokens"):
            defaults.setdefault("max_output_tokens", limit)
        if effort := params.get("reasoning_effort"):
            defaults.setdefault("reasoning", {"effort": effort})
    elif fields.get("max_tokens") or fields.get("max_completion_tokens"):  # Two names for one setting.
        defaults.pop("max_tokens", None)
        defaults.pop("max_completion_tokens", None)
    return defaults | fields


def _is_safe(name: str) -> bool:
    return not (name in _STEERING or name.startswith(_STEERING_STARTS) or name.endswith(_STEERING_ENDS))

"""Which of a request's fields go upstream.

litellm, here or in a gateway behind us, takes its own settings from the same place as the model's:
`api_base` would send our key to the caller's URL, and `mock_response` would forge a reply.
"""

import re

from middleware.errors import ApiError
from middleware.support import Json, word_set
from middleware.wire import OPENAI_FIELDS, Outbound

from .protection import check_field_count, is_protective, names_gateway_checks, refuse_protection

# Not OpenAI's, but they only tune the model, and litellm translates them.
TUNING = word_set("thinking top_k cache_control")

# A provider that lacks one of these goes without: it is only a hint, or has the value that changes nothing.
HINTS = word_set("""metadata prompt_cache_key prompt_cache_options prompt_cache_retention safety_identifier
    seed service_tier store user""")
_NEUTRAL: Json = {"frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "top_logprobs": 0}
_NEUTRAL |= {"logit_bias": {}, "n": 1, "parallel_tool_calls": True, "modalities": ["text"]}

# Fields that could change where a request goes, who pays for it, or what the model is given.
_STEERING = word_set("""additional_drop_params allowed_openai_params base_model cache caching conversation
    deployment_id drop_params guardrails input instructions messages model_id model_info model_list models
    no-log organization preset previous_response_id project prompt prompt_id provider region_name retry_policy
    route router_settings_override ssl_verify tags tools user_config""")
_STEERING_STARTS = tuple(
    word_set("""api_ arize_ aws_ azure_ client_ extra_ gcs_ langfuse_ langsmith_ litellm_
    mock_ oci_ s3_ tenant_ vertex_ watsonx_""")
)
_STEERING_ENDS = tuple(
    word_set("""_base _endpoint _host _key _per_second _per_token _provider _secret _url
    callback callbacks fallback_dict fallbacks headers retries timeout""")
)

_refuses_max_tokens = re.compile(r"(^|/)(gpt-[5-9]|o\d)").search


def split_fields(
    body: Json, defined: frozenset[str], provider: str, through_litellm: bool = False
) -> tuple[Json, Json]:
    """The fields that an API has `defined`, and others that are safe to hand to a server.

    The rest are dropped. Raises ApiError if one of those asks for protection.
    """
    check_field_count(body)
    standard: Json = {}
    others: Json = {}
    dropped: Json = {}
    for name, value in body.items():
        if name in defined and name != "moderation":  # litellm passes that one on only among the others.
            standard[name] = value
        elif name == "conversation":  # Ours to resolve.
            continue
        elif is_protective(name) and not _is_sure_to_arrive(name, provider, through_litellm):
            dropped[name] = value
        elif name == "moderation" or _may_pass(name, value, defined, provider):
            others[name] = value
        else:
            dropped[name] = value

    if tools := standard.get("tools"):
        _refuse_gateway_tools(tools, provider)
    metadata = standard.get("metadata")
    if isinstance(metadata, dict):  # OpenAI's values are text. litellm routes by the rest.
        check_field_count(metadata)
        standard["metadata"] = {key: value for key, value in metadata.items() if isinstance(value, str)}
        dropped["metadata"] = {key: value for key, value in metadata.items() if not isinstance(value, str)}
    if dropped or others:
        unsure = {
            name: value
            for name, value in others.items()
            if not _is_sure_to_arrive(name, provider, through_litellm)
        }
        refuse_protection(dropped | unsure)
    return standard, others


def is_dispensable(name: str, value: object) -> bool:
    """Whether a provider that lacks this field can go without it."""
    if name in _NEUTRAL:
        return bool(value == _NEUTRAL[name])
    return name in HINTS


def with_defaults(fields: Json, params: Json, format: Outbound) -> Json:
    """A request's fields over its route's `params`, less those that belong to another API."""
    if not params:
        return fields
    of_other_apis = OPENAI_FIELDS - format.fields
    defaults = {name: value for name, value in params.items() if name not in of_other_apis}
    return format.with_defaults(fields, defaults, params)


def with_limit_named_for(provider: str, model: str, fields: Json) -> Json:
    """Chat fields of our making. OpenAI's newer models refuse the old name, and many servers the new."""
    if provider != "openai" or "max_tokens" not in fields or not _refuses_max_tokens(model):
        return fields
    renamed = dict(fields)
    renamed["max_completion_tokens"] = renamed.pop("max_tokens")
    return renamed


def _is_sure_to_arrive(name: str, provider: str, through_litellm: bool) -> bool:
    """litellm drops fields that it does not know when it translates, even from chat to Responses."""
    if provider == "litellm_proxy":
        return True
    if name == "moderation":
        return provider == "openai"
    return provider == "openai" and not through_litellm


def _may_pass(name: str, value: object, defined: frozenset[str], provider: str) -> bool:
    if provider == "litellm_proxy":
        return name in TUNING or names_gateway_checks(name, value)
    folded = name.casefold()  # A server that is written in Go, such as Ollama, takes `Model` for `model`.
    return folded not in defined and not could_steer(folded)


def could_steer(name: str) -> bool:
    if name == "client_metadata":  # OpenAI's own, though not in its documentation.
        return False
    return name in _STEERING or name.startswith(_STEERING_STARTS) or name.endswith(_STEERING_ENDS)


def _refuse_gateway_tools(tools: list[Json], provider: str) -> None:
    if any(str(tool.get("server_url")).startswith("litellm_proxy") for tool in tools):
        raise ApiError(400, "A LiteLLM gateway's own MCP servers are not available here.", "unsupported")
    # Where a provider lacks this tool, litellm itself calls whichever model and address the client names.
    if provider != "anthropic" and any(str(tool.get("type")).startswith("advisor_") for tool in tools):
        raise ApiError(400, "The advisor tool is available only on an anthropic/ route.", "unsupported")

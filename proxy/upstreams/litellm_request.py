"""The arguments of a litellm call. A client's body is never passed on as it is."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import litellm

from middleware.errors import ApiError
from middleware.messages import calls_of
from middleware.prompt import MemoryPrompt, Prompt
from middleware.support import Json, loads, offload
from middleware.turn import TurnRequest

from ..providers.fields import TUNING, is_dispensable, split_fields, with_defaults
from ..providers.protection import with_route_body
from ..providers.rules import is_claude, make_ids_unique
from .endpoint import Endpoint
from .litellm_claude import cache_points, ready_for_markers

_OPENAI_LIKE = {"openai", "azure", "openrouter", "litellm_proxy", *litellm.openai_compatible_providers}
_TAKE_METADATA = ("openai", "azure", "litellm_proxy")
# These would sign in with the server's own cloud credentials.
_USE_CLOUD_CREDENTIALS = (
    "bedrock",
    "vertex",
    "sagemaker",
    "watsonx",
    "oci",
    "databricks",
    "snowflake",
    "sap",
)
# A whole pair, or the half that is left when a client cuts an emoji in two. An escaped backslash is skipped.
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")
_may_have_surrogates = re.compile(rb"\\ud").search  # Twice as quick as `in`, since "d" is so common.


class Parts(NamedTuple):
    """What is known of a call, from which each API completes its arguments."""

    endpoint: Endpoint
    provider: str  # As litellm names it.
    request: TurnRequest
    prompt: Prompt
    body: bytes  # The prompt, encoded with the standard fields.
    standard: Json  # The request's fields that its API defines, less `metadata`.
    others: Json
    metadata: Json | None  # litellm would take it for its own.


Complete = Callable[[Json, Parts], None]
"""Adds to the arguments what only one API needs."""


async def arguments_for(endpoint: Endpoint, request: TurnRequest, prompt: Prompt, complete: Complete) -> Json:
    format = request.api.outbound
    provider, _ = _describe(endpoint.model)
    _check_credentials(endpoint, provider)
    _check_references(endpoint, request, provider)
    standard, others = split_fields(request.body, format.fields, provider, through_litellm=True)
    metadata = standard.pop("metadata", None)
    body = await prompt.encode(standard, format, endpoint.rules)
    fields: Json = await offload(request.is_heavy, lambda: _load_mended(body))
    fields = {key: value for key, value in fields.items() if value is not None}
    if provider not in _OPENAI_LIKE:
        fields |= {key: others[key] for key in TUNING.intersection(others)}
    arguments: Json = {"max_retries": 0} | with_defaults(fields, endpoint.params, format)
    complete(arguments, Parts(endpoint, provider, request, prompt, body, standard, others, metadata))
    return arguments | _address(endpoint, provider)


def complete_for_openai(arguments: Json, parts: Parts) -> None:
    """For a request in any of OpenAI's APIs."""
    endpoint, provider, others = parts.endpoint, parts.provider, parts.others
    if parts.metadata and provider in _TAKE_METADATA and endpoint.speaks(parts.request.api.outbound):
        others = others | {"metadata": parts.metadata}
    if others and provider in _OPENAI_LIKE:
        arguments["extra_body"] = with_route_body(others, arguments.get("extra_body", {}))
    _, supported = _describe(endpoint.model)
    unsupported = (key for key in parts.standard if key not in supported)
    if dropped := [key for key in unsupported if is_dispensable(key, parts.standard[key])]:
        arguments["additional_drop_params"] = [*dropped, *arguments.get("additional_drop_params", ())]
    if is_claude(provider, endpoint.model):
        _complete_for_claude(arguments, parts)


def complete_for_messages(arguments: Json, parts: Parts) -> None:
    """litellm filters the betas by what each cloud takes."""
    arguments["extra_headers"] = parts.request.headers.for_provider | arguments.get("extra_headers", {})
    if parts.metadata and "user_id" in parts.metadata:
        arguments["metadata"] = {"user_id": parts.metadata["user_id"]}


def _complete_for_claude(arguments: Json, parts: Parts) -> None:
    if arguments.get("tools") == []:
        del arguments["tools"]  # Or litellm may not add the one that earlier calls need.
    if not isinstance(prompt := parts.prompt, MemoryPrompt):
        return
    messages = arguments.get("messages", [])
    make_ids_unique(messages)
    points = cache_points(parts.request, prompt, parts.body, lists_system=bool(messages))
    if points and "cache_control_injection_points" not in arguments:
        arguments["cache_control_injection_points"] = points
        if messages and parts.provider not in _OPENAI_LIKE:
            ready_for_markers(messages, len(prompt.system))


def _address(endpoint: Endpoint, provider: str) -> Json:
    api_key = endpoint.api_key
    if not api_key and endpoint.api_base and provider in ("openai", "custom_openai", "litellm_proxy"):
        api_key = "none"  # OpenAI's client insists on a key, even for a server that wants none.
    if not api_key and endpoint.api_base and provider == "anthropic" and _missing_key(endpoint.model):
        api_key = "none"
    return {
        "model": endpoint.model,
        "api_base": endpoint.api_base,
        "api_key": api_key,
        "timeout": endpoint.timeout * 2,  # Our own deadline comes first.
    }


def _check_credentials(endpoint: Endpoint, provider: str) -> None:
    if endpoint.forwarded and provider.startswith(_USE_CLOUD_CREDENTIALS):
        raise ApiError(400, f"A forwarded key cannot be used with the provider {provider}.", "unsupported")
    is_configured = endpoint.api_key or endpoint.api_base or endpoint.params
    if not is_configured and (missing := _missing_key(endpoint.model)):
        raise endpoint.missing_key(missing)


def _check_references(endpoint: Endpoint, request: TurnRequest, provider: str) -> None:
    """Raises ApiError if the request refers to a response that neither we nor the provider would have."""
    api, body = request.api, request.body
    keeps_responses = provider in ("openai", "azure") and endpoint.speaks(api.outbound)
    if request.has_memory or keeps_responses:
        return
    if api.previous(body) or api.references(body):
        message = "This provider keeps no responses, so referring to one needs X-Conversation-Id."
        raise ApiError(400, message, "unsupported")


@lru_cache(1024)
def _describe(model: str) -> tuple[str, frozenset[str]]:
    """A model's provider, and the parameters that it takes."""
    try:
        name, provider, _, _ = litellm.get_llm_provider(model)
    except litellm.exceptions.BadRequestError:
        message = f"No provider is known for the model {model!r}. Put one before it, as in `openai/{model}`."
        raise ApiError(404, message, "model_not_found") from None
    return provider, frozenset(litellm.get_supported_openai_params(name, provider) or ())


@lru_cache(1024)
def _missing_key(model: str) -> str:
    missing = litellm.utils.validate_environment(model)["missing_keys"]
    return " or ".join(name for name in missing if name.endswith("_API_KEY"))


def _load_mended(body: bytes) -> Json:
    """A call's arguments are JSON within JSON, and litellm parses them too."""
    fields: Json = loads(mend_surrogates(body))
    if rb"\\ud" in body:
        for call in chain.from_iterable(map(calls_of, fields.get("messages", ()))):
            if arguments := (call.get("function") or {}).get("arguments"):
                call["function"]["arguments"] = mend_surrogates(arguments.encode()).decode()
    return fields


def mend_surrogates(data: bytes) -> bytes:
    """JSON with each half of a surrogate pair replaced, since litellm cannot encode one."""
    if not _may_have_surrogates(data):
        return data
    return _ESCAPES.sub(lambda match: rb"\ufffd" if match[1] else match[0], data)

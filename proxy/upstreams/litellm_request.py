"""The arguments of a litellm call. A client's body is never passed on as it is."""

import re
from functools import lru_cache
from typing import Any

import litellm

from middleware.errors import ApiError
from middleware.prompt import MemoryPrompt, Prompt
from middleware.support import Json, loads, offload
from middleware.turn import TurnRequest
from middleware.wire import CHAT_OUT

from ..providers.fields import TUNING, is_dispensable, split_fields, with_defaults
from ..providers.protection import with_route_body
from ..providers.rules import is_claude, make_ids_unique
from .endpoint import Endpoint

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


async def arguments_for(endpoint: Endpoint, request: TurnRequest, prompt: Prompt) -> Json:
    format = request.api.outbound
    provider, supported = _describe(endpoint.model)
    _check_credentials(endpoint, provider)
    _check_references(endpoint, request, provider)
    standard, others = split_fields(request.body, format.fields, provider, through_litellm=True)
    metadata = standard.pop("metadata", None)  # litellm would take it for its own.
    data = await prompt.encode(standard, format, endpoint.rules)
    fields: Json = await offload(request.is_heavy, lambda: loads(mend_surrogates(data)))
    fields = {key: value for key, value in fields.items() if value is not None}
    if provider not in _OPENAI_LIKE:
        fields |= {key: others[key] for key in TUNING.intersection(others)}
    arguments: Json = {"max_retries": 0} | with_defaults(fields, endpoint.params, format)

    is_bridged = format is endpoint.lacks
    if format.carries_blocks:
        return arguments | _beside_messages(request, arguments, metadata) | _address(endpoint, provider)
    if metadata and provider in _TAKE_METADATA and not is_bridged:
        others["metadata"] = metadata
    if others and provider in _OPENAI_LIKE:
        arguments["extra_body"] = with_route_body(others, arguments.get("extra_body", {}))
    dropped = [key for key, value in standard.items() if key not in supported and is_dispensable(key, value)]
    if dropped:
        arguments["additional_drop_params"] = [*dropped, *arguments.get("additional_drop_params", ())]
    if arguments.get("tools") == [] and is_claude(provider, endpoint.model):
        del arguments["tools"]  # Or litellm may not add the one that earlier calls need.
    if isinstance(prompt, MemoryPrompt) and is_claude(provider, endpoint.model):
        make_ids_unique(arguments.get("messages", []))
        points = cache_points(request, prompt, data)
        if points and "cache_control_injection_points" not in arguments:
            arguments["cache_control_injection_points"] = points
            if provider not in _OPENAI_LIKE and "messages" in arguments:
                _ready_for_markers(arguments["messages"], len(prompt.system))
    return arguments | _address(endpoint, provider)


def _beside_messages(request: TurnRequest, arguments: Json, metadata: Json | None) -> Json:
    """What else goes with a Messages request. litellm filters the betas by what each cloud takes."""
    fields: Json = {"extra_headers": request.headers.for_provider | arguments.get("extra_headers", {})}
    if metadata and "user_id" in metadata:
        fields["metadata"] = {"user_id": metadata["user_id"]}
    return fields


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
    keeps_responses = provider in ("openai", "azure") and api.outbound is not endpoint.lacks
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


def cache_points(request: TurnRequest, prompt: MemoryPrompt, body: bytes) -> list[dict[str, Any]]:
    """Where Claude is to cache: after the system prompt, at the end, and before any recalled turns.

    Nowhere if the `body` to send has the client's own markers, or if the prompt's start moves with each turn.
    """
    has_markers = b'"cache_control"' in body or "cache_control" in request.body
    if has_markers or request.route.policy.policy == "window":
        return []
    places: list[dict[str, Any]] = []
    if len(prompt.system) == 1:
        places.append({"role": "system"})
    elif prompt.system and request.api.outbound is CHAT_OUT:
        places.append({"index": len(prompt.system) - 1})
    places.append({"index": -1})
    has_lasting_turns = prompt.preamble or prompt.digest or prompt.history
    if prompt.recalled and has_lasting_turns:  # The next prompt will lack the two messages of recall.
        places.append({"index": -len(prompt.open.messages) - 3})
    return [{"location": "message", **place} for place in places]


def _ready_for_markers(messages: list[Json], system_length: int) -> None:
    """litellm loses a developer message's marker, and puts that of a result in parts inside the result."""
    for message in messages[:system_length]:
        if message["role"] == "developer":
            message["role"] = "system"
    if messages[-1]["role"] == "tool":
        messages[-1]["cache_control"] = {"type": "ephemeral"}


def mend_surrogates(data: bytes) -> bytes:
    """JSON with each half of a surrogate pair replaced, since litellm cannot encode one."""
    if rb"\ud" not in data:
        return data
    return _ESCAPES.sub(lambda match: rb"\ufffd" if match[1] else match[0], data)

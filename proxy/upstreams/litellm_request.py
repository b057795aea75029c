"""The arguments of a litellm call. A client's body is never passed on as it is."""

import re
from functools import lru_cache
from typing import Any

import litellm

from middleware.call import Call
from middleware.errors import ApiError
from middleware.prompt.prompt import Prompt
from middleware.support.json import Json, loads
from middleware.support.work import offload

from ..providers.catalog import look_up
from ..providers.fields import TUNING, is_dispensable, split_fields, with_defaults
from ..providers.rules import is_claude, make_ids_unique
from .base import Upstream

_OPENAI_LIKE = {"openai", "azure", "openrouter", "litellm_proxy", *litellm.openai_compatible_providers}
# These would sign in with the server's own cloud credentials.
_AMBIENT = ("bedrock", "vertex", "sagemaker", "watsonx", "oci", "databricks", "snowflake", "sap")
# A whole pair, or the half that is left when a client cuts an emoji in two. An escaped backslash is skipped.
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")


async def arguments(upstream: Upstream, call: Call) -> Json:
    api = call.dialect.name
    provider, supported = _describe(upstream.model)
    _check(upstream, call, provider)
    standard, others = split_fields(call.body, api, provider)
    metadata = standard.pop("metadata", None)  # litellm would take it for its own.
    dropped = [key for key, value in standard.items() if key not in supported and is_dispensable(key, value)]
    data = await call.encode(standard)
    fields: Json = await offload(call.heavy, lambda: loads(_mend_surrogates(data)))
    fields = {key: value for key, value in fields.items() if value is not None}
    if provider not in _OPENAI_LIKE:
        fields |= {key: others[key] for key in TUNING.intersection(others)}
    given: Json = {"max_retries": 0} | with_defaults(fields, upstream.params, api)

    if metadata and provider in ("openai", "azure", "litellm_proxy") and not upstream.translates(api):
        others["metadata"] = metadata
    if others and provider in _OPENAI_LIKE:
        given["extra_body"] = others | given.get("extra_body", {})
    if dropped and api != "embeddings":
        given["additional_drop_params"] = [*dropped, *given.get("additional_drop_params", ())]
    if api == "responses" and upstream.chat_only:
        given["use_chat_completions_api"] = True
    elif api == "responses" and provider in ("openai", "azure"):
        _introduce(upstream.model, provider)
    if call.prompt and is_claude(provider, upstream.model):
        make_ids_unique(given.get("messages", []))
        marked = b'"cache_control"' in data or "cache_control" in others
        if not marked and call.profile.policy.policy != "window":
            given.setdefault("cache_control_injection_points", _cache_points(call.prompt))

    # OpenAI's client insists on a key, even for a server that wants none.
    keyless = upstream.api_base and provider in ("openai", "custom_openai", "litellm_proxy")
    address = {"api_base": upstream.api_base, "api_key": upstream.api_key or ("none" if keyless else None)}
    return given | address | {"model": upstream.model, "timeout": upstream.timeout * 2}


def _check(upstream: Upstream, call: Call, provider: str) -> None:
    if upstream.forwarded and provider.startswith(_AMBIENT):
        raise ApiError(400, f"A forwarded key cannot be used with the provider {provider}.", "unsupported")
    configured = upstream.api_key or upstream.api_base or upstream.params
    if not configured and (missing := _missing_key(upstream.model)):
        raise upstream.missing_key(missing)
    resolved = call.prompt or (provider in ("openai", "azure") and not upstream.chat_only)
    if not resolved and (call.dialect.previous(call.body) or call.dialect.references(call.body)):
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
def _introduce(model: str, provider: str) -> None:
    """For a model that it does not know, litellm waits for the whole response and then fakes a stream."""
    if not look_up(model).litellm_provider:
        litellm.register_model({model: {"litellm_provider": provider, "mode": "chat"}})


@lru_cache(1024)
def _missing_key(model: str) -> str:
    missing = litellm.utils.validate_environment(model)["missing_keys"]
    return " or ".join(name for name in missing if name.endswith("_API_KEY"))


def _cache_points(prompt: Prompt) -> list[dict[str, Any]]:
    """After the system prompt, at the end, and before recalled turns, which the next prompt lacks."""
    places: list[dict[str, Any]] = [{"role": "system"}] * (len(prompt.system) == 1) + [{"index": -1}]
    if prompt.recalled and prompt.history:
        places.append({"index": -len(prompt.open) - 3})
    return [{"location": "message", **place} for place in places]


def _mend_surrogates(data: bytes) -> bytes:
    """litellm cannot encode half a pair."""
    return _ESCAPES.sub(lambda match: rb"\ufffd" if match[1] else match[0], data) if rb"\ud" in data else data

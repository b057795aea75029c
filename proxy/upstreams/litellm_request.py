"""The arguments of a litellm call. A client's body is never passed on as it is."""

import re
from functools import lru_cache
from typing import Any

import litellm

from middleware.call import Call
from middleware.errors import ApiError
from middleware.turn.prompt import Prompt
from middleware.wire.codec import Json, loads
from middleware.work import offload

from ..catalog import look_up
from ..fields import HINTS, TUNING, defaults_for, split_fields
from ..providers import is_claude, make_ids_unique
from .base import Upstream

_OPENAI_LIKE = {"openai", "azure", "openrouter", *litellm.openai_compatible_providers}
# These would sign in with the server's own cloud credentials.
_AMBIENT = ("bedrock", "vertex", "sagemaker", "watsonx", "oci", "databricks", "snowflake", "sap")
# A whole pair, or the half that is left when a client cuts an emoji in two. An escaped backslash is skipped.
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")


async def arguments(upstream: Upstream, call: Call) -> Json:
    api = call.dialect.name
    provider, supported = _describe(upstream.model)
    _check(upstream, call, provider)
    standard, others = split_fields(call.body, api)
    data = await call.encode(standard)
    given: Json = await offload(call.heavy, lambda: loads(_mend_surrogates(data)))
    given = {key: value for key, value in given.items() if value is not None}

    extra = {
        key: given.pop(key) for key in ("metadata",) if key in given
    }  # litellm would keep it for itself.
    if provider in _OPENAI_LIKE:
        extra |= {key: value for key, value in others.items() if provider != "litellm_proxy" or key in TUNING}
    else:
        given |= {key: value for key, value in others.items() if key in TUNING}
    if provider not in ("openai", "azure", "litellm_proxy") or upstream.translates(api):
        extra.pop("metadata", None)
    if api == "chat":
        given = {
            key: value
            for key, value in given.items()
            if key not in HINTS or key in supported or key == "stream_options"
        }
    given = {"max_retries": 0} | defaults_for(upstream.params, api) | given
    if extra:
        given["extra_body"] = extra | given.get("extra_body", {})
    if api == "responses":
        if provider in ("openai", "azure"):
            _introduce(upstream.model, provider)
        given["additional_drop_params"] = [
            *sorted(HINTS - supported),
            *given.get("additional_drop_params", ()),
        ]
        if upstream.chat_only:
            given["use_chat_completions_api"] = True
    if call.prompt and is_claude(provider, upstream.model):
        make_ids_unique(given.get("messages", []))
        if (
            call.profile.policy.policy != "window"
            and b'"cache_control"' not in data
            and "cache_control" not in others
        ):
            given.setdefault("cache_control_injection_points", _cache_points(call.prompt))
    # Without a key, litellm would send OpenAI's to this other server.
    key = upstream.api_key or ("none" if provider == "openai" else None)
    return given | {
        "model": upstream.model,
        "api_base": upstream.api_base,
        "api_key": key,
        "timeout": upstream.timeout * 2,
    }


def _check(upstream: Upstream, call: Call, provider: str) -> None:
    if upstream.forwarded and provider.startswith(_AMBIENT):
        raise ApiError(400, f"A forwarded key cannot be used with the provider {provider}.", "unsupported")
    if not (upstream.api_key or upstream.api_base or upstream.params) and (
        missing := _missing_key(upstream.model)
    ):
        raise upstream.missing_key(missing)
    if any(str(tool.get("server_url")).startswith("litellm_proxy") for tool in call.body.get("tools") or ()):
        raise ApiError(400, "litellm's own MCP servers are not available here.", "unsupported")
    kept_upstream = provider in ("openai", "azure") and not upstream.chat_only
    if not (call.prompt or kept_upstream) and (
        call.dialect.previous(call.body) or call.dialect.references(call.body)
    ):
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

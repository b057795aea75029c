"""Works out how a route reaches a model: the provider, the address, the key and the way there."""

from typing import Literal

from middleware.wire import (
    CHAT_OUT,
    COUNT_OUT,
    INPUT_TOKENS_OUT,
    MESSAGES_OUT,
    OPENAI_FIELDS,
    RESPONSES_OUT,
    Outbound,
)

from ..config import Route
from ..config.environment import variable
from ..providers.catalog import look_up, provider_of
from ..providers.messages import speaks_messages
from ..providers.responses import takes_responses_as_chat
from ..providers.rules import rules_for
from ..providers.ways import RELAYED_PROVIDERS, has_fast_way
from ..upstreams import Endpoint

_OPENAI = ("openai", "text-completion-openai")
_RESPONSES_PREFIX = "openai/responses/"  # litellm's way to say that a model has no chat API.

# Left bare, these providers' models would be misplaced by litellm, or lack the prefix that the relay cuts.
_PREFIXED = (*_OPENAI, "gemini", "vertex_ai", "mistral")


def endpoint_of(name: str, route: Route, model: str) -> Endpoint:
    """`name` is the route's, and `model` has no `*` left to fill in."""
    provider, model = _with_provider(model, route)
    api_base, api_key = _address_and_key(provider, route)
    way = _way(provider, model, route)
    return Endpoint(
        route=name,
        via=way,
        provider=provider,
        model=model,
        api_base=api_base,
        api_key=api_key,
        lacks=_apis_lacked(provider, model, route),
        bridged=_apis_bridged(provider, model, way, route),
        timeout=float(route.timeout),
        params=route.params,
        passed=route.passed,
        rules=rules_for(provider, model, api_base),
    )


def _with_provider(model: str, route: Route) -> tuple[str, str]:
    """A model's provider, and its name as litellm needs it."""
    if model.startswith("models/gemini-"):  # As Google's own listing spells it.
        model = model.removeprefix("models/")
    if "/" in model:
        return model.partition("/")[0], model
    provider = provider_of(model)
    if provider == "gemini" and _is_set_up_for_vertex(route):
        provider = "vertex_ai"
    if provider in _PREFIXED:
        model = f"{provider}/{model}"
    return provider, model


def _is_set_up_for_vertex(route: Route) -> bool:
    if any(name.startswith("vertex_") for name in route.params):
        return True
    if route.api_key or _first_set("GEMINI_API_KEY", "GOOGLE_API_KEY"):
        return False
    return _first_set("VERTEXAI_PROJECT", "GOOGLE_APPLICATION_CREDENTIALS") is not None


def _address_and_key(provider: str, route: Route) -> tuple[str | None, str | None]:
    """The route's own, or the environment's. For other providers, litellm reads the environment itself."""
    if provider == "litellm_proxy":
        api_base = route.api_base or _first_set("LITELLM_PROXY_API_BASE")
        return api_base, route.api_key or _first_set("LITELLM_PROXY_API_KEY")
    # Anyone's server may be an `openai/` route, and must not be sent the key for OpenAI's.
    if provider in _OPENAI and not route.api_base:
        api_base = _first_set("OPENAI_BASE_URL", "OPENAI_API_BASE")
        return api_base, route.api_key or _first_set("OPENAI_API_KEY")
    return route.api_base, route.api_key


def _first_set(*names: str) -> str | None:
    for name in names:
        if value := variable(name):
            return value.strip()
    return None


def _way(provider: str, model: str, route: Route) -> Literal["relay", "fast", "litellm", "echo"]:
    if model == "echo":
        return "echo"
    if route.via == "auto" and has_fast_way(provider, route.params):
        return "fast"
    if provider not in RELAYED_PROVIDERS or model.startswith(_RESPONSES_PREFIX):
        return "litellm"
    if route.via == "litellm" or route.params.keys() - OPENAI_FIELDS:
        return "litellm"
    return "relay"


def _apis_bridged(provider: str, model: str, way: str, route: Route) -> tuple[Outbound, ...]:
    bridged: list[Outbound] = []
    if way in ("relay", "fast") and takes_responses_as_chat(provider, route.chat_only, route.params):
        bridged.append(RESPONSES_OUT)
    if route.chat_only:
        bridged.append(INPUT_TOKENS_OUT)
    if route.chat_only or not speaks_messages(provider, model, is_relayed=way == "relay"):
        bridged += MESSAGES_OUT, COUNT_OUT
    return tuple(bridged)


def _apis_lacked(provider: str, model: str, route: Route) -> tuple[Outbound, ...]:
    if route.chat_only:
        return (RESPONSES_OUT,)
    if provider == "litellm_proxy":  # A LiteLLM gateway bridges by itself.
        return ()
    is_responses_only = model.startswith(_RESPONSES_PREFIX) or look_up(model).mode == "responses"
    return (CHAT_OUT,) if is_responses_only else ()

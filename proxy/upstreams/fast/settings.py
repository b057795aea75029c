"""What the fast ways for chat need to know of a request's settings and its model."""

from functools import lru_cache

import litellm

from middleware.support import Json
from middleware.turn import TurnRequest

from ..endpoint import Endpoint
from .way import NotKnown

_OTHER_REPLIES = ("audio", "function_call", "functions")
_SEARCH_IS_ONLY_COPIED = ("deepseek", "hosted_vllm", "together_ai")  # Codex asks for it in every request.


def plain_chat_settings(endpoint: Endpoint, request: TurnRequest) -> Json:
    """A request over its route's `params`. Raises NotKnown unless it asks for one reply, of text or calls."""
    settings = request.body
    if endpoint.params:
        settings = endpoint.params | {name: value for name, value in settings.items() if value is not None}
    if any(map(settings.get, _OTHER_REPLIES)):
        raise NotKnown
    if settings.get("web_search_options") and endpoint.provider not in _SEARCH_IS_ONLY_COPIED:
        raise NotKnown
    if settings.get("n") not in (None, 1) or settings.get("modalities") not in (None, ["text"]):
        raise NotKnown
    if any(tool.get("type") != "function" for tool in settings.get("tools") or ()):
        raise NotKnown
    return settings


def wants_usage(settings: Json) -> bool:
    """Whether a stream is to end with its usage."""
    return bool((settings.get("stream_options") or {}).get("include_usage"))


@lru_cache(1024)
def bare_model(provider: str, model: str) -> str:
    """A model's name within litellm. Raises NotKnown if litellm takes it for another provider's."""
    name, served_by, _, _ = litellm.get_llm_provider(model)
    if served_by != provider:
        raise NotKnown
    return str(name)

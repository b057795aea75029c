"""How litellm is called for each of the APIs."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import lru_cache
from typing import Any, NamedTuple

import litellm

from middleware.errors import ApiError
from middleware.support import Json
from middleware.wire import CHAT_OUT, EMBEDDINGS_OUT, MESSAGES_OUT, RESPONSES_OUT, Outbound

from ..providers.catalog import look_up
from ..providers.responses import WITH_RESPONSES
from .endpoint import Endpoint
from .litellm_request import Complete, complete_for_messages, complete_for_openai
from .litellm_stream import chat_events, message_events, response_events


class LitellmApi(NamedTuple):
    """One API's function in litellm, and what its arguments and its reply need."""

    call: Callable[..., Awaitable[Any]]
    adapt: Callable[[Json, Endpoint], None] = lambda arguments, endpoint: None  # Changes the arguments.
    events: Callable[[Any, Json], AsyncGenerator[bytes, None]] | None = None
    keeps_nulls: bool = False  # Clients count on the nulls in a whole reply.
    is_tapped: Callable[[Endpoint], bool] = lambda endpoint: True  # The call goes over our connections.
    complete: Complete = complete_for_openai  # Unlike `adapt`, this shapes a fast way's template too.


def _adapt_responses(arguments: Json, endpoint: Endpoint) -> None:
    if not endpoint.speaks(RESPONSES_OUT):
        arguments["use_chat_completions_api"] = True
    elif endpoint.provider == "openai" or endpoint.provider in WITH_RESPONSES:
        _register_if_unknown(endpoint.model, endpoint.provider)


def _adapt_messages(arguments: Json, endpoint: Endpoint) -> None:
    if "max_tokens" not in arguments:
        raise ApiError(400, "The request needs `max_tokens`.", "invalid_value")


def _has_no_rust(endpoint: Endpoint) -> bool:
    """To Anthropic and its clouds, litellm sends Messages from Rust, whatever its settings."""
    return endpoint.provider not in ("anthropic", "azure_ai", "bedrock", "bedrock_mantle", "vertex_ai")


def _adapt_embeddings(arguments: Json, endpoint: Endpoint) -> None:
    """Drops only what the route says to, since litellm lists only the chat parameters of a model."""
    arguments["additional_drop_params"] = endpoint.params.get("additional_drop_params")


@lru_cache(1024)
def _register_if_unknown(model: str, provider: str) -> None:
    """For a model that it does not know, litellm waits for the whole response and then fakes a stream."""
    if not look_up(model).litellm_provider:
        litellm.register_model({model: {"litellm_provider": provider, "mode": "chat"}})


LITELLM_APIS: dict[Outbound, LitellmApi] = {
    CHAT_OUT: LitellmApi(litellm.acompletion, events=chat_events, keeps_nulls=True),
    RESPONSES_OUT: LitellmApi(litellm.aresponses, _adapt_responses, response_events),
    MESSAGES_OUT: LitellmApi(
        litellm.anthropic_messages,
        _adapt_messages,
        message_events,
        is_tapped=_has_no_rust,
        complete=complete_for_messages,
    ),
    EMBEDDINGS_OUT: LitellmApi(litellm.aembedding, _adapt_embeddings),
}

"""The way to every other provider.

Importing litellm takes seconds, so this module is loaded in a thread, and only after `prepare_environment`.
"""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager

import litellm

from middleware.errors import ApiError
from middleware.prompt import Prompt
from middleware.support import Json
from middleware.turn import TurnRequest
from middleware.wire import KeepAlive, Outbound, Reply, Take

from ..config.environment import via_header
from .endpoint import Endpoint, passed_headers
from .estimate import Estimate
from .litellm_apis import LITELLM_APIS
from .litellm_errors import translate
from .litellm_http import Tap, can_be_stopped
from .litellm_request import arguments_for
from .litellm_setup import set_up_litellm
from .litellm_stream import encode
from .outgoing import cannot_add_fields, with_headers

_UNSEEN = "litellm makes this call over connections of its own"


class ViaLitellm:
    """The transport that has litellm translate a request and its reply."""

    def __init__(self) -> None:
        set_up_litellm()

    async def prepare(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> AbstractAsyncContextManager[Reply]:
        format = request.api.outbound
        if format.only_counts:
            return await Estimate().prepare(endpoint, request, prompt, on_life)
        api = LITELLM_APIS[format]
        arguments = await arguments_for(endpoint, request, prompt, api.complete)
        api.adapt(arguments, endpoint)
        if arguments.get("extra_body") and not api.is_tapped(endpoint):
            raise _would_drop_extra_body(endpoint)
        tap = Tap(endpoint, format.max_reply, on_life)
        if not (can_be_stopped() and api.is_tapped(endpoint)):
            _add_without_tap(arguments, endpoint)
            arguments["logger_fn"] = tap.note_details
        return self._call(endpoint, format, arguments, tap)

    @asynccontextmanager
    async def _call(
        self, endpoint: Endpoint, format: Outbound, arguments: Json, tap: Tap
    ) -> AsyncIterator[Reply]:
        api = LITELLM_APIS[format]
        try:
            with tap.attached():
                reply = await api.call(**arguments)
        except Exception as error:  # Providers' code raises anything.
            raise tap.failure or translate(error, endpoint, tap.passed, answered=False) from error
        if not (arguments.get("stream") and api.events):
            body = encode(reply, exclude_none=not api.keeps_nulls)
            yield endpoint.reply(format, body, None, _headers_of(reply, tap, endpoint))
            return
        events = api.events(reply, arguments)

        async def read(take: Take | None = None) -> bytes:
            try:
                event = await anext(events, b"")
            except ApiError:
                raise
            except Exception as error:
                raise tap.failure or translate(error, endpoint, tap.passed, answered=True) from error
            tap.note_event()
            return event

        async with aclosing(reply), aclosing(events):
            with tap.attached():  # For some providers, litellm sends the request only now.
                first_event = await read()
            yield endpoint.reply(format, first_event, read, _headers_of(reply, tap, endpoint))

    async def close(self) -> None:
        await litellm.close_litellm_async_clients()


def _add_without_tap(arguments: Json, endpoint: Endpoint) -> None:
    """litellm can be trusted with the client's headers, but it may drop a field."""
    if endpoint.added_fields:
        raise cannot_add_fields(endpoint, _UNSEEN)
    ours = {"via": via_header()} | arguments.get("extra_headers", {})
    arguments["extra_headers"] = with_headers(ours, endpoint.added_headers)


def _would_drop_extra_body(endpoint: Endpoint) -> ApiError:
    """It may hold a protection that the operator relies on."""
    message = (
        f"The route {endpoint.route!r} has `params.extra_body`, which litellm leaves out of a Messages "
        "request to this provider. Set `chat_only: true` on the route, or use a route without it."
    )
    return ApiError(400, message, "unsupported")


def _headers_of(reply: object, tap: Tap, endpoint: Endpoint) -> dict[str, str]:
    """The provider's headers. Raises ApiError if the call went round the tap, and so lacked some fields."""
    if tap.passed is not None:
        return tap.passed
    if endpoint.added_fields:
        raise cannot_add_fields(endpoint, _UNSEEN)
    in_reply = getattr(reply, "_hidden_params", {}).get("additional_headers")
    kept = in_reply or tap.details.get("response_headers") or {}
    return passed_headers({name.removeprefix("llm_provider-"): str(value) for name, value in kept.items()})

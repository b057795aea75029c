"""Serves the rest of OpenAI's API, which has no memory. `providers/other_calls.py` lists what passes.

A call to a model goes to that model's route, as chat does. A call to what the provider keeps, such as a file,
reaches everything under the provider's key. So it passes only if that key is the caller's alone.
"""

import asyncio
from collections.abc import Coroutine

from msgspec import Struct
from msgspec.structs import replace
from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from middleware.api import unknown_path
from middleware.errors import ApiError
from middleware.history import beyond_token, user_in
from middleware.support import HEAVY_BYTES, Json, offload
from middleware.wire import RESPONSES_IN, conform, parse_body, read_body

from ..config import Config
from ..providers.other_calls import COMPACT, DEFAULT_MODELS, PROVIDERS
from ..routing import Routes
from ..upstreams import Answerer, Endpoint, Form, OtherCall, Transports, pass_on, read_form
from .auth import Caller
from .sharing import Sharing


class _Read(Struct):
    """The fields of a JSON body that we look into."""

    model: str | None = None
    tools: list[Json] | None = None


class OtherCalls:
    """These calls, under one config."""

    def __init__(self, config: Config, routes: Routes, sharing: Sharing, transports: Transports) -> None:
        self._config = config
        self._routes = routes
        self._sharing = sharing
        self._transports = transports

    async def serve(
        self, caller: Caller, path: str, is_kept: bool, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """`path` follows /v1. Raises ApiError for a request that it refuses."""
        if "anthropic-version" in Headers(scope=scope):  # Anthropic has /v1/files too, of another kind.
            raise unknown_path(scope)
        if caller.grant:  # A user's token is for conversations.
            raise beyond_token()
        user = user_in(scope)
        body = await self._read(scope, receive)
        if is_kept and (sharers := self._sharing.for_account(user, scope, body or {})):
            raise _shared(f"/v1{path[:100]} reaches all that is kept at the provider", sharers)
        if path == COMPACT:
            body = _for_compaction(body, caller, self._sharing.for_ids(user, scope, body or {}))

        model = _model_in(body) or DEFAULT_MODELS.get(path, "")
        sets_model = bool(model) or not is_kept
        if sets_model:
            endpoints = self._routes.find(scope["route_name"], model).endpoints
        else:
            endpoints = [self._routes.account(scope["route_name"], caller.forwarded_key is not None)]
        endpoints = _able(endpoints[:1] if is_kept else endpoints, path)
        if caller.forwarded_key:
            endpoints = [replace(each, api_key=caller.forwarded_key, forwarded=True) for each in endpoints]

        query = scope["query_string"].decode("latin-1") if is_kept else ""
        call = OtherCall(scope["method"], path, query, scope["headers"], body, sets_model)
        answerer = scope["answerer"] = Answerer()
        await _while_client_stays(pass_on(call, endpoints, self._transports, answerer, send), receive)

    async def _read(self, scope: Scope, receive: Receive) -> Json | None:
        """A whole body. A form's `model`, which decides where it goes, may come after its files."""
        data = await read_body(scope, receive, self._config.server.max_body)
        if not data:
            return None
        content_type = Headers(scope=scope).get("content-type", "")
        if content_type.lower().startswith("multipart/form-data"):
            return await offload(len(data) > HEAVY_BYTES, lambda: read_form(data, content_type))
        return await parse_body(data, lambda body: conform(body, _Read))


def _model_in(body: Json | None) -> str:
    if not body or not body.get("model"):
        return ""
    if isinstance(body, Form):
        return body["model"][-1].content[:1024].decode(errors="replace")
    return str(body["model"])


def _for_compaction(body: Json | None, caller: Caller, sharers: str | None) -> Json:
    """No stored history is added: the client sends the result back as its own, and it would be doubled."""
    if body is None or isinstance(body, Form) or not (body.get("input") or RESPONSES_IN.previous(body)):
        message = (
            "The request needs an `input` to compact. A stored conversation is kept short by its policy."
        )
        raise ApiError(400, message, "invalid_value")
    RESPONSES_IN.check(body)
    if not sharers:
        return body
    if RESPONSES_IN.previous(body) or RESPONSES_IN.references(body):
        raise _shared("An id of a response or an item reaches what is kept at the provider", sharers)
    return RESPONSES_IN.isolate(body, caller.tenant, has_memory=False)


def _able(endpoints: list[Endpoint], path: str) -> list[Endpoint]:
    """Those that speak OpenAI's protocol. Raises ApiError unless the route's own does."""
    if endpoints[0].provider not in PROVIDERS:
        message = (
            f"The route {endpoints[0].route!r} cannot serve /v1{path[:100]}, which needs OpenAI's protocol: "
            "an openai/ or litellm_proxy/ model, with an `api_base` for any server but OpenAI's."
        )
        raise ApiError(400, message, "unsupported")
    return [endpoint for endpoint in endpoints if endpoint.provider in PROVIDERS]


def _shared(problem: str, sharers: str) -> ApiError:
    message = f"{problem}, and {sharers} share that provider key. Call the provider with a key of your own."
    return ApiError(403, message, "shared_provider_key")


async def _while_client_stays(work: Coroutine[None, None, None], receive: Receive) -> None:
    """Does the work, but cancels it if the client leaves first."""
    task = asyncio.create_task(work)
    departure = asyncio.ensure_future(receive())  # The body has been read, so nothing else can come.
    try:
        await asyncio.wait([task, departure], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()
    finally:
        task.cancel()
        departure.cancel()

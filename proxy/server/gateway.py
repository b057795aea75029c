"""The API under one config. A request goes auth → route → memory → upstream."""

from functools import partial

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from middleware.api import ConversationsApi, unknown_path
from middleware.ask import ask_model
from middleware.call import Asked, Call, Profile, memory_headers, parse_body, read_body
from middleware.errors import ApiError
from middleware.memory import Memory
from middleware.support.json import Json, dumps
from middleware.turn.flow import Flow
from middleware.wire.chat import CHAT
from middleware.wire.dialect import Dialect
from middleware.wire.responses import RESPONSES

from ..config import Config
from ..embeddings import EMBEDDINGS
from ..isolation import isolate
from ..routing import Destination, Routes
from ..telemetry.metrics import Metrics
from ..upstreams import Upstreams
from ..upstreams.relay import VIA
from .auth import Authenticator, Caller

_DIALECTS = {dialect.path: dialect for dialect in (CHAT, RESPONSES, EMBEDDINGS)}


class Gateway:
    """Never changes. A new config makes a new gateway, and running requests finish with the old one."""

    def __init__(self, config: Config, memory: Memory, upstreams: Upstreams, metrics: Metrics) -> None:
        self.config = config
        self.auth = Authenticator(config)
        self.routes = Routes(config)
        self._memory = memory
        self._upstreams = upstreams
        self._metrics = metrics
        self._shared = len(config.auth.keys) > 1
        self._conversations = ConversationsApi(
            memory, lambda scope: scope["tenant"], self._profile, config.server.max_body
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serves /v1/… and /{route}/v1/…. Raises ApiError for a request that it refuses."""
        headers = dict(scope["headers"])
        if VIA.encode() in headers.get(b"via", b""):
            raise ApiError(
                400, "A route leads back to this server. Check `api_base` and OPENAI_BASE_URL.", "loop"
            )
        caller = self.auth.identify(headers)
        route, _, rest = scope["path"].partition("/v1/")
        scope["tenant"], scope["route_name"] = caller.tenant, route[1:]
        path = "/" + rest.rstrip("/")
        if route and route[1:] not in self.config.routes:
            raise ApiError(404, f"There is no route {route[1:100]!r}.", "model_not_found")
        if dialect := _DIALECTS.get(path):
            if scope["method"] != "POST":
                raise unknown_path(scope, wrong_method=True)
            await self._complete(dialect, caller, scope, receive, send)
        elif (path + "/").startswith("/conversations/"):
            await self._conversations(scope, receive, send)
        elif (path + "/").startswith("/models/") and scope["method"] == "GET":
            await Response(dumps(self._models(path[8:])), media_type="application/json")(scope, receive, send)
        else:
            raise unknown_path(scope)

    async def _complete(
        self, dialect: Dialect, caller: Caller, scope: Scope, receive: Receive, send: Send
    ) -> None:
        asked = Asked() if dialect is EMBEDDINGS else memory_headers(scope)
        data = await read_body(scope, receive, self.config.server.max_body)
        body, size = await parse_body(data, dialect.check), len(data)
        del data

        model = body.get("model", "")
        if not (model or scope["route_name"]):
            raise ApiError(400, "The request needs a `model`.", "invalid_value")
        destination = self.routes.resolve(scope["route_name"] or self.routes.name_for(model), model[:256])
        call = scope["call"] = Call.received(dialect, body, size, destination.profile, caller.tenant, asked)
        if self._shared and dialect is RESPONSES:
            call.body = isolate(body, call.has_memory)

        forward = partial(self._upstreams.forward, destination.upstreams, caller.forwarded_key)
        ask = partial(self._ask, destination, model, caller)
        await Flow(self._memory, call, forward, ask, trusted=True)(receive, send)

    async def _ask(self, destination: Destination, model: str, caller: Caller, request: Json) -> str:
        route = destination.profile.name
        if summarizer := destination.profile.policy.summarizer:
            destination = self.routes.resolve(summarizer, model)
        forward = partial(self._upstreams.forward, destination.upstreams, caller.forwarded_key)
        self._metrics.summaries(route).inc()
        with self._metrics.summary_failures(route).count_exceptions(ApiError):
            return await ask_model(forward, destination.profile, model, request)

    def _profile(self, scope: Scope, name: str | None) -> Profile:
        return self.routes.profile(name or scope["route_name"])

    def _models(self, name: str) -> Json:
        if not name:
            return {"object": "list", "data": [self._models(route) for route in self.config.routes]}
        self.routes.name_for(name)
        return {"id": name, "object": "model", "created": 0, "owned_by": "backscroll"}

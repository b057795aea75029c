"""The API under one config. A request goes auth → route → memory → upstream."""

from functools import partial

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from middleware.api import ConversationsApi, unknown_path
from middleware.errors import ApiError
from middleware.memory import Memory
from middleware.support import Json, dumps
from middleware.turn import MemoryHeaders, RouteMemory, TurnReport, TurnRequest, ask_model
from middleware.wire import INBOUND, Inbound, parse_body, read_body

from ..config import Config
from ..routing import Destination, Routes
from ..routing.clients import Clients
from ..telemetry.metrics import Metrics
from ..upstreams import RouteUpstream, Transports
from ..upstreams.relay import VIA
from .auth import Authenticator, Caller


class Gateway:
    """Never changes. A new config makes a new gateway, and running requests finish with the old one."""

    def __init__(self, config: Config, memory: Memory, transports: Transports, metrics: Metrics) -> None:
        self.config = config
        self.auth = Authenticator(config)
        self.routes = Routes(config)
        self._clients = Clients(config)
        self._memory = memory
        self._transports = transports
        self._metrics = metrics
        self._shares_account = len(config.auth.keys) > 1
        self._conversations = ConversationsApi(
            memory, lambda scope: scope["tenant"], self._memory_of, config.server.max_body
        )

    async def serve(self, scope: Scope, receive: Receive, send: Send, arrived: float) -> TurnReport | None:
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
        if api := INBOUND.get(path):
            if scope["method"] != "POST":
                raise unknown_path(scope, wrong_method=True)
            return await self._answer(api, caller, scope, receive, send, arrived)
        if (path + "/").startswith("/conversations/"):
            await self._conversations(scope, receive, send)
        elif (path + "/").startswith("/models/") and scope["method"] == "GET":
            await Response(dumps(self._models(path[8:])), media_type="application/json")(scope, receive, send)
        else:
            raise unknown_path(scope)
        return None

    async def _answer(
        self, api: Inbound, caller: Caller, scope: Scope, receive: Receive, send: Send, arrived: float
    ) -> TurnReport:
        headers = MemoryHeaders.of(scope) if api.has_messages else MemoryHeaders()
        data = await read_body(scope, receive, self.config.server.max_body)
        body, size = await parse_body(data, api.check), len(data)
        del data

        model = body.get("model", "")
        if not (model or scope["route_name"]):
            raise ApiError(400, "The request needs a `model`.", "invalid_value")
        destination = self.routes.resolve(scope["route_name"] or self.routes.name_for(model), model[:256])
        headers, is_side_call = await self._clients.identify(api, scope, body, size, headers)
        route = destination.memory._replace(system=None) if is_side_call else destination.memory
        request = TurnRequest.parse(
            api,
            body,
            size,
            route,
            caller.tenant,
            headers,
            arrived=arrived,
            shares_account=self._shares_account,
        )
        upstream = RouteUpstream(self._transports, destination.endpoints, caller.forwarded_key)
        ask = partial(self._ask_for_summary, destination, model, caller)
        return await self._memory.answer(request, upstream, ask, receive, send)

    async def _ask_for_summary(self, destination: Destination, model: str, caller: Caller, body: Json) -> str:
        route = destination.memory.name
        if summarizer := destination.memory.policy.summarizer:
            destination = self.routes.resolve(summarizer, model)
        upstream = RouteUpstream(self._transports, destination.endpoints, caller.forwarded_key)
        self._metrics.summaries(route).inc()
        with self._metrics.summary_failures(route).count_exceptions(ApiError):
            return await ask_model(upstream, destination.memory, {"model": model, **body})

    def _memory_of(self, scope: Scope, route: str | None) -> RouteMemory:
        return self.routes.memory_of(route or scope["route_name"])

    def _models(self, name: str) -> Json:
        if not name:
            return {"object": "list", "data": [self._models(route) for route in self.config.routes]}
        self.routes.name_for(name)
        return {"id": name, "object": "model", "created": 0, "owned_by": "backscroll"}

"""The API under one config. A request goes auth → route → memory → upstream."""

from functools import partial

from msgspec.structs import replace
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from middleware.api import ConversationsApi, Host, unknown_path
from middleware.errors import ApiError
from middleware.history import Actor, beyond_token, user_in
from middleware.memory import Memory
from middleware.support import Json, dumps
from middleware.turn import MemoryHeaders, RouteMemory, TurnReport, TurnRequest
from middleware.wire import INBOUND, Inbound, parse_body, read_body

from ..config import Config
from ..config.environment import via_header
from ..providers.other_calls import kind_of
from ..routing import Routes
from ..routing.clients import Clients
from ..telemetry.metrics import Metrics
from ..upstreams import Transports
from .accepted_keys import AcceptedKeys, not_yet_accepted
from .auth import Authenticator, Caller
from .models import list_of_models, model_named
from .other_calls import OtherCalls
from .sharing import Sharing
from .tokens import mint_token
from .upstreams import Upstreams, without_echo_of_system


class Gateway:
    """Never changes. A new config makes a new gateway, and running requests finish with the old one."""

    def __init__(
        self,
        config: Config,
        memory: Memory,
        transports: Transports,
        metrics: Metrics,
        accepted_keys: AcceptedKeys,
    ) -> None:
        self.config = config
        self.auth = Authenticator(config, accepted_keys)
        self._via = via_header().encode()
        self.routes = Routes(config)
        self._clients = Clients(config)
        self._sharing = Sharing(config, self._clients)
        self._other_calls = OtherCalls(config, self.routes, self._sharing, transports)
        self._memory = memory
        self._upstreams = Upstreams(self.routes, self.auth, transports, metrics, accepted_keys)
        host = Host("/v1", config.server.max_body, _actor_of, self._memory_of, self._mint_token)
        self._conversations = ConversationsApi(memory, host)

    def identify(self, scope: Scope) -> Caller:
        """Who sent a request. Raises ApiError if it has no valid key, or is one of our own."""
        headers = dict(scope["headers"])
        if self._via in headers.get(b"via", b""):
            raise ApiError(
                400, "A route leads back to this server. Check `api_base` and OPENAI_BASE_URL.", "loop"
            )
        return self.auth.identify(headers)

    async def serve(
        self, caller: Caller, scope: Scope, receive: Receive, send: Send, arrived: float
    ) -> TurnReport | None:
        """Serves /v1/… and /{route}/v1/…. Raises ApiError for a request that it refuses."""
        route, _, rest = scope["path"].partition("/v1/")
        scope["route_name"] = route[1:]
        path = "/" + rest.rstrip("/")
        if route and route[1:] not in self.config.routes:
            raise ApiError(404, f"There is no route {route[1:100]!r}.", "model_not_found")
        api = INBOUND.get(path)
        if api and scope["method"] == "POST":
            return await self._answer(api, caller, scope, receive, send, arrived)
        if self._conversations.serves(path):
            scope["caller"] = caller
            scope["may_see_routes"] = path.endswith("/context") and await self.auth.is_trusted(caller)
            await self._conversations(scope, receive, send)
        elif (path + "/").startswith("/models/") and scope["method"] == "GET":
            models = self._models(path[len("/models/") :], caller)
            await Response(dumps(models), media_type="application/json")(scope, receive, send)
        elif kind := kind_of(scope["method"], path):
            await self._other_calls.serve(caller, path, kind == "kept", scope, receive, send)
        elif path.startswith("/v1/"):
            raise unknown_path(scope, hint="This client adds /v1 itself, so leave it out of the base URL.")
        else:
            raise unknown_path(scope, wrong_method=api is not None)
        return None

    async def _answer(
        self, api: Inbound, caller: Caller, scope: Scope, receive: Receive, send: Send, arrived: float
    ) -> TurnReport:
        headers = MemoryHeaders.of(scope, api) if api.has_messages else MemoryHeaders()
        if caller.grant:
            if not api.has_messages:
                raise beyond_token()
            headers = replace(headers, user=caller.actor(headers.user).user)
        data = await read_body(scope, receive, self.config.server.max_body)
        body, size = await parse_body(data, api.check), len(data)
        del data

        model = body.get("model", "")
        destination = self.routes.find(scope["route_name"], model)
        if caller.grant:
            caller.grant.check_route(destination.memory.name)
            destination = without_echo_of_system(destination)
        headers, is_side_call = await self._clients.identify(api, scope, body, size, headers)
        route = destination.memory._replace(system=None) if is_side_call else destination.memory
        request = TurnRequest.parse(
            api,
            body,
            size,
            self._upstreams.with_embedder(route, caller, scope["headers"]),
            caller.tenant,
            headers,
            arrived=arrived,
            shares_account=bool(self._sharing.for_ids(headers.user, scope, body)),
            is_confined=bool(caller.grant),
        )
        upstream = await self._upstreams.for_answer(destination, caller, scope["headers"])
        scope["answerer"] = upstream.answerer
        summary_model = partial(self._upstreams.for_summaries, destination, model, caller, scope["headers"])
        return await self._memory.answer(request, upstream, summary_model, receive, send, scope.get("line"))

    def _memory_of(self, scope: Scope, route: str | None) -> RouteMemory:
        if not scope["may_see_routes"]:
            raise not_yet_accepted()
        caller: Caller = scope["caller"]
        memory = self.routes.memory_of(route or scope["route_name"] or self._routes_of(caller)[0])
        if caller.grant:
            caller.grant.check_route(memory.name)
        return self._upstreams.with_embedder(memory, caller, scope["headers"])

    def _models(self, name: str, caller: Caller) -> Json:
        if not name:
            return list_of_models(self._routes_of(caller))
        route = self.routes.name_for(name)
        if caller.grant:
            caller.grant.check_route(route)
        return model_named(name)

    def _routes_of(self, caller: Caller) -> list[str]:
        if caller.grant and caller.grant.routes:
            return caller.grant.routes
        return list(self.config.routes)

    async def _mint_token(self, scope: Scope, user: str, terms: Json) -> Json:
        caller: Caller = scope["caller"]
        return await mint_token(caller.key, caller.tenant, user, terms, self.config.routes)


def _actor_of(scope: Scope) -> Actor:
    caller: Caller = scope["caller"]
    return caller.actor(user_in(scope))

"""Gives a request the models that it may need, with its caller's credentials and rights."""

from functools import partial

from middleware.errors import ApiError
from middleware.support import Json
from middleware.turn import Answer, Embedder, RouteMemory, SummaryModel, ask_for_embeddings, ask_model
from middleware.wire import Headers

from ..routing import Destination, Routes
from ..telemetry.metrics import Metrics
from ..upstreams import RouteUpstream, Transports
from .accepted_keys import AcceptedKeys, not_yet_accepted
from .auth import Authenticator, Caller


class Upstreams:
    """The model that answers, the one that summarises and the one that embeds, under one config."""

    def __init__(
        self,
        routes: Routes,
        auth: Authenticator,
        transports: Transports,
        metrics: Metrics,
        accepted_keys: AcceptedKeys,
    ) -> None:
        self._routes = routes
        self._auth = auth
        self._transports = transports
        self._metrics = metrics
        self._accepted_keys = accepted_keys

    async def for_answer(self, destination: Destination, caller: Caller, headers: Headers) -> RouteUpstream:
        endpoints = destination.endpoints
        if caller.is_verified:
            return RouteUpstream(self._transports, endpoints, caller.forwarded_key, headers)
        has_echo = any(endpoint.via == "echo" for endpoint in endpoints)
        if has_echo and not await self._auth.is_trusted(caller):  # The echo model takes any key.
            if endpoints[0].via == "echo":
                raise not_yet_accepted()
            endpoints = without_echo_of_system(destination).endpoints
        on_accepted = partial(self._accepted_keys.add, caller.tenant)
        return RouteUpstream(self._transports, endpoints, caller.forwarded_key, headers, on_accepted)

    async def for_summaries(
        self, conversation: Destination, model: str, caller: Caller, headers: Headers
    ) -> SummaryModel:
        route = conversation.memory
        destination = self._routes.for_summaries(route.policy.summarizer or route.name, model[:256])
        upstream = await self.for_answer(destination, caller, headers)

        async def ask(body: Json) -> Answer:
            self._metrics.summaries(route.name).inc()
            failures = self._metrics.summary_failures(route.name)
            with failures.count_exceptions(ApiError):
                answer = await ask_model(upstream, destination.memory, {"model": model, **body})
            if answer.is_cut_off or not answer.text:
                failures.inc()
            return answer

        return SummaryModel(destination.memory.rules.model, destination.memory.context_window, ask)

    def with_embedder(self, route: RouteMemory, caller: Caller, headers: Headers) -> RouteMemory:
        if not (name := route.policy.embeddings):
            return route
        ask = partial(self._ask_for_embeddings, name, caller, headers)
        return route._replace(embedder=Embedder(name, ask))

    async def _ask_for_embeddings(self, name: str, caller: Caller, headers: Headers, body: Json) -> bytes:
        """A fallback's vectors would be of no use. A local model takes any key, so it vouches for none."""
        destination = self._routes.resolve(name, name)
        upstream = RouteUpstream(self._transports, destination.endpoints[:1], caller.forwarded_key, headers)
        return await ask_for_embeddings(upstream, destination.memory, body)


def without_echo_of_system(destination: Destination) -> Destination:
    """The echo model shows the route's system prompt. It may be a fallback too."""
    memory, endpoints = destination
    if endpoints[0].via == "echo":
        return Destination(memory._replace(system=None), endpoints)
    return Destination(memory, [endpoint for endpoint in endpoints if endpoint.via != "echo"])

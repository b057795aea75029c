"""Finds a request's route, and the endpoints that the route leads to."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from middleware.errors import ApiError
from middleware.turn import RouteMemory

from ..config import Config, is_glob
from ..providers.catalog import look_up, providers
from ..providers.other_calls import PROVIDERS
from ..providers.packages import missing_package
from ..providers.shaping import without_shaping
from ..upstreams import Endpoint
from .access import endpoint_of

# Some providers read a URL or a path from a model's name, and two would start a login on the server.
_SAFE_NAME = re.compile(r"(?!.*(\.\.|:/|//))(?!github_copilot/|chatgpt/)\w[\w.:@+/-]{0,199}", re.ASCII)


class Destination(NamedTuple):
    """Where a request goes, and with what memory."""

    memory: RouteMemory
    endpoints: list[Endpoint]  # The route's own, then its fallbacks.


class Routes:
    """The routes of one config. `resolve(name, model)` gives a request's destination."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.resolve = lru_cache(1024)(self._resolve)
        self.for_summaries = lru_cache(1024)(self._for_summaries)

    def name_for(self, model: str) -> str:
        """The route with the model's exact name, else the first glob that matches."""
        routes = self._config.routes
        if model in routes:
            return model
        for name in routes:
            if fnmatchcase(model[:256], name):
                return name
        message = f"No route matches the model {model[:100]!r}. The routes are: {', '.join(routes)}."
        raise ApiError(404, message, "model_not_found")

    def find(self, name: str, model: str) -> Destination:
        """A request's destination. `name` is the route in its path, or ""."""
        if not (model or name):
            raise ApiError(400, "The request needs a `model`.", "invalid_value")
        return self.resolve(name or self.name_for(model), model[:256])

    def account(self, name: str, has_own_key: bool) -> Endpoint:
        """For a call with no model: the route in its path, or else the only account that could serve it."""
        if name:
            return self._account_of(name)
        endpoints = [each for each in map(self._account_of, self._config.routes) if each.via != "echo"]
        able = [each for each in endpoints if each.provider in PROVIDERS]
        if has_own_key:  # It could be for any of the providers, and must go to no other.
            is_clear = able == endpoints and not any(map(self._takes_any_provider, self._config.routes))
        else:
            is_clear = True
            able = [each for each in able if each.api_base or each.api_key]
        if not able:
            message = "This call needs a route that speaks OpenAI's protocol and has a key or an `api_base`."
            raise ApiError(400, message, "unsupported")
        accounts = {(each.api_base, None if has_own_key else each.api_key) for each in able}
        if len(accounts) > 1 or not is_clear:
            names = ", ".join(each.route for each in able)
            message = (
                f"This call could be for several providers. Use the base URL /ROUTE/v1, with one of: {names}."
            )
            raise ApiError(400, message, "ambiguous_route")
        return able[0]

    def memory_of(self, name: str | None) -> RouteMemory:
        """The memory of a route or a model, for showing. With no name, that of the first route."""
        model = name or next(iter(self._config.routes))
        if model in self._config.routes:
            return self.example(model).memory
        return self.resolve(self.name_for(model), model).memory

    def example(self, name: str) -> Destination:
        """Where a route leads, whatever model a request might name."""
        return self._destination(name, [self._endpoint(name, name)])

    def need_litellm(self) -> bool:
        """Whether any route is sure to need litellm."""
        with_one_model = (name for name in self._config.routes if "*" not in self._pattern(name))
        return any(self.example(name).endpoints[0].via in ("fast", "litellm") for name in with_one_model)

    def _account_of(self, name: str) -> Endpoint:
        return self._endpoint(name, "openai/*" if self._takes_any_provider(name) else name)

    def _takes_any_provider(self, name: str) -> bool:
        route = self._config.routes[name]
        return self._pattern(name) == "*" and "*" in (name, route.model)

    def _resolve(self, name: str, model: str) -> Destination:
        if not self._serves(name, model):
            message = f"{model[:100]!r} is not a model name that can be used on the route {name!r}."
            raise ApiError(400, message, "model_not_found")
        fallbacks = [other for other in self._config.routes[name].fallbacks if self._serves(other, model)]
        endpoints = [self._endpoint(each, model) for each in (name, *fallbacks)]
        return self._destination(name, _installed(endpoints))

    def _for_summaries(self, name: str, model: str) -> Destination:
        """A route without the `params` that shape answers, and with the least of its endpoints' windows."""
        memory, endpoints = self.resolve(name, model)
        window = min(filter(None, map(self._window_of, endpoints)), default=None)
        return Destination(memory._replace(context_window=window), list(map(_unshaped, endpoints)))

    def _destination(self, name: str, endpoints: list[Endpoint]) -> Destination:
        route, first = self._config.routes[name], endpoints[0]
        window = self._window_of(first)
        memory = RouteMemory(name, route.memory or self._config.memory, first.rules, route.system, window)
        return Destination(memory, endpoints)

    def _window_of(self, endpoint: Endpoint) -> int | None:
        return self._config.routes[endpoint.route].context_window or look_up(endpoint.model).context_window

    def _serves(self, name: str, requested: str) -> bool:
        """Whether a route takes this model. A base URL or a fallback must not widen a route's glob."""
        if "*" not in self._pattern(name):
            return True
        if not _SAFE_NAME.fullmatch(requested):
            return False
        return bool(self._config.routes[name].model) or fnmatchcase(requested, name)

    def _pattern(self, name: str) -> str:
        """A route's model, in which `*` stands for the client's."""
        route = self._config.routes[name]
        if route.model:
            return route.model
        pattern = "*" if is_glob(name) else name
        if route.api_base and not _names_provider(name):
            return f"openai/{pattern}"
        return pattern

    def _endpoint(self, name: str, requested: str) -> Endpoint:
        pattern = self._pattern(name)
        prefix = pattern.partition("*")[0]
        model = pattern.replace("*", requested.removeprefix(prefix))
        return endpoint_of(name, self._config.routes[name], model)


def _unshaped(endpoint: Endpoint) -> Endpoint:
    # Transports tell endpoints apart by the identity of their `rules`, so this one gets its own.
    return replace(endpoint, params=without_shaping(endpoint.params), rules=replace(endpoint.rules))


def _names_provider(name: str) -> bool:
    provider, slash, _ = name.partition("/")
    return bool(slash) and provider in providers()


def _installed(endpoints: list[Endpoint]) -> list[Endpoint]:
    """The endpoints that have the packages they need. If none has, the first one's lack is the error."""
    usable = [endpoint for endpoint in endpoints if not missing_package(endpoint.provider)]
    if not usable:
        problem = missing_package(endpoints[0].provider)
        raise ApiError(400, f"Route {endpoints[0].route!r}: {problem}", "missing_provider_package")
    return usable

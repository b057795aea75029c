"""Finds a request's route, and the upstreams that the route leads to."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from middleware.call import Profile
from middleware.errors import ApiError

from ..config import Config, is_glob
from ..config.environment import variable
from ..providers.catalog import look_up, providers
from ..providers.fields import ALL_STANDARD
from ..providers.rules import target_for
from ..upstreams.base import Upstream

# Some providers read a URL or a path from a model's name, and two would start a login on the server.
_SAFE_NAME = re.compile(
    r"(?!.*(\.\.|:/|//))(?!github_copilot/|chatgpt/)\w[\w.:@+/-]{0,199}", re.ASCII
).fullmatch

_RELAYED = {
    "openai": (("OPENAI_BASE_URL", "OPENAI_API_BASE"), "OPENAI_API_KEY"),
    "litellm_proxy": (("LITELLM_PROXY_API_BASE",), "LITELLM_PROXY_API_KEY"),
}


class Destination(NamedTuple):
    profile: Profile
    upstreams: list[Upstream]  # The route's own, then its fallbacks.


class Routes:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.resolve = lru_cache(1024)(self._resolve)

    def name_for(self, model: str) -> str:
        routes = self._config.routes
        globs = (name for name in routes if fnmatchcase(model[:256], name))
        name = model if model in routes else next(globs, None)
        if name is None:
            message = f"No route matches the model {model[:100]!r}. The routes are: {', '.join(routes)}."
            raise ApiError(404, message, "model_not_found")
        return name

    def profile(self, name: str | None) -> Profile:
        """For showing a route's memory, where there may be no model to go with it."""
        model = name or next(iter(self._config.routes))
        return (
            self.example(model).profile
            if model in self._config.routes
            else self.resolve(self.name_for(model), model).profile
        )

    def example(self, name: str) -> Destination:
        """Where a route leads, whatever model a request might name."""
        return self._destination(name, [self._upstream(name, name)])

    def need_litellm(self) -> bool:
        fixed = (name for name in self._config.routes if "*" not in self._pattern(name))
        return any(self.example(name).upstreams[0].via == "litellm" for name in fixed)

    def _resolve(self, name: str, model: str) -> Destination:
        if not self._serves(name, model):
            message = f"{model[:100]!r} is not a model name that can be used on the route {name!r}."
            raise ApiError(400, message, "model_not_found")
        fallbacks = [other for other in self._config.routes[name].fallbacks if self._serves(other, model)]
        return self._destination(name, [self._upstream(each, model) for each in (name, *fallbacks)])

    def _destination(self, name: str, upstreams: list[Upstream]) -> Destination:
        route, first = self._config.routes[name], upstreams[0]
        window = route.context_window or look_up(first.model).context_window
        profile = Profile(name, route.memory or self._config.memory, first.target, route.system, window)
        return Destination(profile, upstreams)

    def _serves(self, name: str, requested: str) -> bool:
        """A base URL or a fallback reaches a route without matching it, and must not widen it."""
        if "*" not in self._pattern(name):
            return True
        return bool(
            _SAFE_NAME(requested) and (self._config.routes[name].model or fnmatchcase(requested, name))
        )

    def _pattern(self, name: str) -> str:
        """A route's model, in which `*` stands for the client's."""
        route = self._config.routes[name]
        pattern = route.model or ("*" if is_glob(name) else name)
        names_provider = "/" in name and name.partition("/")[0] in providers()
        return f"openai/{pattern}" if route.api_base and not (route.model or names_provider) else pattern

    def _upstream(self, name: str, requested: str) -> Upstream:
        route, pattern = self._config.routes[name], self._pattern(name)
        model = pattern.replace("*", requested.removeprefix(pattern.partition("*")[0]))
        known = look_up(model)
        provider = model.partition("/")[0] if "/" in model else known.litellm_provider
        api_base, api_key = route.api_base, route.api_key
        if provider in _RELAYED:
            model = model if "/" in model else f"{provider}/{model}"
            bases, key = _RELAYED[provider]
            api_base = api_base or next(filter(None, map(variable, bases)), None)
            # Anyone's server may be an `openai/` route, and must not be sent the key for OpenAI's.
            if not (provider == "openai" and route.api_base):
                api_key = api_key or (variable(key) or "").strip()
        relayed = provider in _RELAYED and route.via != "litellm" and route.params.keys() <= ALL_STANDARD
        return Upstream(
            route=name,
            via="echo" if model == "echo" else "relay" if relayed else "litellm",
            provider=provider,
            model=model,
            api_base=api_base,
            api_key=api_key,
            chat_only=route.chat_only,
            responses_only=known.mode == "responses" and not api_base,
            timeout=float(route.timeout),
            params=route.params,
            target=target_for(provider, model, api_base),
        )

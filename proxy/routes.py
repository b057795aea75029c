"""Finds a request's route, and the upstreams that the route leads to."""

import os
import re
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from middleware.call import Profile
from middleware.errors import ApiError

from .catalog import look_up
from .config import Config, is_glob
from .fields import ALL_STANDARD
from .providers import target_for
from .upstreams.base import Upstream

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
        name = (
            model
            if model in routes
            else next((name for name in routes if fnmatchcase(model[:256], name)), None)
        )
        if name is None:
            message = f"No route matches the model {model[:100]!r}. The routes are: {', '.join(routes)}."
            raise ApiError(404, message, "model_not_found")
        return name

    def profile(self, name: str | None) -> Profile:
        """For showing a route's memory, where there may be no model to go with it."""
        model = name or next(iter(self._config.routes))
        return self.resolve(self.name_for(model), "unknown" if is_glob(model) else model).profile

    def need_litellm(self) -> bool:
        fixed = (name for name, route in self._config.routes.items() if not is_glob(route.model or name))
        return any(self.resolve(name, name).upstreams[0].via == "litellm" for name in fixed)

    def _resolve(self, name: str, model: str) -> Destination:
        if not (route := self._config.routes.get(name)):
            raise ApiError(404, f"There is no route {name[:100]!r}.", "model_not_found")
        upstreams = [self._upstream(each, model) for each in (name, *route.fallbacks)]
        window = route.context_window or look_up(upstreams[0].model).context_window
        policy = route.memory or self._config.memory
        return Destination(Profile(name, policy, upstreams[0].target, route.system, window), upstreams)

    def _upstream(self, name: str, requested: str) -> Upstream:
        route = self._config.routes[name]
        model = self._model(name, requested)
        known = look_up(model)
        provider = model.partition("/")[0] if "/" in model else known.litellm_provider
        if provider in _RELAYED and "/" not in model:
            model = f"{provider}/{model}"
        api_base, api_key = route.api_base, route.api_key
        if provider in _RELAYED:
            bases, key = _RELAYED[provider]
            api_base = api_base or next(filter(None, map(os.environ.get, bases)), None)
            # Anyone's server may be an `openai/` route, and must not be sent the key for OpenAI's.
            if not (provider == "openai" and route.api_base):
                api_key = api_key or os.environ.get(key, "").strip()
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

    def _model(self, name: str, requested: str) -> str:
        """A `*` in a route's model stands for the client's."""
        route = self._config.routes[name]
        pattern = route.model or ("*" if is_glob(name) else name)
        if "*" in pattern:
            if not _SAFE_NAME(requested):
                raise ApiError(
                    400, f"{requested[:100]!r} is not a model name that can be used here.", "model_not_found"
                )
            prefix = pattern.partition("*")[0]
            if (route.api_key or route.api_base) and not route.model and not fnmatchcase(requested, name):
                raise ApiError(400, f"The route {name!r} does not serve {requested!r}.", "model_not_found")
            pattern = pattern.replace("*", requested.removeprefix(prefix))
        if route.api_base and not route.model and "/" not in name:
            return "openai/" + pattern.removeprefix("openai/")
        return pattern

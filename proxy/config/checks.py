"""The checks that span several settings. Each raises ConfigError."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from middleware.errors import ConfigError
from middleware.stores import single_process
from middleware.wire import OPENAI_FIELDS

from ..providers.catalog import provider_of
from ..providers.ways import RELAYED_PROVIDERS
from .settings import Config, Route
from .values import is_glob, is_loopback


def check_serving(config: Config) -> None:
    """What matters to a server, and not to a command that only opens the store."""
    server = config.server
    if config.auth.local_only and not is_loopback(server.host):
        raise ConfigError(
            f"server.host: {server.host} can be reached by others, so it needs keys. "
            "Set BACKSCROLL_API_KEY or `auth.keys`, or say `auth: {anonymous: true}`."
        )
    if server.workers > 1 and single_process(config.store.url):
        raise ConfigError(
            "server.workers: this store serves one process. Use sqlite:// or a database server."
        )


def check_routes(config: Config) -> None:
    if not config.routes:
        raise ConfigError('routes: needs at least one, such as `"*": {}`.')
    for name, route in config.routes.items():
        _check_credentials(name, route, config.auth.forward)
        _check_metadata(name, route)
    for place, other in _references(config):
        if other not in config.routes:
            raise ConfigError(
                f"{place}: there is no route `{other}`. Use one of: {', '.join(config.routes)}."
            )
    for place, name in _embedders(config):
        _check_embedder(place, name, config.routes[name])
    _check_order(config)


def _check_embedder(place: str, name: str, route: Route) -> None:
    model = _model_of(name, route)
    if is_glob(model) or model == "echo":
        raise ConfigError(
            f"{place}: the route `{name}` needs one embedding model, such as "
            "`model: openai/text-embedding-3-small`."
        )


def _check_credentials(name: str, route: Route, forwards_keys: bool) -> None:
    if forwards_keys and route.params.keys() & {"extra_headers", "headers"}:
        raise ConfigError(
            f"routes.{name}.params: with `auth.forward`, headers could replace the caller's key."
        )
    client_picks_provider = is_glob(_model_of(name, route)[:1])
    if route.api_key and client_picks_provider:
        raise ConfigError(
            f"routes.{name}: `api_key` could go to any provider. Add a `model` such as `openai/*`."
        )


def _check_metadata(name: str, route: Route) -> None:
    """Only the relay sends `params.metadata`. litellm takes it for its own."""
    if "metadata" not in route.params:
        return
    model = _model_of(name, route)
    provider = model.partition("/")[0] if "/" in model else provider_of(model)
    needs_litellm = route.via == "litellm" or not route.params.keys() <= OPENAI_FIELDS
    if needs_litellm or provider not in RELAYED_PROVIDERS:
        raise ConfigError(
            f"routes.{name}.params: litellm would keep `metadata`. Put it under `params.extra_body`."
        )


def _model_of(name: str, route: Route) -> str:
    if route.model:
        return route.model
    return f"openai/{name}" if route.api_base else name


def _check_order(config: Config) -> None:
    """A glob that comes after a wider one would never be chosen, unless another route refers to it."""
    referred_to = {other for _, other in _references(config)}
    open_ended: list[str] = []
    for name in filter(is_glob, config.routes):
        wider = [earlier for earlier in open_ended if fnmatchcase(name, earlier)]
        if wider and name not in referred_to:
            raise ConfigError(
                f"routes.{name}: `{wider[0]}` comes first and takes all its models. Move it up."
            )
        if not is_glob(name.replace("*", "")):
            open_ended.append(name)


def _references(config: Config) -> Iterator[tuple[str, str]]:
    """Each place that names a route, and the name."""
    yield from _embedders(config)
    if config.memory.summarizer:
        yield "memory.summarizer", config.memory.summarizer
    for name, route in config.routes.items():
        for other in route.fallbacks:
            yield f"routes.{name}.fallbacks", other
        if route.memory and route.memory.summarizer:
            yield f"routes.{name}.memory.summarizer", route.memory.summarizer


def _embedders(config: Config) -> Iterator[tuple[str, str]]:
    """Each place that names a route for recall's embeddings, and the name."""
    policies = {f"routes.{name}.memory": route.memory for name, route in config.routes.items()}
    for place, policy in ({"memory": config.memory} | policies).items():
        if policy and policy.embeddings:
            yield f"{place}.recall.embeddings", policy.embeddings

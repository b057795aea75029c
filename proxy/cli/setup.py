"""Commands that set up and run a server."""

import asyncio
from argparse import Namespace
from pathlib import Path

from msgspec import to_builtins

from middleware.errors import ConfigError
from middleware.history import DEFAULT_TENANT
from middleware.prompt import Policy
from middleware.stores import UNENCRYPTED, Key, Store

from ..config import Config, Source, check_serving, is_glob
from ..providers.packages import missing_package
from .terminal import CommandError, remark, say

_WAYS = {"echo": "built in", "relay": "direct", "fast": "fast", "litellm": "litellm"}

Row = tuple[str, str, str, str]


def serve(arguments: Namespace) -> None:
    from ..server.run import serve

    flags = {name: getattr(arguments, name) for name in ("host", "port", "workers")}
    given = {name: value for name, value in flags.items() if value is not None}
    serve(Source(arguments.config, given))


def init(arguments: Namespace) -> None:
    text = _shipped_config().read_bytes()
    path = Source(arguments.config).path
    try:
        with path.open("xb") as file:
            file.write(text)
    except FileExistsError:
        raise CommandError(f"{path} exists, and is unchanged. Name another file with --config.") from None
    say(f"Wrote {path}.")


def check(arguments: Namespace) -> None:
    source = Source(arguments.config)
    text, config, store = source.loaded
    try:
        check_serving(config)
        rows = [_describe_route(config, name) for name in config.routes]
    except ConfigError as error:
        raise ConfigError(f"{source.path}: {error}") from None
    if text is None:
        say(f"There is no {source.path}, so the defaults apply.\n")
    else:
        say(f"{source.path} is valid.\n")
    _print_table([("ROUTE", "MODEL", "WAY", "POLICY"), *rows])
    asyncio.run(_try_store(store, list(config.auth.keys) or [DEFAULT_TENANT]))
    scheme = config.store.url.partition(":")[0]
    say(f"\nThe {scheme} store answers.")
    if names := store.keyring.names:
        writing = "New records are not encrypted" if names[0] == UNENCRYPTED else f"Key {names[0]} encrypts"
        say(f"{writing}. These decrypt: {', '.join(name for name in names if name != UNENCRYPTED)}.")


def _shipped_config() -> Path:
    """The copy that a wheel has, or else the checkout's own."""
    packaged = Path(__file__).with_name("config.yaml")
    return packaged if packaged.exists() else packaged.parents[2] / packaged.name


def _describe_route(config: Config, name: str) -> Row:
    """Raises ConfigError for a route that lacks a package."""
    from ..routing import Routes

    route = config.routes[name]
    endpoint = Routes(config).example(name).endpoints[0]
    if problem := missing_package(endpoint.provider):
        raise ConfigError(f"routes.{name}: {problem}")
    model = route.model or name
    if not (endpoint.provider or is_glob(model) or endpoint.via == "echo"):
        remark(f"routes.{name}: no provider is known for `{model}`. Name one, as in openai/{model}.")
    client_picks_provider = is_glob(model.partition("/")[0]) and not route.api_base
    way = _WAYS[endpoint.via]
    if client_picks_provider and route.via == "auto":
        way = "by model"
    return name, model, way, _describe_policy(route.memory or config.memory)


def _describe_policy(policy: Policy) -> str:
    settings = to_builtins(policy)
    if policy.recall:
        settings["recall"] = policy.recall.max_tokens
        if policy.recall.scope != "conversation":
            settings["scope"] = policy.recall.scope
    if policy.embeddings:
        settings["embeddings"] = policy.embeddings
    if policy.keep_resent is not None:
        settings["keep_resent"] = str(policy.keep_resent).lower()
    shown = [f"{name}={value}" for name, value in settings.items() if name not in ("policy", "prompt")]
    return " ".join([policy.policy, *shown])


def _print_table(rows: list[Row]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        say("  ".join(cells).rstrip())


async def _try_store(store: Store, tenants: list[str]) -> None:
    """Read each tenant's latest record, which shows a wrong or missing encryption key too."""
    try:
        await store.open()
        for tenant in tenants:
            for id, _ in await store.conversations(tenant, 1):
                await store.tail(Key(tenant, id), 0, 1)
    finally:
        await store.close()

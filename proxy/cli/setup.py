"""Commands that set up and run a server."""

import asyncio
from argparse import Namespace
from pathlib import Path

from msgspec import to_builtins

from middleware.errors import ConfigError
from middleware.prompt import Policy

from ..config import Config, Source, check_serving, is_glob
from .store import opened
from .terminal import CommandError, say

_WAYS = {"echo": "built in", "relay": "direct", "litellm": "litellm"}


def serve(arguments: Namespace) -> None:
    from ..server.run import serve

    flags = {
        name: value for name in ("host", "port", "workers") if (value := getattr(arguments, name)) is not None
    }
    serve(Source(arguments.config, flags))


def init(arguments: Namespace) -> None:
    packaged = Path(__file__).with_name("config.yaml")  # A wheel has a copy of the checkout's.
    text = (packaged if packaged.exists() else packaged.parents[2] / packaged.name).read_bytes()
    path = Source(arguments.config).path
    try:
        with path.open("xb") as file:
            file.write(text)
    except FileExistsError:
        raise CommandError(f"{path} exists, and is unchanged. Name another file with --config.") from None
    say(f"Wrote {path}.")


def check(arguments: Namespace) -> None:
    source = Source(arguments.config)
    config = source.parse(text := source.read())
    try:
        check_serving(config)
    except ConfigError as error:
        raise ConfigError(f"{source.path}: {error}") from None
    rows = [("ROUTE", "MODEL", "WAY", "POLICY"), *(_route(config, name) for name in config.routes)]
    say(
        f"There is no {source.path}, so the defaults apply.\n"
        if text is None
        else f"{source.path} is valid.\n"
    )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
    asyncio.run(_try_store(source, config))
    say(f"\nThe {config.store.url.partition(':')[0]} store answers.")


def _route(config: Config, name: str) -> tuple[str, str, str, str]:
    from ..routing import Routes

    route = config.routes[name]
    model = route.model or name
    way = _WAYS[Routes(config).example(name).upstreams[0].via]
    if is_glob(model.partition("/")[0]) and not route.api_base and route.via == "auto":
        way = "by model"
    return name, model, way, _policy(route.memory or config.memory)


def _policy(policy: Policy) -> str:
    settings = to_builtins(policy) | ({"recall": policy.recall.max_tokens} if policy.recall else {})
    shown = (f"{name}={value}" for name, value in settings.items() if name not in ("policy", "prompt"))
    return " ".join([policy.policy, *shown])


async def _try_store(source: Source, config: Config) -> None:
    async with opened(source, config) as store:
        await store.conversations("", 1)

"""The settings in config.yaml, and the checks that span several of them."""

import os
import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct, field

from middleware.call import MAX_BODY
from middleware.errors import ConfigError
from middleware.history.logs import CACHE_BYTES
from middleware.memory import QUEUE_SECONDS
from middleware.prompt import Policy
from middleware.prompt.policy import Positive
from middleware.stores import Store, create_store, single_process
from middleware.support.settings import convert, parse_duration

from .file import read_yaml

DEFAULT_TENANT = "default"

Duration = str | float


class Server(Struct):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] = 4000
    workers: Positive = 1
    max_body: Positive = MAX_BODY
    max_requests: Positive = 2000
    history_cache: Positive = CACHE_BYTES
    queue_timeout: Duration = QUEUE_SECONDS
    cors_origins: list[str] = []
    metrics: bool = True
    log_requests: bool = True
    log_prompts: bool = False

    def __post_init__(self) -> None:
        self.queue_timeout = parse_duration(self.queue_timeout, "server.queue_timeout")
        self.cors_origins = [origin.lower().rstrip("/") for origin in self.cors_origins]


class StoreSettings(Struct):
    url: str = "sqlite:///backscroll.db"
    cache: str | None = None
    ttl: Duration | None = None

    @property
    def seconds(self) -> float | None:
        return None if self.ttl is None else parse_duration(self.ttl, "store.ttl")

    def create(self, folder: Path) -> Store:
        return create_store(self.url, cache=self.cache, ttl=self.seconds, base=folder)


class Auth(Struct):
    keys: dict[str, list[str]] = {}
    forward: bool = False
    anonymous: bool = False

    def __post_init__(self) -> None:
        self.keys = {tenant: [key.strip() for key in keys] for tenant, keys in self.keys.items()}
        key = os.environ.get("BACKSCROLL_API_KEY", "").strip()
        if key and not any(key in keys for keys in self.keys.values()):
            self.keys = {**self.keys, DEFAULT_TENANT: [*self.keys.get(DEFAULT_TENANT, ()), key]}
        if bool(self.keys) + self.forward + self.anonymous > 1:
            raise ValueError("choose one of `keys` (or BACKSCROLL_API_KEY), `forward` and `anonymous`")
        owners: dict[str, str] = {}
        for tenant, keys in self.keys.items():
            if not 0 < len(tenant.encode()) <= 256:
                raise ValueError("a tenant's name must be 1 to 256 bytes")
            if not all(map(_fits_header, keys)):
                raise ValueError(f"tenant `{tenant}` has a blank key, or one that cannot go in a header")
            for key in keys:
                if owners.setdefault(key, tenant) != tenant:
                    raise ValueError(f"tenants `{owners[key]}` and `{tenant}` share a key; give each its own")

    @property
    def local_only(self) -> bool:
        return not (self.keys or self.forward or self.anonymous)


class Route(Struct):
    model: str | None = None
    api_base: str | None = None
    api_key: str | None = None
    via: Literal["auto", "litellm"] = "auto"
    chat_only: bool = False
    system: str | None = None
    memory: Policy | None = None
    fallbacks: list[str] = []
    context_window: Positive | None = None
    timeout: Duration = 600
    params: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.api_base is not None and not _is_url(self.api_base):
            raise ValueError("`api_base` must be an http:// or https:// URL, with no user or password")
        if self.model and self.model.strip().lower() == "echo":
            self.model = "echo"
        self.api_key = self.api_key and self.api_key.strip()
        if self.api_key and not _fits_header(self.api_key):
            raise ValueError("`api_key` has a character that cannot go in a header")
        if taken := sorted(
            self.params.keys() & {"model", "messages", "input", "stream", "api_key", "api_base"}
        ):
            raise ValueError(f"`params` cannot set `{taken[0]}`")


class Config(Struct):
    server: Server = field(default_factory=Server)
    store: StoreSettings = field(default_factory=StoreSettings)
    auth: Auth = field(default_factory=Auth)
    memory: Policy = field(default_factory=lambda: Policy("token_budget"))
    routes: dict[str, Route] = field(default_factory=lambda: {"echo": Route("echo"), "*": Route()})


class Source(Struct):
    """Where a config comes from: a file, which may be absent, and the flags that win over it."""

    file: str | None = None
    flags: dict[str, Any] = {}

    @property
    def path(self) -> Path:
        return Path(self.file or "config.yaml")

    def read(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except OSError as error:
            if self.file is None and isinstance(error, FileNotFoundError):
                return None
            raise ConfigError(f"{self.path}: {error.strerror}. `backscroll init` writes a config.") from None

    def load(self) -> Config:
        return self.parse(self.read())

    def parse(self, data: bytes | None) -> Config:
        try:
            config: Config = convert(read_yaml(data or b""), Config)
            flags = convert(self.flags, Server, "command line")
            for name in self.flags:
                setattr(config.server, name, getattr(flags, name))
            _check_routes(config)
            config.store.create(self.path.parent)  # Checks the URL and the driver, without connecting.
        except ConfigError as error:
            raise ConfigError(f"{self.path}: {error}" if data else str(error)) from None
        return config


def check_serving(config: Config) -> None:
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


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


def _fits_header(text: str) -> bool:
    return bool(re.fullmatch(r"[ -~]+", text))


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return (
            url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and url.username is None
        )
    except ValueError:
        return False


def _check_routes(config: Config) -> None:
    if not config.routes:
        raise ConfigError('routes: needs at least one, such as `"*": {}`.')
    references = [("memory.summarizer", config.memory.summarizer)]
    for name, route in config.routes.items():
        route.timeout = parse_duration(route.timeout, f"routes.{name}.timeout")
        if config.auth.forward and route.params.keys() & {"extra_headers", "headers"}:
            raise ConfigError(
                f"routes.{name}.params: with `auth.forward`, headers could replace the caller's key."
            )
        if route.api_key and is_glob((route.model or ("openai/" if route.api_base else name))[:1]):
            raise ConfigError(
                f"routes.{name}: `api_key` could go to any provider. Add a `model` such as `openai/*`."
            )
        references += [(f"routes.{name}.fallbacks", other) for other in route.fallbacks]
        references.append(
            (f"routes.{name}.memory.summarizer", route.memory.summarizer if route.memory else None)
        )
    for place, other in references:
        if other and other not in config.routes:
            raise ConfigError(
                f"{place}: there is no route `{other}`. Use one of: {', '.join(config.routes)}."
            )

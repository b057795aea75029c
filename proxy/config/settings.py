"""The settings in config.yaml. Each section checks its own values, and raises ValueError for a bad one."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from middleware.history import CACHE_BYTES, DEFAULT_TENANT, check_tenant
from middleware.memory import QUEUE_SECONDS
from middleware.prompt import Policy, Positive
from middleware.stores import EncryptedStore, create_store
from middleware.support import parse_duration
from middleware.wire import MAX_BODY

from .forwarded import check_tenants
from .params import read_params
from .passing import Passed
from .programs import program_name
from .values import as_id_source, as_origin, fits_header, is_base_url

Duration = str | float


class Server(Struct):
    """Where the server listens, its limits, and what it reports."""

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
        self.cors_origins = [as_origin(origin) for origin in self.cors_origins]


class StoreSettings(Struct):
    """Where conversations are kept, and for how long."""

    url: str = "sqlite:///backscroll.db"
    cache: str | None = None
    ttl: Duration | None = None
    volatile: bool = False
    encryption_keys: list[str] = []

    @property
    def seconds(self) -> float | None:
        """`ttl` as a number."""
        return None if self.ttl is None else parse_duration(self.ttl, "store.ttl")

    def create(self, folder: Path) -> EncryptedStore:
        """The store, not yet connected. Relative paths start at `folder`."""
        return create_store(
            self.url,
            cache=self.cache,
            ttl=self.seconds,
            base=folder,
            volatile=self.volatile,
            encryption_keys=self.encryption_keys,
        )


class Auth(Struct):
    """Who may call the server."""

    keys: dict[str, list[str]] = {}
    forward: bool = False
    tenants: dict[str, list[str]] = {}  # Under `forward`: the hashes of each one's keys.
    anonymous: bool = False

    def __post_init__(self) -> None:
        self.keys = {tenant: [key.strip() for key in keys] for tenant, keys in self.keys.items()}
        self._add_key_from_environment()
        chosen = [way for way in (self.keys, self.forward, self.anonymous) if way]
        if len(chosen) > 1:
            raise ValueError("choose one of `keys` (or BACKSCROLL_API_KEY), `forward` and `anonymous`")
        self._check_keys()
        if self.tenants and not self.forward:
            raise ValueError("`tenants` needs `forward: true`; without it, list a tenant's keys under `keys`")
        check_tenants(self.tenants)

    @property
    def local_only(self) -> bool:
        """Whether nothing is set, so that only programs on this machine may call."""
        return not any((self.keys, self.forward, self.anonymous))

    def _add_key_from_environment(self) -> None:
        key = os.environ.get("BACKSCROLL_API_KEY", "").strip()
        has_tenant = any(key in keys for keys in self.keys.values())
        if key and not has_tenant:
            self.keys.setdefault(DEFAULT_TENANT, []).append(key)

    def _check_keys(self) -> None:
        owners: dict[str, str] = {}
        for tenant, keys in self.keys.items():
            check_tenant(tenant)
            for key in keys:
                if not fits_header(key):
                    raise ValueError(f"tenant `{tenant}` has a blank key, or one that cannot go in a header")
                owner = owners.setdefault(key, tenant)
                if owner != tenant:
                    raise ValueError(f"tenants `{owner}` and `{tenant}` share a key; give each its own")


class Identify(Struct):
    """Where else a request may have its ids. In each list, the first source that is present counts."""

    conversation: list[str] = []
    user: list[str] = []

    def __post_init__(self) -> None:
        for source in self.conversation + self.user:
            as_id_source(source)


class Route(Struct):
    """A name that clients use as their model: the upstream that it leads to, and its memory."""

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
    passed: Passed = field(default_factory=Passed, name="pass")

    def __post_init__(self) -> None:
        if self.model:
            self.model = self.model.strip()
            if self.model.lower() == "echo":
                self.model = "echo"
        if self.api_base is not None:
            self.api_base = self.api_base.strip()
            if not is_base_url(self.api_base):
                raise ValueError("`api_base` must be an http:// or https:// URL, with no user or password")
        if self.api_key:
            self.api_key = self.api_key.strip()
        if self.api_key and not fits_header(self.api_key):
            raise ValueError("`api_key` has a character that cannot go in a header")
        self.params = read_params(self.params)
        self._check_passed()

    def _check_passed(self) -> None:
        """A client's field would replace the route's, and with it perhaps a guardrail."""
        for name in self.passed.fields:
            if name in self.params or name in self.params.get("extra_body", ()):
                raise ValueError(f"`{name}` is in both `params` and `pass.fields`. Keep one")


class Config(Struct):
    """The whole file."""

    server: Server = field(default_factory=Server)
    store: StoreSettings = field(default_factory=StoreSettings)
    auth: Auth = field(default_factory=Auth)
    clients: list[str] = []
    identify: Identify = field(default_factory=Identify)
    memory: Policy = field(default_factory=Policy.default)
    routes: dict[str, Route] = field(default_factory=lambda: {"echo": Route("echo"), "*": Route()})

    def __post_init__(self) -> None:
        self.clients = [program_name(word) for word in self.clients]

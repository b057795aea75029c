"""The middleware itself: its settings, and which requests it takes."""

import asyncio
import logging
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import yaml
from msgspec.structs import replace
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.types import Message as Event

from ..api import ConversationsApi, Host
from ..errors import ApiError, ConfigError, StoreError
from ..history import Actor
from ..prompt import Policy, Positive, PromptRules
from ..stores import create_store
from ..support import Json, convert, parse_duration
from ..turn import (
    Answer,
    Embedder,
    MemoryHeaders,
    RouteMemory,
    SummaryModel,
    TurnRequest,
    ask_for_embeddings,
    ask_model,
)
from ..wire import CHAT_IN, EMBEDDINGS_IN, INBOUND, MAX_BODY, Inbound, parse_body, read_body
from .app import AppUpstream, own_call, replay
from .tenants import Tenant, tenant_from
from .traces import tracing_if_on
from .users import User, user_from

logger = logging.getLogger("backscroll")

_APIS = [api for api in INBOUND.values() if api.has_messages]

_rules_for = lru_cache(256)(PromptRules)


class MemoryMiddleware:
    """Each argument that is left out is read from the environment: `store` from BACKSCROLL_STORE, and so on.

    `api` is the path under which to serve the Conversations API, such as "/v1". It is off by default.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        store: str | None = None,
        memory: Policy | Mapping[str, Any] | None = None,
        system: str | None = None,
        context_window: int | None = None,
        ttl: str | float | None = None,
        volatile: bool | None = None,
        encryption_keys: Sequence[str] | str | None = None,
        tenant: Tenant | str | None = None,
        user: User | str | None = None,
        api: str | None = None,
        max_body: int = MAX_BODY,
    ) -> None:
        self.app = app
        self._policy = _policy(memory)
        self._system = _setting(system, "SYSTEM")
        self._window = convert(_setting(context_window, "CONTEXT_WINDOW"), Positive | None, "context_window")
        self._max_body = convert(max_body, Positive, "max_body")

        tenant = _setting(tenant, "TENANT")
        if api is not None and tenant is None:
            raise ConfigError(
                'api: does not ask the app who may call, so set `tenant`, as in "header:Authorization".'
            )
        self._lifespan_state: Mapping[str, Any] = {}
        self._tenant = tenant_from(tenant, lambda: self._lifespan_state)
        self._user = user_from(_setting(user, "USER"))

        ttl = _setting(ttl, "TTL")
        seconds = None if ttl is None else parse_duration(ttl, "ttl")
        url = _setting(store, "STORE") or "sqlite:///backscroll.db"
        is_volatile = convert(_setting(volatile, "VOLATILE") or False, bool, "volatile")
        keys = convert(encryption_keys, list[str], "encryption_keys")
        backing = create_store(url, ttl=seconds, volatile=is_volatile, encryption_keys=keys)
        new_memory, self._in_trace = tracing_if_on()
        self.memory = new_memory(backing, seconds)
        self._opening: asyncio.Task[None] | None = None

        self._api_root = None if api is None else api.rstrip("/")
        host = Host(self._api_root or "", max_body, self._actor, self._route_to_show, _refuse_to_mint)
        self.api = ConversationsApi(self.memory, host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            self._lifespan_state = scope.get("state", {})
            return await self.app(scope, receive, partial(self._close_at_shutdown, send))
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path = scope["path"].rstrip("/")
        root = self._api_root
        is_for_api = root is not None and path.startswith(root) and self.api.serves(path.removeprefix(root))
        api = next((api for api in _APIS if api.is_at(path)), None)
        try:
            if is_for_api:
                await self._open()
                await self.api(scope, receive, send)
            elif api and scope["method"] == "POST":
                await self._serve(api, scope, receive, send)
            else:
                await self.app(scope, receive, send)
        except ApiError as error:
            await (CHAT_IN if is_for_api or not api else api).error_response(error)(scope, receive, send)

    async def _serve(self, api: Inbound, scope: Scope, receive: Receive, send: Send) -> None:
        arrived = time.perf_counter()
        headers = MemoryHeaders.of(scope, api, reads_user=False)  # The `user` setting does.
        if headers.conversation is None and not api.may_name_conversation():
            return await self.app(scope, receive, send)
        data = await read_body(scope, receive, self._max_body)
        if headers.conversation is None and not api.may_name_conversation(data):
            return await self.app(scope, replay(data, receive), send)

        actor = self._actor(scope)
        headers = replace(headers, user=actor.user)
        body = await parse_body(data, api.check)
        root = scope["path"].rstrip("/").removesuffix(api.path)
        route = self._with_embedder(self._route(body.get("model", "")), scope, root)
        request = TurnRequest.parse(
            api, body, len(data), route, actor.tenant, headers, arrived=arrived, is_authenticated=False
        )
        await self._open()
        summary_model = partial(self._summary_model, scope, request.api, route)
        upstream = AppUpstream(self.app, scope)
        with self._in_trace(scope):
            report = await self.memory.answer(request, upstream, summary_model, receive, send)
        if report.crash:
            raise report.crash

    def _actor(self, scope: Scope) -> Actor:
        return Actor(self._tenant(scope), self._user(scope))

    async def _summary_model(self, scope: Scope, api: Inbound, route: RouteMemory) -> SummaryModel:
        if self._policy.summarizer:
            route = self._route(self._policy.summarizer)
        return SummaryModel(route.rules.model, route.context_window, partial(self._ask, scope, api, route))

    async def _ask(self, scope: Scope, api: Inbound, route: RouteMemory, body: Json) -> Answer:
        """Asks the app for a summary, with the credentials of the request that made one due."""
        root = scope["path"].rstrip("/").removesuffix(api.path)
        body = {"model": route.rules.model, **body}
        if translated := api.from_chat(body):
            body = translated
        else:
            api = CHAT_IN
        async with own_call(self.app, scope, root + api.path) as upstream:
            return await ask_model(upstream, route, body, api)

    def _route(self, model: str) -> RouteMemory:
        return RouteMemory("", self._policy, _rules_for(model[:256]), self._system, self._window)

    def _route_to_show(self, scope: Scope, name: str | None) -> RouteMemory:
        root = scope["path"].partition("/conversations/")[0]
        return self._with_embedder(self._route(name or ""), scope, root)

    def _with_embedder(self, route: RouteMemory, scope: Scope, root: str) -> RouteMemory:
        """`root` is the path under which the app serves its API."""
        if not (model := self._policy.embeddings):
            return route
        ask = partial(self._ask_for_embeddings, scope, root + EMBEDDINGS_IN.path, self._route(model))
        return route._replace(embedder=Embedder(model, ask))

    async def _ask_for_embeddings(self, scope: Scope, path: str, route: RouteMemory, body: Json) -> bytes:
        async with own_call(self.app, scope, path) as upstream:
            return await ask_for_embeddings(upstream, route, body)

    async def _open(self) -> None:
        """On first use, since not every server runs a lifespan. A failure is tried again next time."""
        opening = self._opening = self._opening or asyncio.create_task(self.memory.open())
        try:
            with suppress(StoreError):  # The store connects later by itself.
                await asyncio.shield(opening)
        except ConfigError as error:
            self._opening = None
            logger.error("The store cannot be opened: %s", error)
            raise StoreError("it cannot be opened. The server's log says why.") from error

    async def _close_at_shutdown(self, send: Send, event: Event) -> None:
        if event["type"].startswith("lifespan.shutdown") and self._opening:
            self._opening = None
            await self.memory.close()
        await send(event)


async def _refuse_to_mint(scope: Scope, user: str, terms: Json) -> Json:
    message = "Embedded, your app signs its users in. Give MemoryMiddleware a `user` function."
    raise ApiError(400, message, "tokens_unavailable")


def _setting(given: Any, name: str) -> Any:
    if given is not None:
        return given
    return os.environ.get(f"BACKSCROLL_{name}", "").strip() or None


def _policy(given: Policy | Mapping[str, Any] | None) -> Policy:
    setting = _setting(given, "MEMORY")
    if setting is None:
        return Policy.default()
    if isinstance(setting, Policy):
        return setting
    try:
        fields = yaml.safe_load(setting) if isinstance(setting, str) else dict(setting)
    except yaml.YAMLError:
        raise ConfigError(
            "BACKSCROLL_MEMORY: expected YAML or JSON, such as {policy: window, turns: 10}"
        ) from None
    policy: Policy = convert(fields, Policy, "memory")
    return policy

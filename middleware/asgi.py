"""Memory for any OpenAI-compatible ASGI app."""

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import sha256
from typing import Any

import yaml
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.types import Message as Event

from .api import ConversationsApi
from .ask import ask_model
from .call import MAX_BODY, Call, Profile, memory_headers, parse_body, read_body
from .errors import ApiError, ConfigError, StoreError
from .memory import Memory
from .prompt import Policy
from .prompt.repair import Target
from .stores import create_store
from .support.json import loads
from .support.settings import convert, parse_duration
from .turn.flow import Flow
from .wire.chat import CHAT
from .wire.dialect import Dialect
from .wire.responses import RESPONSES

_IS_CREDENTIAL = re.compile(r"(?!idempotency|.*[cx]srf).*(auth|key$|token|secret)").match
_IS_SESSION = re.compile(
    r"(?!.*[cx]srf).*(auth|key|token|sess|sid|jwt|login|user|ident)", re.IGNORECASE
).match
_REPLACED = (b"content-length", b"transfer-encoding", b"accept-encoding")


def credentials_hash(scope: Scope) -> str:
    """The default tenant. We may run before the app's authentication, so a history is found by secret."""
    request = HTTPConnection(scope)
    given = [*request.headers.items(), *request.query_params.multi_items()]
    secrets = [pair for pair in given if _IS_CREDENTIAL(pair[0])]
    # An SDK sends some bearer even where the real credential is a cookie.
    secrets += [pair for pair in request.cookies.items() if not secrets or _IS_SESSION(pair[0])]
    return sha256(ascii(sorted(secrets)).encode()).hexdigest()[:32]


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
        tenant: Callable[[Scope], str] = credentials_hash,
        api: str | None = None,
        max_body: int = MAX_BODY,
    ) -> None:
        env = os.environ.get
        self.app = app
        self._tenant = tenant
        self._max_body = max_body
        self._system = system or env("BACKSCROLL_SYSTEM")
        window = context_window or env("BACKSCROLL_CONTEXT_WINDOW")
        self._window: int | None = convert(window, int | None, "context_window")
        try:
            memory = memory or yaml.safe_load(env("BACKSCROLL_MEMORY") or "policy: token_budget")
        except yaml.YAMLError:
            raise ConfigError(
                "BACKSCROLL_MEMORY: expected YAML or JSON, such as {policy: window, turns: 10}"
            ) from None
        self._policy: Policy = memory if isinstance(memory, Policy) else convert(memory, Policy, "memory")
        ttl = ttl or env("BACKSCROLL_TTL")
        seconds = parse_duration(ttl, "ttl") if ttl else None
        url = store or env("BACKSCROLL_STORE") or "sqlite:///backscroll.db"
        self.memory = Memory(create_store(url, ttl=seconds), seconds)
        self._opened: asyncio.Task[None] | None = None
        self._api_prefix = api and api.rstrip("/") + "/conversations"
        self.api = ConversationsApi(self.memory, tenant, lambda _, name: self._profile(name or ""), max_body)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, partial(self._lifespan, send))
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path = scope["path"].rstrip("/")
        if self._api_prefix and (path + "/").startswith(self._api_prefix + "/"):
            await self._open()
            return await self.api(scope, receive, send)
        for dialect in (CHAT, RESPONSES):
            if path.endswith(dialect.path) and scope["method"] == "POST":
                try:
                    return await self._serve(dialect, scope, receive, send)
                except ApiError as error:
                    return await error.response()(scope, receive, send)
        return await self.app(scope, receive, send)

    async def _serve(self, dialect: Dialect, scope: Scope, receive: Receive, send: Send) -> None:
        asked = memory_headers(scope)
        if asked.conversation is None and dialect is CHAT:
            return await self.app(scope, receive, send)
        data = await read_body(scope, receive, self._max_body)
        if asked.conversation is None and not _names_conversation(data):
            return await self.app(scope, _replay(data, receive), send)
        body = await parse_body(data, dialect.check)
        tenant = self._tenant(scope)
        if not isinstance(tenant, str) or len(tenant.encode()) > 256:
            raise ConfigError("tenant: must be a plain function that returns text of at most 256 bytes.")
        await self._open()
        profile = self._profile(body.get("model", ""))
        call = Call.received(dialect, body, len(data), profile, tenant, asked)
        chat = scope["path"].rstrip("/").removesuffix(dialect.path) + CHAT.path
        summarize = partial(self._summarize, {**scope, "path": chat, "raw_path": chat.encode()})
        ask = partial(ask_model, summarize, profile, self._policy.summarizer or profile.target.name)
        await Flow(self.memory, call, partial(self._forward, scope), ask, trusted=False)(receive, send)

    async def _forward(self, scope: Scope, call: Call, send: Send) -> None:
        data = await call.encode()
        headers = [header for header in scope["headers"] if header[0] not in _REPLACED]
        refusal: list[Event] = []
        ended = asyncio.Event()

        async def receive() -> Event:
            await ended.wait()  # If the client leaves sooner, the app is cancelled.
            return {"type": "http.disconnect"}

        async def relay(event: Event) -> None:
            if refusal or event.get("status", 200) >= 300:
                refusal.append(event)
            else:
                await send(event)
            if event["type"] == "http.response.body" and not event.get("more_body"):
                ended.set()

        # Routers write to the scope, and a call may be tried twice.
        headers.append((b"content-length", b"%d" % len(data)))
        await self.app({**scope, "headers": headers}, _replay(data, receive), relay)
        if refusal:
            raise _Refusal(refusal[0], b"".join(event.get("body", b"") for event in refusal))

    async def _summarize(self, scope: Scope, call: Call, send: Send) -> None:
        headers = [
            (name, value)
            for name, value in scope["headers"]
            if not name.startswith((b"x-conversation", b"idempotency"))
        ]
        try:
            await self._forward(
                {**scope, "headers": headers, "state": dict(scope.get("state", {}))}, call, send
            )
        except ApiError:
            raise
        except Exception as error:  # The app's own failure, with no server above it to catch it.
            raise ApiError(500, "The app failed.") from error

    def _profile(self, model: str) -> Profile:
        return Profile("", self._policy, _target(model), self._system, self._window)

    async def _open(self) -> None:
        """On first use, since not every server runs a lifespan. A store that is down connects later."""
        self._opened = self._opened or asyncio.create_task(self.memory.open())
        with suppress(StoreError):
            await asyncio.shield(self._opened)

    async def _lifespan(self, send: Send, event: Event) -> None:
        if event["type"].startswith("lifespan.shutdown") and self._opened:
            self._opened = None
            await self.memory.close()
        await send(event)


_target = lru_cache(256)(Target)


class _Refusal(ApiError):
    """The app's own error, which reaches the client unchanged."""

    def __init__(self, start: Event, body: bytes) -> None:
        reported = ApiError.from_body(body, start["status"])
        super().__init__(reported.status, str(reported), fields=reported.error)
        self._response = Response(body, self.status)
        self._response.raw_headers = list(start.get("headers", ()))

    def response(self) -> Response:
        return self._response


def _names_conversation(data: bytes) -> bool:
    try:
        return b'"conversation"' in data and loads(data)["conversation"] is not None
    except (ValueError, RecursionError, KeyError, TypeError):
        return False


def _replay(data: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": data}]

    async def replay() -> Event:
        return unread.pop() if unread else await receive()

    return replay

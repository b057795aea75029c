"""The server's ASGI app: its lifespan, and what every request passes through on its way to the gateway."""

import asyncio
import gc
import string
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from random import getrandbits
from urllib.parse import quote

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from middleware.errors import ApiError, StoreError, shutting_down
from middleware.memory import Memory
from middleware.wire import error_response_at

from ..config import Config, Source, check_serving
from ..config.environment import prepare_environment
from ..providers import catalog
from ..telemetry import access_log
from ..telemetry.access_log import Served
from ..telemetry.metrics import Metrics
from ..telemetry.tracing import start_tracing
from ..upstreams import Transports
from .accepted_keys import AcceptedKeys
from .capacity import Admission, Capacity
from .gateway import Gateway
from .pages import Pages
from .rates import Rates
from .reload import watch

_EXPOSED_HEADERS = [
    "X-Request-Id",
    "X-Conversation-Id",
    "X-Served-By",
    "X-Provider-Request-Id",
    "Retry-After",
    "X-Memory-Policy",
    "X-Memory-Turns",
    "X-Memory-Tokens",
    "X-Memory-Recalled",
    "X-Memory-Gap",
]
_LARGE_REPLY = 256 << 10


class App:
    """The server, and all that outlives a change of config. Make it on the main thread."""

    def __init__(self, source: Source) -> None:
        prepare_environment()
        self._source = source
        self._config_text, self._config, store = source.loaded
        config = self._config
        check_serving(config)
        self._metrics = Metrics()
        timed_store = self._metrics.timed(store) if config.server.metrics else store
        self._tracing = start_tracing()
        new_memory = self._tracing.memory if self._tracing else Memory
        self._memory = new_memory(timed_store, config.store.seconds, config.server.history_cache)
        self._accepted_keys = AcceptedKeys(self._memory)
        self._pages = Pages(store, self._metrics, lambda: self._gateway)
        self._capacity = Capacity()
        self._rates = Rates()
        self._unreported: list[Served] = []
        self._lifespan = Router(lifespan=self._run).lifespan

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(scope, receive, send)
        served = Served(scope, f"{getrandbits(64):016x}", time.perf_counter())
        send = partial(_send, served, send)
        dispatch: ASGIApp = partial(self._dispatch, served)
        if self._tracing:
            dispatch = self._tracing.around(dispatch)
        if origins := self._config.server.cors_origins:
            dispatch = CORSMiddleware(dispatch, origins, ["*"], ["*"], expose_headers=_EXPOSED_HEADERS)
        try:
            await dispatch(scope, receive, send)
        except asyncio.CancelledError:  # Only a shutdown cancels a request, and its task ends here anyway.
            served.details = {"outcome": "shutting_down"}
            await _fail_if_unanswered(served, shutting_down(), receive, send)
        except Exception as error:
            served.details = access_log.crash_of(error)
            await _fail_if_unanswered(served, ApiError(500, "The server failed unexpectedly."), receive, send)
        if served.report and self._config.server.log_prompts:
            served.details |= await access_log.prompt_of(served.report)
        if not self._unreported:
            self._loop.call_soon(self._report)
        self._unreported.append(served)

    def _report(self) -> None:
        """Logs and counts all the requests that ended together, after their replies have gone out."""
        batch, self._unreported = self._unreported, []
        server = self._config.server
        if server.metrics:
            for served in batch:
                if served.report:
                    self._metrics.record(served.report)
        access_log.write(*[served.line() for served in batch if server.log_requests or served.details])

    async def _dispatch(self, served: Served, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if "/v1/" not in scope["path"]:
                return await self._pages(scope, receive, send)
            gateway = self._gateway
            caller = gateway.identify(scope)  # First, so that a request with no valid key holds nothing.
            scope["tenant"] = caller.tenant
            if caller.grant:
                self._rates.count(caller.grant)
            with Admission(self._capacity, caller, receive) as counted_receive:
                served.report = await gateway.serve(caller, scope, counted_receive, send, served.arrived)
        except ApiError as error:
            await error_response_at(scope["path"], error)(scope, receive, send)
        if served.report and served.report.crash:
            raise served.report.crash

    def _apply(self, config: Config) -> None:
        """Serves new requests under this config."""
        gateway = Gateway(config, self._memory, self._transports, self._metrics, self._accepted_keys)
        if gateway.routes.need_litellm():
            self._transports.load_litellm()
        self._config = config
        self._gateway = gateway
        self._capacity.configure(config)
        self._memory.limit_queueing(float(config.server.queue_timeout))

    @asynccontextmanager
    async def _run(self, _: object) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        self._transports = self._tracing.transports() if self._tracing else Transports()
        try:
            await asyncio.gather(self._memory.open(), asyncio.to_thread(catalog.models))
        except StoreError as error:  # It connects later by itself; until then /health says so.
            access_log.write({"event": "store_unavailable", "error": str(error)})
        self._apply(self._config)
        await self._transports.loaded()
        gc.freeze()  # Or each full collection walks every imported module.
        watcher = asyncio.create_task(watch(self._source, self._config_text, self._config, self._apply))
        publisher = asyncio.create_task(self._metrics.publish_regularly())
        try:
            yield
        finally:
            watcher.cancel()
            publisher.cancel()
            await self._memory.close()
            self._metrics.publish()
            await self._transports.close()
            if self._tracing:
                await self._tracing.close()


async def _fail_if_unanswered(served: Served, error: ApiError, receive: Receive, send: Send) -> None:
    if served.status == access_log.UNANSWERED:
        await error_response_at(served.scope["path"], error)(served.scope, receive, send)


def _send(served: Served, send: Send, message: Message) -> Awaitable[None]:
    """Sends a message. A response's start gets our ids, and its status is noted for the log."""
    if "more_body" in message:
        return send(message)
    if "status" in message:
        served.status = message["status"]
        message["headers"] = [*message["headers"], (b"x-request-id", served.id.encode())]
        answerer = served.scope.get("answerer")
        if answerer and answerer.route:
            message["headers"].append((b"x-served-by", _as_header(answerer.route)))
    elif len(message.get("body", b"")) > _LARGE_REPLY:
        return _send_and_wait(send, message)
    return send(message)


@lru_cache(256)
def _as_header(route: str) -> bytes:
    return quote(route, safe=string.punctuation).encode()


async def _send_and_wait(send: Send, last: Message) -> None:
    """Ends a response only once the client has taken it, so that a reply in our memory holds its slot."""
    await send({**last, "more_body": True})
    await send({"type": "http.response.body"})

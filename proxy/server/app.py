"""The server's ASGI app: its lifespan, and what every request passes through on its way to the gateway."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from random import getrandbits

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from middleware.errors import ApiError, StoreError
from middleware.memory import Memory

from ..config import Config, Source, check_serving
from ..providers import catalog
from ..telemetry import access_log
from ..telemetry.metrics import Metrics
from ..upstreams import Upstreams
from .capacity import Capacity
from .gateway import Gateway
from .pages import pages
from .reload import watch

_EXPOSED = ["X-Request-Id", "X-Conversation-Id", "Retry-After"] + [
    f"X-Memory-{name}" for name in ("Policy", "Turns", "Tokens", "Recalled", "Gap")
]


class App:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._text = source.read()
        self._config = config = source.parse(self._text)
        check_serving(config)
        self._metrics = Metrics()
        store = config.store.create(source.path.resolve().parent)
        timed = self._metrics.timed(store) if config.server.metrics else store
        self._memory = Memory(timed, config.store.seconds, config.server.history_cache)
        self._pages = pages(store, self._metrics, lambda: self._gateway)
        self._capacity = Capacity()
        self._served: list[access_log.Served] = []
        self._lifespan = Router(lifespan=self._run).lifespan

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(scope, receive, send)
        arrived, request_id, status = time.perf_counter(), f"{getrandbits(64):016x}", 499
        server = self._config.server

        def stamp(message: Message) -> Awaitable[None]:
            if "status" in message:
                nonlocal status
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
            return send(message)

        details = {}
        try:
            await self._entry(scope, receive, stamp)
        except Exception as error:
            details = access_log.crash_of(error)
            if status == 499:
                await ApiError(500, "The server failed unexpectedly.").response()(scope, receive, stamp)
        if server.log_prompts and "call" in scope:
            details |= await access_log.prompt_of(scope["call"])
        call = scope.pop("call", None)  # An idle connection keeps its last scope.
        if not self._served:
            self._loop.call_soon(self._report)
        self._served.append(access_log.Served(scope, call, request_id, status, arrived, details))

    def _report(self) -> None:
        """After the replies have gone out, and for all the requests that ended together."""
        served, self._served, server = self._served, [], self._config.server
        if server.metrics:
            for request in served:
                if request.call:
                    self._metrics.record(request.call, request.arrived)
        access_log.write(*[request.line() for request in served if server.log_requests or request.details])

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if "/v1/" not in scope["path"]:
                return await self._pages(scope, receive, send)
            with self._capacity.admit(self._config.server, receive) as metered:
                await self._gateway(scope, metered, send)
        except ApiError as error:
            await error.response()(scope, receive, send)

    def _apply(self, config: Config) -> None:
        gateway = Gateway(config, self._memory, self._upstreams, self._metrics)
        if gateway.routes.need_litellm():
            self._upstreams.load_litellm()
        self._config, self._gateway = config, gateway
        self._memory.queue_seconds = float(config.server.queue_timeout)
        self._entry: ASGIApp = self._dispatch
        if origins := config.server.cors_origins:
            self._entry = CORSMiddleware(self._dispatch, origins, ["*"], ["*"], expose_headers=_EXPOSED)

    @asynccontextmanager
    async def _run(self, _: object) -> AsyncIterator[None]:
        self._loop, self._upstreams = asyncio.get_running_loop(), Upstreams()
        try:
            await asyncio.gather(self._memory.open(), asyncio.to_thread(catalog.models))
        except StoreError as error:  # It connects later by itself; until then /health says so.
            access_log.write({"event": "store_unavailable", "error": str(error)})
        self._apply(self._config)
        await self._upstreams.loaded()
        gc.freeze()  # Or each full collection walks every imported module.
        watcher = asyncio.create_task(watch(self._source, self._text, self._config, self._apply))
        try:
            yield
        finally:
            watcher.cancel()
            await self._memory.close()
            await self._upstreams.close()

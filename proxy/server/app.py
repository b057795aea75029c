"""The server's ASGI app: its lifespan, and what every request passes through on its way to the gateway."""

import asyncio
import gc
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import partial
from random import getrandbits

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from middleware.errors import ApiError, StoreError
from middleware.memory import Memory
from middleware.wire import error_response

from ..config import Config, Source, check_serving
from ..providers import catalog
from ..telemetry import access_log
from ..telemetry.metrics import Metrics
from ..upstreams import Transports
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
        self._text, self._config, store = source.loaded
        config = self._config
        check_serving(config)
        self._metrics = Metrics()
        timed = self._metrics.timed(store) if config.server.metrics else store
        self._memory = Memory(timed, config.store.seconds, config.server.history_cache)
        self._pages = pages(store, self._metrics, lambda: self._gateway)
        self._capacity = Capacity()
        self._served: list[access_log.Served] = []
        self._lifespan = Router(lifespan=self._run).lifespan

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(scope, receive, send)
        served = access_log.Served(scope, f"{getrandbits(64):016x}", time.perf_counter())

        def stamp(message: Message) -> Awaitable[None]:
            if "status" in message:
                served.status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", served.id.encode())]
            return send(message)

        dispatch: ASGIApp = partial(self._dispatch, served)
        if origins := self._config.server.cors_origins:
            dispatch = CORSMiddleware(dispatch, origins, ["*"], ["*"], expose_headers=_EXPOSED)
        try:
            await dispatch(scope, receive, stamp)
        except Exception as error:
            served.details = access_log.crash_of(error)
            if served.status == access_log.UNANSWERED:
                await error_response(ApiError(500, "The server failed unexpectedly."))(scope, receive, stamp)
        if served.report and self._config.server.log_prompts:
            served.details |= await access_log.prompt_of(served.report)
        if not self._served:
            self._loop.call_soon(self._report)
        self._served.append(served)

    def _report(self) -> None:
        """After the replies have gone out, and for all the requests that ended together."""
        batch, self._served = self._served, []
        server = self._config.server
        if server.metrics:
            for served in batch:
                if served.report:
                    self._metrics.record(served.report)
        access_log.write(*[served.line() for served in batch if server.log_requests or served.details])

    async def _dispatch(self, served: access_log.Served, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if "/v1/" not in scope["path"]:
                return await self._pages(scope, receive, send)
            with self._capacity.admit(self._config.server, receive) as metered:
                served.report = await self._gateway.serve(scope, metered, send, served.arrived)
        except ApiError as error:
            await error_response(error)(scope, receive, send)
        if served.report and served.report.crash:
            raise served.report.crash

    def _apply(self, config: Config) -> None:
        gateway = Gateway(config, self._memory, self._transports, self._metrics)
        if gateway.routes.need_litellm():
            self._transports.load_litellm()
        self._config, self._gateway = config, gateway
        self._memory.limit_queueing(float(config.server.queue_timeout))

    @asynccontextmanager
    async def _run(self, _: object) -> AsyncIterator[None]:
        self._loop, self._transports = asyncio.get_running_loop(), Transports()
        try:
            await asyncio.gather(self._memory.open(), asyncio.to_thread(catalog.models))
        except StoreError as error:  # It connects later by itself; until then /health says so.
            access_log.write({"event": "store_unavailable", "error": str(error)})
        self._apply(self._config)
        await self._transports.loaded()
        gc.freeze()  # Or each full collection walks every imported module.
        watcher = asyncio.create_task(watch(self._source, self._text, self._config, self._apply))
        try:
            yield
        finally:
            watcher.cancel()
            await self._memory.close()
            await self._transports.close()

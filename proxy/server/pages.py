"""Everything outside the API: health, metrics and the inspector's files."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from middleware.api import unknown_path
from middleware.history import beyond_token
from middleware.stores import Key, Store

from ..telemetry.metrics import Metrics
from .accepted_keys import not_yet_accepted
from .gateway import Gateway

_UI_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_DIRECTIONS = "The API is under /v1, and the inspector is at /ui."


class Pages:
    """The ASGI app for these pages. `gateway` gives the one that the current config made."""

    def __init__(self, store: Store, metrics: Metrics, gateway: Callable[[], Gateway]) -> None:
        self._store = store
        self._metrics = metrics
        self._gateway = gateway
        routes = [
            Route("/health", self._ready),
            Route("/health/live", self._live),
            Route("/metrics", self._scrape),
            Route("/ui", RedirectResponse("ui/")),
            Mount("/ui", _InspectorFiles(directory=Path(__file__).parents[1] / "ui", html=True)),
        ]
        self._router = Router(routes, redirect_slashes=False, default=_unknown)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in ("GET", "HEAD"):
            raise unknown_path(scope, hint=_DIRECTIONS)
        await self._router(scope, receive, send)

    async def _ready(self, request: Request) -> Response:
        """200 if the store can be read and written. Otherwise its error is a 503."""
        await self._store.tail(Key("health", "health"), 0, 1)
        await self._store.ensure_writable()
        return JSONResponse({"status": "ok"})

    async def _live(self, request: Request) -> Response:
        """200 whatever the state of the store, which a restart would not mend."""
        return JSONResponse({"status": "ok"})

    async def _scrape(self, request: Request) -> Response:
        gateway = self._gateway()
        caller = gateway.identify(request.scope)
        if not gateway.config.server.metrics:
            raise unknown_path(request.scope)
        if caller.grant:
            raise beyond_token()
        if not await gateway.auth.is_trusted(caller):
            raise not_yet_accepted()
        self._metrics.publish()
        text = await asyncio.to_thread(self._metrics.render)
        return Response(text, media_type="text/plain; version=0.0.4")


class _InspectorFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        try:
            response = await super().get_response(path, scope)
        except HTTPException:
            raise unknown_path(scope) from None
        response.headers.update(_UI_HEADERS)
        return response


async def _unknown(scope: Scope, receive: Receive, send: Send) -> None:
    raise unknown_path(scope, hint=_DIRECTIONS)

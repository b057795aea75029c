"""Everything outside the API: health, metrics and the inspector's files."""

from collections.abc import Callable
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from middleware.api import unknown_path
from middleware.stores import Key, Store

from ..telemetry.metrics import Metrics
from .gateway import Gateway

_UI_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


class _Inspector(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        try:
            response = await super().get_response(path, scope)
        except HTTPException:
            raise unknown_path(scope) from None
        response.headers.update(_UI_HEADERS)
        return response


def pages(store: Store, metrics: Metrics, gateway: Callable[[], Gateway]) -> ASGIApp:
    async def health(request: Request) -> Response:
        await store.tail(Key("health", "health"), 0, 1)
        await store.ensure_writable()
        return JSONResponse({"status": "ok"})

    def scrape(request: Request) -> Response:
        gateway().auth.identify(dict(request.scope["headers"]))
        if not gateway().config.server.metrics:
            raise unknown_path(request.scope)
        return Response(metrics.render(), media_type="text/plain; version=0.0.4")

    router = Router(
        [
            Route("/health", health),
            Route("/metrics", scrape),
            Route("/ui", RedirectResponse("ui/")),
            Mount("/ui", _Inspector(directory=Path(__file__).parents[1] / "ui", html=True)),
        ],
        redirect_slashes=False,
        default=_unknown,
    )

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        await (router if scope["method"] in ("GET", "HEAD") else _unknown)(scope, receive, send)

    return serve


async def _unknown(scope: Scope, receive: Receive, send: Send) -> None:
    raise unknown_path(scope)

"""Our view of the bytes beneath litellm.

litellm gives us only parsed chunks, and holds whatever it reads on the way to one. So its HTTP transport is
replaced with one that uses our sessions, and passes each response through the `Tap` of the current call.
"""

import re
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import httpx
from litellm.llms.custom_httpx.aiohttp_transport import LiteLLMAiohttpTransport
from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler
from litellm.rust_bridge.configuration import rust_enabled

from middleware.errors import ApiError
from middleware.support import Json
from middleware.wire import KeepAlive, reply_too_large, sse

from .endpoint import Endpoint, passed_headers
from .outgoing import cannot_add_fields, with_fields, with_headers
from .sessions import new_session

MAX_EVENTS = 300_000  # litellm keeps every chunk of a stream, at nearly 4 kB each.

_IDLE_SECONDS = 15
_SIGNED = ("AWS4-", "Signature ")  # These credentials cover the body, which therefore cannot change.
_STOP = sse.event(
    {
        "id": "",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": "",
        "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}],
    }
)

_has_finish_reason = re.compile(rb'finish_reason"\s*:\s*"[^"]').search
_find_done = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE).search
_current_tap: ContextVar["Tap | None"] = ContextVar("tap", default=None)
_is_stopping: ContextVar[bool] = ContextVar("is_stopping", default=False)


class Tap:
    """Watches the responses to one call of litellm. `on_life` is as `Transport.prepare` describes it."""

    def __init__(self, endpoint: Endpoint, max_reply: int, on_life: KeepAlive) -> None:
        self.failure: ApiError | None = None  # litellm would disguise it as an error of its own.
        self.passed: dict[str, str] | None = None  # Of the provider's headers, once it has answered.
        self.details: Json = {}  # litellm's own record, of a call that goes round our connections.
        self._endpoint = endpoint
        self._max_reply = max_reply
        self._on_life = on_life
        self._held_bytes = 0
        self._events = 0

    @contextmanager
    def attached(self) -> Iterator[None]:
        token = _current_tap.set(self)
        try:
            yield
        finally:
            _current_tap.reset(token)

    async def with_additions(self, request: httpx.Request) -> httpx.Request:
        """A request of litellm's, with the client's headers and fields that are to go with it."""
        endpoint = self._endpoint
        if not (endpoint.added_headers or endpoint.added_fields):
            return request
        headers = with_headers(dict(request.headers), endpoint.added_headers)
        if endpoint.added_fields and headers.get("authorization", "").startswith(_SIGNED):
            self.failure = cannot_add_fields(endpoint, "its provider's requests are signed")
            raise self.failure
        body = with_fields(await request.aread(), endpoint.added_fields)
        headers.pop("content-length", None)
        encoded = httpx.Headers(headers, encoding="utf-8")
        return httpx.Request(
            "POST", request.url, headers=encoded, content=body, extensions=request.extensions
        )

    def note_details(self, details: Json) -> None:
        """A `logger_fn` for litellm, which calls it before sending, and adds the reply's headers later."""
        self.details = details

    def note_event(self) -> None:
        """litellm has handed over an event, so what it has read so far is for the reader to count."""
        self._held_bytes = 0
        self._events += 1
        if self._events > MAX_EVENTS:
            message = f"The provider's reply is over the limit of {MAX_EVENTS:,} events."
            raise ApiError(502, message, "reply_too_large")

    async def watch(self, response: httpx.Response, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """A response's body, as litellm is to read it."""
        pieces = self._within_limit(pieces)
        if response.is_success and "event-stream" in response.headers.get("content-type", ""):
            pieces = self._reporting_life(pieces)
            if response.url.path.endswith("/chat/completions"):
                pieces = _with_finish_reason(pieces)
        try:
            async for piece in pieces:
                yield piece
        except ApiError as error:
            self.failure = error
            await response.aclose()
            raise

    async def _within_limit(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        self._held_bytes = 0
        async for piece in pieces:
            self._held_bytes += len(piece)
            if self._held_bytes > self._max_reply:
                raise reply_too_large(self._max_reply)
            yield piece

    async def _reporting_life(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """A stream, in blocks of whole events."""
        framer = sse.Framer()
        async for piece in pieces:
            block = framer.feed(piece)
            await self._on_life(block if sse.is_comments(block) else b"")
            if block:
                yield block
        if rest := framer.flush():
            yield rest


class Stopped(BaseException):
    """litellm was about to send this request. It is no `Exception`, which litellm would catch."""

    def __init__(self, request: httpx.Request, tls: ssl.SSLContext | bool) -> None:
        self.request = request
        self.tls = tls


def can_be_stopped() -> bool:
    """Whether litellm's calls come through here. Its environment variables can send them another way."""
    return bool(AsyncHTTPHandler.should_use_aiohttp_transport()) and not rust_enabled()


@contextmanager
def stopping() -> Iterator[None]:
    """Any request raises `Stopped`. litellm fetches its tokens with other clients, so it still gets those."""
    token = _is_stopping.set(True)
    try:
        yield
    finally:
        _is_stopping.reset(token)


def create_transport(
    ssl_verify: bool | None = None, ssl_context: ssl.SSLContext | None = None, **_: Any
) -> httpx.AsyncBaseTransport:
    """Stands in for litellm's `AsyncHTTPHandler.create_aiohttp_transport`."""
    return _Transport(client=partial(new_session, _IDLE_SECONDS), ssl_verify=ssl_context or ssl_verify)


class _Transport(LiteLLMAiohttpTransport):  # type: ignore[misc]
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if _is_stopping.get():
            await request.aread()
            raise Stopped(request, True if self._ssl_verify is None else self._ssl_verify)
        tap = _current_tap.get()
        is_to_provider = request.method == "POST"  # litellm also fetches the pictures that a prompt links to.
        if tap and is_to_provider:
            request = await tap.with_additions(request)
        response: httpx.Response = await super().handle_async_request(request)
        if tap is None:
            return response
        if is_to_provider:
            tap.passed = passed_headers(response.headers)
        return _TappedResponse(response, tap)


class _TappedResponse(httpx.Response):
    """Every way to read a response goes through `aiter_bytes`, which has also undone any compression."""

    def __init__(self, response: httpx.Response, tap: Tap) -> None:
        super().__init__(response.status_code, headers=response.headers, stream=response.stream)
        self._tap = tap

    def aiter_bytes(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        return self._tap.watch(self, super().aiter_bytes(chunk_size))


async def _with_finish_reason(blocks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A chat stream that says [DONE] is complete, but litellm believes only a finish reason."""
    is_finished = False
    async for block in blocks:
        if not is_finished and _has_finish_reason(block):
            is_finished = True
        if not is_finished and b"[DONE]" in block and (done := _find_done(block)):
            is_finished = True
            block = block[: done.start()] + _STOP + block[done.start() :]
        yield block

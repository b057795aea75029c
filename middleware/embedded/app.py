"""The wrapped app, as an upstream."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.types import ASGIApp, Receive, Scope
from starlette.types import Message as Event

from ..errors import ApiError, without_keys
from ..prompt import Prompt
from ..turn import TurnRequest
from ..wire import Headers, KeepAlive, Reply, Take, VerbatimError, begun, reply_too_large

_REPLACED = (b"content-length", b"transfer-encoding", b"accept-encoding")
_FOR_THE_TURN_ONLY = (b"x-conversation", b"idempotency", b"content-type")
_OWN_CALL_SECONDS = 600  # No client waits for such a call, so none would end one that hangs.
_VALUE = re.compile(r"[^\s,;=&]+")


class AppUpstream:
    """Calls the app with a client's scope, and a body of our making."""

    def __init__(self, app: ASGIApp, scope: Scope) -> None:
        self._app = app
        self._scope = scope

    @asynccontextmanager
    async def open(self, request: TurnRequest, prompt: Prompt, keep_alive: KeepAlive) -> AsyncIterator[Reply]:
        format, rules = request.api.outbound, request.route.rules
        body = await prompt.encode(request.body, format, rules)
        headers = [header for header in self._scope["headers"] if header[0] not in _REPLACED]
        headers.append((b"content-length", b"%d" % len(body)))
        # Routers write to the scope, and a request may be tried twice. Only plain events can be captured.
        call = _Call(self._app, {**self._scope, "headers": headers, "extensions": {}}, body)
        try:
            status, headers = await call.start()
            if status >= 300:
                raise VerbatimError(status, headers, await call.read_all(format.max_reply))
            if _is_stream(headers):
                reply = Reply(rules.model, format, headers, await call.read(), call.read, status)
            else:
                reply = Reply(
                    rules.model, format, headers, await call.read_all(format.max_reply), None, status
                )
            yield await begun(reply, keep_alive)
        except ApiError as error:
            error.model = rules.model
            raise
        finally:
            await call.close()


@asynccontextmanager
async def own_call(app: ASGIApp, scope: Scope, path: str) -> AsyncIterator[AppUpstream]:
    """The app, for a request of our own with the credentials of a client's. Any failure is an ApiError."""
    headers = [header for header in scope["headers"] if not header[0].startswith(_FOR_THE_TURN_ONLY)]
    headers.append((b"content-type", b"application/json"))
    changes = {"method": "POST", "path": path, "raw_path": path.encode(), "headers": headers}
    try:
        async with asyncio.timeout(_OWN_CALL_SECONDS):
            yield AppUpstream(app, {**scope, **changes, "state": dict(scope.get("state", {}))})
    except ApiError as error:
        if error.status in (401, 403):  # The cause may be stored, and the app's words may quote a credential.
            raise ApiError(error.status, "The app refused the caller's credentials.") from None
        raise without_keys(error, _possible_keys(scope)) from None
    except TimeoutError:
        raise ApiError(504, "The app took too long to answer.", "upstream_timeout") from None
    except Exception as error:  # The app's own failure, with no server above it to catch it.
        raise ApiError(500, "The app failed.") from error


def _possible_keys(scope: Scope) -> list[str]:
    """Only the app knows which of a request's headers, cookies and query values are credentials."""
    sent = [scope.get("query_string", b""), *(value for _, value in scope["headers"])]
    return _VALUE.findall(b" ".join(sent).decode("latin-1"))


class _Call:
    """One run of the app, in a task of its own, which waits while its last event is unread."""

    def __init__(self, app: ASGIApp, scope: Scope, body: bytes) -> None:
        self._events: asyncio.Queue[Event | Exception] = asyncio.Queue(1)
        self._has_ended = asyncio.Event()  # The app has sent its last byte.
        self._is_read = False
        self._task = asyncio.create_task(self._run(app, scope, replay(body, self._wait_for_end)))

    async def start(self) -> tuple[int, Headers]:
        event = await self._next()
        if event["type"] != "http.response.start":
            raise ApiError(502, "The app sent no response.")
        return event["status"], [(bytes(name), bytes(value)) for name, value in event.get("headers", ())]

    async def read(self, take: Take | None = None) -> bytes:
        """The next piece of the body, or b"" at its end."""
        while not self._is_read:
            event = await self._next()
            self._is_read = not event.get("more_body")
            if data := event.get("body"):
                return bytes(data)
        return b""

    async def read_all(self, limit: int) -> bytes:
        body = bytearray()
        while data := await self.read():
            body += data
            if len(body) > limit:
                raise reply_too_large(limit)
        return bytes(body)

    async def close(self) -> None:
        """An app that has answered may still be running its background tasks. Any other is cancelled."""
        if not self._has_ended.is_set():
            self._task.cancel()
        await asyncio.wait([self._task])
        if not self._task.cancelled():
            self._task.result()

    async def _next(self) -> Event:
        event = await self._events.get()
        if isinstance(event, Exception):
            raise event
        return event

    async def _run(self, app: ASGIApp, scope: Scope, receive: Receive) -> None:
        ending: Event | Exception = {"type": "http.response.body"}
        try:
            await app(scope, receive, self._send)
        except Exception as error:
            if self._has_ended.is_set():
                raise
            ending = error
        if not self._has_ended.is_set():
            await self._events.put(ending)

    async def _send(self, event: Event) -> None:
        if self._has_ended.is_set():
            return
        await self._events.put(event)
        if event["type"] == "http.response.body" and not event.get("more_body"):
            self._has_ended.set()

    async def _wait_for_end(self) -> Event:
        await self._has_ended.wait()  # If the client leaves sooner, the app is cancelled.
        return {"type": "http.disconnect"}


def replay(body: bytes, receive: Receive) -> Receive:
    """A `receive` that first gives a body that has been read already."""
    unread = [{"type": "http.request", "body": body}]

    async def replaying() -> Event:
        return unread.pop() if unread else await receive()

    return replaying


def _is_stream(headers: Headers) -> bool:
    return any(name.lower() == b"content-type" and b"event-stream" in value for name, value in headers)

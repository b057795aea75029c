"""Sends a call to the first of a route's upstreams that answers, and passes the answer on."""

import asyncio
import importlib
import time
from itertools import islice
from typing import Any

from msgspec.structs import replace
from starlette.types import Send

from middleware.call import Call
from middleware.errors import ApiError
from middleware.turn.refusals import is_too_long
from middleware.wire import sse

from .base import Answer, Upstream, Way
from .echo import Echo
from .relay import Relay

_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Upstreams:
    def __init__(self) -> None:
        self._relay = Relay()
        self._litellm: asyncio.Future[Any] | None = None

    async def close(self) -> None:
        await self._relay.close()
        if self._litellm:
            await (await self._litellm).close()

    async def loaded(self) -> None:
        if self._litellm:
            await self._litellm

    def load_litellm(self) -> asyncio.Future[Any]:
        if self._litellm is None:
            load = lambda: importlib.import_module(".via_litellm", __name__).ViaLitellm()  # noqa: E731
            self._litellm = asyncio.ensure_future(asyncio.to_thread(load))
        return self._litellm

    async def forward(
        self, upstreams: list[Upstream], forwarded_key: str | None, call: Call, send: Send
    ) -> None:
        """Once a reply has begun there is no fallback. If all fail, the client gets the first one's error."""
        errors: list[ApiError] = []
        for upstream in upstreams:
            if forwarded_key:
                upstream = replace(upstream, api_key=forwarded_key, forwarded=True)
            attempt = _Attempt(upstream, call, send)
            try:
                return await attempt.run(await self._way(upstream, call))
            except ApiError as error:
                error = _without_key(error, upstream.api_key)
                if attempt.began:
                    raise error from None
                errors.append(error)
                if error.status in (400, 413, 422) and not is_too_long(
                    error
                ):  # Any provider would refuse it.
                    break
        raise errors[0]

    async def _way(self, upstream: Upstream, call: Call) -> Way:
        if upstream.via == "echo":
            return Echo()
        if upstream.provider == "openai" and not (upstream.api_key or upstream.api_base):
            raise upstream.missing_key("OPENAI_API_KEY")
        if upstream.provider == "litellm_proxy" and not upstream.api_base:
            raise ApiError(
                400, f"The route {upstream.route!r} needs an `api_base` for a litellm_proxy/ model."
            )
        if upstream.via == "relay" and not upstream.translates(call.dialect.name):
            return self._relay
        return await asyncio.shield(self.load_litellm())  # type: ignore[no-any-return]


class _Attempt:
    began = False

    def __init__(self, upstream: Upstream, call: Call, send: Send) -> None:
        self._upstream = upstream
        self._call = call
        self._send = send

    async def run(self, way: Way) -> None:
        upstream, call = self._upstream, self._call
        call.target = upstream.target
        try:
            async with asyncio.timeout(upstream.timeout) as deadline, way.open(upstream, call) as answer:
                if answer.read:
                    return await self._stream(answer, deadline)
        except TimeoutError:
            message = f"The provider of route {upstream.route!r} was silent for {upstream.timeout:g} s."
            raise ApiError(504, message, "upstream_timeout") from None
        await self._begin(
            answer, [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer.body))]
        )
        await self._send({"type": "http.response.body", "body": answer.body})

    async def _stream(self, answer: Answer, deadline: asyncio.Timeout) -> None:
        assert answer.read
        read, send, timeout = answer.read, self._send, self._upstream.timeout
        data = answer.body
        if not data:
            raise ApiError(502, "The provider's stream was empty.", "stream_broken")
        if b"error" in data:  # A failure before any output is still a failure of the request.
            for _, first in islice(sse.events(data), 1):
                self._call.dialect.assembler().feed(first)
        await self._begin(answer, _STREAM)
        renew, clock = 0.0, time.monotonic
        while data:
            if clock() > renew:  # Moving a timer for every chunk would cost as much as relaying it.
                renew = clock() + timeout / 10
                deadline.reschedule(asyncio.get_running_loop().time() + timeout * 1.1)
            await send({"type": "http.response.body", "body": data, "more_body": True})
            data = await read()
        deadline.reschedule(None)
        await send({"type": "http.response.body", "body": b""})

    async def _begin(self, answer: Answer, headers: list[tuple[bytes, bytes]]) -> None:
        self.began = True
        passed = [(name.encode(), value.encode(errors="replace")) for name, value in answer.headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers + passed})


def _without_key(error: ApiError, key: str | None) -> ApiError:
    """Some providers quote the key that they refuse."""
    if not key or len(key) < 8 or key not in str(error.error):
        return error
    return ApiError(error.status, str(error).replace(key, "[key]"), headers=error.headers)

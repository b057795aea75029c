"""Passes a reply to the client, holding back its end until it is stored.

Only whole events are forwarded, so what is stored is what was delivered. Most events cannot end a
reply; those go out unread, and are parsed in batches.
"""

import time
from collections.abc import Awaitable, Callable

from starlette.types import Message as Event
from starlette.types import Send

from ..call import Call
from ..errors import ApiError
from ..messages import INTERRUPTED, MODEL, Message, text_of
from ..support.json import loads
from ..wire import sse

Commit = Callable[[Message], Awaitable[None]]

_BATCH = 64


class Capture:
    def __init__(self, call: Call, send: Send) -> None:
        self.commit: Commit | None = None
        self.headers: list[tuple[bytes, bytes]] = []
        self.started = False  # The client has been sent a status.
        self.finished = False  # The app has sent its last byte.
        self._call = call
        self._send = send
        self._assembler = call.dialect.assembler()
        self._framer = sse.Framer()
        self._start: Event = {}
        self._unread: list[bytes] = []
        self._streaming = False
        self._closed = False
        self._stored: int | None = None  # The assembler's revision when we last stored its reply.

    def send(self, event: Event) -> Awaitable[None]:
        if not (self._streaming and event.get("more_body")):
            return self._other(event)
        block = self._framer.feed(event.get("body", b""))
        if not block or len(self._unread) >= _BATCH or self._assembler.may_end(block):
            return self._inspect(block)
        self._unread.append(block)
        return self._send({"type": "http.response.body", "body": block, "more_body": True})

    async def interrupt(self) -> None:
        """Store the text that the client has seen, if the reply did not complete."""
        if not self._streaming:
            return
        self._streaming = False
        try:
            self._catch_up()
        finally:
            if self._assembler.complete:
                await self._store()
            elif self.commit and text_of(partial := self._assembler.reply()).strip():
                self._call.outcome = "interrupted"
                await self.commit(partial | {MODEL: self._call.target.name, INTERRUPTED: True})

    async def fail(self, error: ApiError, before: bytes = b"") -> None:
        """Tell the client, in whichever way is still open."""
        self._streaming = False
        if self._closed:
            return
        if self._call.outcome == "complete":
            self._call.outcome = "error"
        if self.started:
            await self._write(before + self._call.dialect.error_event(error), more=False)
        else:
            response = error.response()
            await self._begin({"status": error.status, "headers": response.raw_headers})
            await self._write(bytes(response.body), more=False)

    async def _other(self, event: Event) -> None:
        if self._closed:
            return
        if event["type"] == "http.response.start":
            self._start = event
            self._call.first_byte_at = time.perf_counter()
            if any(
                name.lower() == b"content-type" and b"event-stream" in value
                for name, value in event["headers"]
            ):
                self._streaming = True
                await self._begin(
                    {**event, "headers": [h for h in event["headers"] if h[0].lower() != b"content-length"]}
                )
        elif event["type"] != "http.response.body":
            await self._send(event)
        elif self._streaming:
            self.finished = True
            await self._end_stream(event.get("body", b""))
        else:
            self._unread.append(event.get("body", b""))
            if not event.get("more_body"):
                self.finished = True
                await self._end_body(b"".join(self._unread))

    async def _end_body(self, body: bytes) -> None:
        try:
            self._assembler.read(body)
            await self._store()
        except ApiError as error:
            return await self.fail(error)
        await self._begin(self._start)
        await self._write(body, more=False)

    async def _end_stream(self, data: bytes) -> None:
        block, rest = self._framer.feed(data), self._framer.flush()
        if _is_whole(rest):
            block += rest + b"\n\n"
        await self._inspect(block, last=True)

    async def _inspect(self, block: bytes, last: bool = False) -> None:
        assembler, passed, end = self._assembler, 0, 0
        try:
            self._catch_up()
            for end, data in sse.events(block):
                assembler.feed(data)
                passed = end
            if last and not assembler.complete:
                raise ApiError(502, "The provider's stream ended before the reply did.", "stream_broken")
        except ApiError as error:
            try:
                await self.interrupt()
            except ApiError as unstored:
                return await self.fail(unstored)
            # Clients of the Responses API look for this event, but their SDKs do not raise on it.
            return await self.fail(error, block[: end if b"response.failed" in block[passed:end] else passed])
        try:
            if assembler.complete and (last or self._stored is None or b"DONE" in block):
                await self._store()
        except ApiError as error:
            return await self.fail(error)
        if block or last:
            self._streaming = not last
            await self._write(block, more=not last)

    def _catch_up(self) -> None:
        unread, self._unread = self._unread, []
        for data in sse.payloads(b"".join(unread)):
            self._assembler.feed(data)

    async def _store(self) -> None:
        """Called again at the end, since a few providers keep writing after their finish reason."""
        call = self._call
        call.usage, call.outcome = self._assembler.usage, "complete"
        if self.commit and self._assembler.revision != self._stored:
            self._stored = self._assembler.revision
            await self.commit(self._assembler.reply() | {MODEL: call.target.name})

    async def _begin(self, start: Event) -> None:
        self.started = True
        await self._send(
            {**start, "type": "http.response.start", "headers": [*start["headers"], *self.headers]}
        )

    async def _write(self, body: bytes, more: bool) -> None:
        self._closed = not more
        await self._send({"type": "http.response.body", "body": body, "more_body": more})


def _is_whole(rest: bytes) -> bool:
    """Whether the last event lacks only its blank line."""
    try:
        return any(data == b"[DONE]" or loads(data) for _, data in sse.events(rest + b"\n\n"))
    except (ValueError, RecursionError):
        return False

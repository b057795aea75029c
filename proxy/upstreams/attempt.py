"""One try at one upstream: its deadline, and passing its answer on."""

import re

from starlette.types import Send

from middleware.call import Call
from middleware.errors import ApiError
from middleware.support.deadline import Deadline
from middleware.wire import sse

from .base import Answer, Upstream, Way

_JSON = (b"content-type", b"application/json")
_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]

_may_be_error = re.compile(rb'error"\s*(?::\s*[{"]|[,}])').search


class Attempt:
    """Nothing is sent until the answer is known to be one, so that a failure can still be a status."""

    began = False

    def __init__(self, upstream: Upstream, call: Call, send: Send) -> None:
        self._upstream = upstream
        self._call = call
        self._send = send

    async def run(self, way: Way) -> None:
        upstream, call = self._upstream, self._call
        call.target = upstream.target
        try:
            with Deadline(upstream.timeout) as deadline:
                async with way.open(upstream, call) as answer:
                    if answer.read:
                        await self._stream(answer, deadline)
        except TimeoutError:
            message = f"The provider of route {upstream.route!r} was silent for {upstream.timeout:g} s."
            raise ApiError(504, message, "upstream_timeout") from None
        if answer.read:
            return await self._send({"type": "http.response.body", "body": b""})
        if _may_be_error(answer.body):
            call.dialect.assembler().read(answer.body)
        await self._begin(answer, [_JSON, (b"content-length", b"%d" % len(answer.body))])
        await self._send({"type": "http.response.body", "body": answer.body})

    async def _stream(self, answer: Answer, deadline: Deadline) -> None:
        assert answer.read
        read, send = answer.read, self._send
        data, framer = answer.body, sse.Framer()
        while not (first := next(sse.events(block := framer.feed(data)), None)):  # Only comments so far.
            if not (data := await read()):
                raise ApiError(502, "The provider's stream was empty.", "stream_broken")
        if _may_be_error(first[1]):
            self._call.dialect.assembler().feed(first[1])
        await self._begin(answer, _STREAM)
        data = block + framer.flush()
        while data:
            deadline.renew()
            await send({"type": "http.response.body", "body": data, "more_body": True})
            data = await read()

    async def _begin(self, answer: Answer, headers: list[tuple[bytes, bytes]]) -> None:
        self.began = True
        passed = [(name.encode(), value.encode(errors="replace")) for name, value in answer.headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers + passed})

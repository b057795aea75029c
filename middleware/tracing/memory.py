"""A memory whose work is traced.

A turn's span is the current one while it is answered, and tasks inherit that. So whatever the turn causes
finds its parent without being handed it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, cast

from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, Tracer, get_current_span
from starlette.types import Message, Receive, Send

from ..history import CACHE_BYTES
from ..memory import Memory
from ..stores import Store
from ..summaries import FindModel
from ..support import Observer
from ..turn import Line, TurnReport, TurnRequest, Upstream
from .spans import Attributes, fail, request_attributes, running, usage_attributes


class TracedMemory(Memory):
    def __init__(
        self, tracer: Tracer, store: Store, ttl: float | None = None, cache_bytes: int = CACHE_BYTES
    ) -> None:
        spans = _Spans(tracer)
        super().__init__(cast(Store, _TracedStore(store, spans)), ttl, cache_bytes, spans)
        self._tracer = tracer

    async def answer(
        self,
        request: TurnRequest,
        upstream: Upstream,
        summary_model: FindModel,
        receive: Receive,
        send: Send,
        line: Line | None = None,
    ) -> TurnReport:
        start: Message = {}

        def send_and_note(message: Message) -> Awaitable[None]:
            nonlocal start
            start = start or message
            return send(message)

        with running(self._start_turn(request)) as span:
            try:
                report = await super().answer(request, upstream, summary_model, receive, send_and_note, line)
            except asyncio.CancelledError:
                fail(span, "shutting_down")
                raise
            if span.is_recording():
                _describe_turn(span, report, start)
            return report

    def _start_turn(self, request: TurnRequest) -> Span:
        name, attributes = request_attributes(request, request.body.get("model") or request.route.name)
        attributes["backscroll.tenant"] = request.tenant
        if request.route.name:
            attributes["backscroll.route"] = request.route.name
        arrived = time.time_ns() - int((time.perf_counter() - request.arrived) * 1e9)
        return self._tracer.start_span(name, kind=SpanKind.SERVER, attributes=attributes, start_time=arrived)


def _describe_turn(span: Span, report: TurnReport, start: Message) -> None:
    """`start` is the first message of the response, or empty if the client left before it."""
    attributes: Attributes = {"backscroll.outcome": report.outcome, **usage_attributes(report.usage)}
    if prompt := report.memory:
        attributes["backscroll.memory.policy"] = report.request.route.policy.policy
        attributes["backscroll.memory.turns"] = len(prompt.history)
        attributes["backscroll.memory.tokens"] = prompt.tokens
        attributes["backscroll.memory.recalled"] = len(prompt.pin.recalled)
    if status := start.get("status", 0):
        attributes["http.response.status_code"] = status
    if request_id := dict(start.get("headers", ())).get(b"x-request-id"):
        attributes["backscroll.request_id"] = request_id.decode("latin-1")
    span.set_attributes(attributes)
    if report.outcome == "error":
        fail(span, report.crash or (str(status) if status >= 400 else "stream_broken"))


class _Spans(Observer):
    """An observer that makes a span of each piece of work."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def step(self, name: str, kind: SpanKind = SpanKind.INTERNAL) -> AbstractContextManager[object]:
        """A span only within a sampled trace. It never starts one."""
        if not get_current_span().get_span_context().trace_flags.sampled:
            return super().step(name)
        return running(self._tracer.start_span(name, kind=kind))

    def job(self, name: str, tenant: str, conversation: str) -> AbstractContextManager[object]:
        """A trace of its own, with a link to the turn."""
        turn = Link(get_current_span().get_span_context())
        attributes = {"gen_ai.conversation.id": conversation, "backscroll.tenant": tenant}
        return running(self._tracer.start_span(name, Context(), attributes=attributes, links=[turn]))


class _TracedStore:
    """A store whose every call is a span."""

    def __init__(self, store: Store, spans: _Spans) -> None:
        self._store = store
        self._spans = spans
        self.ensure_writable = store.ensure_writable  # It seldom reaches the store.

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        call = getattr(self._store, name)

        async def traced(*arguments: Any, **options: Any) -> Any:
            with self._spans.step(f"store {name}", SpanKind.CLIENT):
                return await call(*arguments, **options)

        return traced

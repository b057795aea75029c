"""One process's tracer. The SDK reads most OTEL_* variables itself, and exports from a thread of its own."""

import asyncio
import threading
from importlib.metadata import version
from typing import cast

from opentelemetry import context
from opentelemetry.sdk.resources import SERVICE_NAME, SERVICE_VERSION, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from starlette.types import ASGIApp, Receive, Scope, Send

from middleware.memory import Memory
from middleware.stores import Store
from middleware.tracing import TracedMemory, client_context

from ...upstreams import Transports
from . import setting
from .calls import TracedTransports

_FLUSH_SECONDS = 3


class Tracing:
    """Makes the traced kind of each part of the server. Raises ValueError for a setting that it lacks."""

    def __init__(self, exporters: list[str]) -> None:
        # It is not made the global provider, which would turn on the spans of any library that has some.
        self._provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
        for exporter in list(map(_exporter, exporters)):
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("backscroll")

    def memory(self, store: Store, ttl: float | None, cache_bytes: int) -> Memory:
        return TracedMemory(self._tracer, store, ttl, cache_bytes)

    def transports(self) -> Transports:
        content = setting("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
        has_content = content in ("span_only", "span_and_event", "true")
        return cast(Transports, TracedTransports(Transports(), self._tracer, has_content))

    def around(self, app: ASGIApp) -> ASGIApp:
        """An app whose spans are part of each client's trace."""

        async def in_clients_trace(scope: Scope, receive: Receive, send: Send) -> None:
            token = context.attach(client_context(scope))
            try:
                await app(scope, receive, send)
            finally:
                context.detach(token)

        return in_clients_trace

    async def close(self) -> None:
        """Sends the last spans. The SDK would wait 30 s for a dead collector, and we do not."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        await asyncio.to_thread(flush.join, _FLUSH_SECONDS)


def _resource() -> Resource:
    resource = Resource.create()
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(Resource({SERVICE_NAME: "backscroll"}))
    return Resource({SERVICE_VERSION: version("backscroll")}).merge(resource)


def _exporter(name: str) -> SpanExporter:
    if name == "console":
        return ConsoleSpanExporter()
    if name != "otlp":
        raise ValueError(f"OTEL_TRACES_EXPORTER must be otlp, console or none, not {name!r}.")
    protocol = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or setting("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol in ("", "http/protobuf"):
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {protocol!r}.")

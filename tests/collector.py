"""An OTLP collector, over HTTP and gRPC, that remembers the spans that it is sent."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server
from starlette.requests import Request
from starlette.responses import Response

from tests.loopback import eventually


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    resource: dict
    links: list
    has_failed: bool
    start: int


class Collector:
    """An ASGI app. `received` has every byte of every export."""

    def __init__(self):
        self.spans = []
        self.received = b""
        self.headers = {}

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        assert request.url.path == "/v1/traces"
        self.headers = request.headers
        answer = self.Export(service.ExportTraceServiceRequest.FromString(await request.body()), None)
        await Response(answer.SerializeToString(), media_type="application/x-protobuf")(scope, receive, send)

    def serve_grpc(self):
        """Returns the server and its URL."""
        server = grpc.server(ThreadPoolExecutor(1))
        add_TraceServiceServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        return server, f"http://127.0.0.1:{port}"

    def Export(self, export, context):
        self.received += export.SerializeToString()
        for group in export.resource_spans:
            resource = _attributes(group.resource)
            self.spans += [_span(span, resource) for scope in group.scope_spans for span in scope.spans]
        return service.ExportTraceServiceResponse()

    def child_of(self, parent):
        """The only child of the span with this id, once it has come."""
        (span,) = eventually(lambda: self.children(parent))
        return span

    def children(self, parent, prefix=""):
        found = [span for span in self.spans if span.parent == parent and span.name.startswith(prefix)]
        return sorted(found, key=lambda span: span.start)


def _span(span, resource):
    return Span(
        span.name,
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
        _attributes(span),
        resource,
        [link.span_id.hex() for link in span.links],
        span.status.code == span.status.STATUS_CODE_ERROR,
        span.start_time_unix_nano,
    )


def _attributes(owner):
    return {pair.key: _value(pair.value) for pair in owner.attributes}


def _value(value):
    kind = value.WhichOneof("value")
    return list(map(_value, value.array_value.values)) if kind == "array_value" else getattr(value, kind)

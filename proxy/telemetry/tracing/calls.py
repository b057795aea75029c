"""A span for each call to a provider: a turn's, a fallback's, a summary's or an embedding's."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

from msgspec.structs import replace
from opentelemetry.trace import Span, SpanKind, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from middleware.errors import ApiError, StoreError
from middleware.messages import calls_of
from middleware.prompt import Prompt
from middleware.tracing import (
    exportable,
    fail,
    input_messages,
    output_messages,
    request_attributes,
    usage_attributes,
)
from middleware.turn import TurnRequest
from middleware.wire import Decoder, KeepAlive, Outbound, Read, Reply, Take, sse

from ...upstreams import Endpoint, Transports
from ...upstreams.endpoint import Transport

# The conventions' names for providers, where they differ from litellm's.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "cohere_chat": "cohere",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
_TIMER_SLACK = 0.01  # Seconds by which a time-out may come early.


class TracedTransports:
    """`Transports`, with a span for each call. `has_content` says whether spans hold messages."""

    def __init__(self, transports: Transports, tracer: Tracer, has_content: bool) -> None:
        self._transports = transports
        self._tracer = tracer
        self._has_content = has_content

    async def choose(self, endpoint: Endpoint, format: Outbound) -> Transport:
        transport = await self._transports.choose(endpoint, format)
        return _TracedTransport(transport, self._tracer, self._has_content)

    def __getattr__(self, name: str) -> object:
        return getattr(self._transports, name)


class _TracedTransport:
    def __init__(self, transport: Transport, tracer: Tracer, has_content: bool) -> None:
        self._transport = transport
        self._tracer = tracer
        self._has_content = has_content

    async def prepare(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> AbstractAsyncContextManager[Reply]:
        return self._call(endpoint, request, prompt, on_life)

    @asynccontextmanager
    async def _call(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> AsyncIterator[Reply]:
        """The span is never the current one: the turn is stored while it is open, and is no part of it."""
        span = _start_span(self._tracer, endpoint, request)
        has_content = self._has_content and request.api.has_messages and span.is_recording()
        watch = _Watch(span, on_life)
        try:
            if has_content:
                with suppress(ApiError):  # It refers to items that only the provider has.
                    span.set_attribute("gen_ai.input.messages", input_messages(request, prompt))
            call = await self._transport.prepare(_in_trace(endpoint, span), request, prompt, watch.on_life)
            async with call as reply:
                watch.follow(reply, decodes=request.api.has_messages and span.is_recording())
                yield reply
        except StoreError:
            raise
        except Exception as error:
            fail(span, error)
            raise
        except asyncio.CancelledError:  # By the route's time-out, or else by a client that left.
            if watch.silence > endpoint.timeout - _TIMER_SLACK:
                fail(span, "timeout")
            raise
        finally:
            watch.describe_reply(has_content)
            span.end()


class _Watch:
    """Reads a copy of a reply on its way to the client."""

    def __init__(self, span: Span, on_life: KeepAlive) -> None:
        self._span = span
        self._on_life = on_life
        self._began = self._last_heard = time.monotonic()
        self._framer = sse.Framer()
        self._decoder: Decoder | None = None

    @property
    def silence(self) -> float:
        return time.monotonic() - self._last_heard

    async def on_life(self, comments: bytes) -> None:
        self._last_heard = time.monotonic()
        await self._on_life(comments)

    def follow(self, reply: Reply, decodes: bool) -> None:
        if reply.request_id:
            self._span.set_attribute("backscroll.provider_request_id", exportable(reply.request_id))
        if decodes:
            self._decoder = reply.format.decoder()
        if reply.read:
            self._span.set_attribute("gen_ai.response.time_to_first_chunk", time.monotonic() - self._began)
            self._feed(reply.body)
            reply.read = self._copying(reply.read)
        elif self._decoder:
            with suppress(ApiError):  # The turn's own decoder raises it too.
                self._decoder.read(reply.body)

    def describe_reply(self, has_content: bool) -> None:
        decoder = self._decoder
        if not (decoder and decoder.complete):
            return
        reason = _finish_reason(decoder)
        self._span.set_attribute("gen_ai.response.finish_reasons", [reason])
        self._span.set_attributes(usage_attributes(decoder.usage))
        if has_content:
            self._span.set_attribute("gen_ai.output.messages", output_messages(decoder, reason))

    def _copying(self, read: Read) -> Read:
        def take_and_copy(take: Take, data: bytes) -> bool:
            self._last_heard = time.monotonic()
            if is_taken := take(data):
                self._feed(data)
            return is_taken

        async def read_and_copy(take: Take | None = None) -> bytes:
            self._last_heard = time.monotonic()
            data = await read(partial(take_and_copy, take) if take else None)
            self._feed(data)
            return data

        return read_and_copy

    def _feed(self, data: bytes) -> None:
        if self._decoder:
            with suppress(ApiError):
                for event in sse.payloads(self._framer.feed(data)):
                    self._decoder.feed(event)


def _start_span(tracer: Tracer, endpoint: Endpoint, request: TurnRequest) -> Span:
    name, attributes = request_attributes(request, endpoint.model.removeprefix(f"{endpoint.provider}/"))
    attributes["gen_ai.provider.name"] = _PROVIDERS.get(endpoint.provider, endpoint.provider)
    attributes["backscroll.route"] = endpoint.route
    address = urlsplit(endpoint.api_base or "")
    if address.hostname:
        attributes["server.address"] = address.hostname
        attributes["server.port"] = address.port or (443 if address.scheme == "https" else 80)
    return tracer.start_span(name, kind=SpanKind.CLIENT, attributes=attributes)


def _in_trace(endpoint: Endpoint, span: Span) -> Endpoint:
    """An endpoint whose call names this span as its parent, in place of the client's."""
    headers = {name: value for name, value in endpoint.added_headers.items() if name != "tracestate"}
    TraceContextTextMapPropagator().inject(headers, set_span_in_context(span))
    return replace(endpoint, added_headers=headers)


def _finish_reason(decoder: Decoder) -> str:
    if decoder.was_filtered:
        return "content_filter"
    if decoder.cut_short:
        return "length"
    return "tool_call" if calls_of(decoder.reply()) else "stop"

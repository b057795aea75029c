"""What all our spans share. None gets an error's message, which may quote a conversation or a key."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context
from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import Headers
from starlette.types import Scope

from ..errors import ApiError
from ..turn import TurnRequest
from ..wire import Inbound, Usage

Attributes = dict[str, str | int | float]

_LONGEST_NAME = 256


def client_context(scope: Scope) -> Context:
    """The trace that a request's `traceparent` names. Without a valid one, it is empty."""
    headers = Headers(scope=scope)
    carrier = {name: headers.getlist(name) for name in ("traceparent", "tracestate")}
    return TraceContextTextMapPropagator().extract(carrier, Context())


@contextmanager
def continuing(scope: Scope) -> Iterator[None]:
    """Inside an app: goes on with the client's trace, unless the app has begun a span for the request."""
    has_span = get_current_span().get_span_context().is_valid
    token = context.attach(context.get_current() if has_span else client_context(scope))
    try:
        yield
    finally:
        context.detach(token)


@contextmanager
def running(span: Span) -> Iterator[Span]:
    """Makes a span the parent of those that start in a block, and ends it with the block."""
    token = context.attach(set_span_in_context(span))
    try:
        yield span
    except Exception as error:
        fail(span, error)
        raise
    finally:
        context.detach(token)
        span.end()


def fail(span: Span, cause: Exception | str) -> None:
    if isinstance(cause, ApiError):
        cause = str(cause.status)
    elif isinstance(cause, Exception):
        cause = type(cause).__name__
    span.set_attribute("error.type", cause)
    span.set_status(StatusCode.ERROR)


def exportable(name: str) -> str:
    """A name that someone else chose. Half a surrogate pair in it could cost a whole batch of spans."""
    return name[:_LONGEST_NAME].encode(errors="replace").decode()


def request_attributes(request: TurnRequest, model: str) -> tuple[str, Attributes]:
    """The name and the attributes of a span in which `model` is asked for something."""
    operation = _operation_of(request.api)
    model = exportable(model)
    attributes: Attributes = {"gen_ai.operation.name": operation, "gen_ai.request.model": model}
    if request.body.get("stream"):
        attributes["gen_ai.request.stream"] = True
    if request.conversation is not None:
        attributes["gen_ai.conversation.id"] = request.conversation
    return f"{operation} {model}".strip(), attributes


def usage_attributes(usage: Usage) -> Attributes:
    counts = {
        "gen_ai.usage.input_tokens": usage.prompt,
        "gen_ai.usage.cache_read.input_tokens": usage.cached,
        "gen_ai.usage.output_tokens": usage.output,
    }
    return {name: count for name, count in counts.items() if count}


def _operation_of(api: Inbound) -> str:
    if api.outbound.only_counts:
        return "count_tokens"
    if api.has_messages:
        return "chat"
    return api.path.strip("/").replace("/", "_")

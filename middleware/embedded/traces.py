"""Spans for an app that has OpenTelemetry. They go to the app's own tracer provider."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from starlette.types import Scope

from ..memory import Memory

InTrace = Callable[[Scope], AbstractContextManager[object]]
"""Makes what happens in a block part of a request's trace."""


def tracing_if_on() -> tuple[Callable[..., Memory], InTrace]:
    """How to make the memory, and how to join a trace."""
    if "opentelemetry.sdk.trace" not in sys.modules:  # The API alone means little: many libraries import it.
        return Memory, nullcontext

    from opentelemetry.trace import get_tracer

    from ..tracing import TracedMemory, continuing

    return partial(TracedMemory, get_tracer("backscroll")), continuing

"""OpenTelemetry spans for the memory. Nothing imports this room unless tracing is on.

It wraps the memory and its store, and is the `Observer` of recall and summaries.

- memory.py   a `Memory` with spans for its turns, its store, recall and summaries
- spans.py    how any span starts and ends, and the attributes that several have
- content.py  messages in the GenAI conventions' form, for those who ask for them
"""

from .content import input_messages, output_messages
from .memory import TracedMemory
from .spans import client_context, continuing, exportable, fail, request_attributes, usage_attributes

__all__ = [
    "TracedMemory",
    "client_context",
    "continuing",
    "exportable",
    "fail",
    "input_messages",
    "output_messages",
    "request_attributes",
    "usage_attributes",
]

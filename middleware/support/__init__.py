"""Plumbing that knows nothing of conversations: JSON, deadlines, threads and settings."""

from .deadline import Deadline
from .json import (
    MAX_DEPTH,
    Json,
    count_values,
    dumps,
    dumps_elements,
    is_heavy,
    is_too_deep,
    loader,
    loads,
    object_in,
)
from .observer import Observer
from .settings import convert, parse_duration
from .text import word_set
from .work import HEAVY_BYTES, HEAVY_TEXT, SLICE, Tasks, all_of, each, offload

__all__ = [
    "HEAVY_BYTES",
    "HEAVY_TEXT",
    "MAX_DEPTH",
    "SLICE",
    "Deadline",
    "Json",
    "Observer",
    "Tasks",
    "all_of",
    "convert",
    "count_values",
    "dumps",
    "dumps_elements",
    "each",
    "is_heavy",
    "is_too_deep",
    "loader",
    "loads",
    "object_in",
    "offload",
    "parse_duration",
    "word_set",
]

"""Plumbing that knows nothing of conversations: JSON, deadlines, threads and settings."""

from .deadline import Deadline
from .json import Json, count_values, dumps, dumps_in_pieces, loader, loads
from .observer import Observer
from .settings import convert, parse_duration
from .text import word_set
from .work import HEAVY_BYTES, HEAVY_TEXT, Tasks, all_of, offload

__all__ = [
    "HEAVY_BYTES",
    "HEAVY_TEXT",
    "Deadline",
    "Json",
    "Observer",
    "Tasks",
    "all_of",
    "convert",
    "count_values",
    "dumps",
    "dumps_in_pieces",
    "loader",
    "loads",
    "offload",
    "parse_duration",
    "word_set",
]

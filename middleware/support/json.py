"""JSON in and out."""

import gc
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from . import pieces
from .work import HEAVY_BYTES, this_thread

Json = dict[str, Any]
T = TypeVar("T")

MAX_DEPTH = 200  # Any code that recurses can follow a value this deep, from anywhere in the stack.

_SLICE = 128 << 10
_HEAVY_VALUES = 20_000

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def loads(data: bytes | str) -> Any:
    """Raises ValueError, or RecursionError for very deep nesting."""
    try:
        return pieces.read(data) if this_thread.is_offloaded else _decode(data)
    except (msgspec.DecodeError, UnicodeError):
        # JSON allows half a surrogate pair, as when a client cuts an emoji in two. msgspec does not.
        return json.loads(data, parse_constant=_finite, parse_float=_finite)


def loader(shape: type[T]) -> Callable[[bytes], T]:
    """Like `loads`, for one shape. Raises msgspec.ValidationError for another."""
    decode = msgspec.json.Decoder(shape).decode

    def load(data: bytes) -> T:
        try:
            return decode(data)
        except msgspec.DecodeError:
            return msgspec.convert(loads(data), shape)

    return load


def object_in(text: str) -> Json | None:
    """The object that a text spells, if it is one that is safe to handle."""
    try:
        value = loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and not is_too_deep(value) else None


def is_too_deep(value: Json) -> bool:
    """The value must be of JSON's own types only."""
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        level = gc.get_referents(*level)  # The children of a whole level, in one C call.
        if not level:
            return False
    return any(isinstance(inner, dict | list) for inner in level)


def is_heavy(value: Json, size: int) -> bool:
    """Whether a value, read from `size` bytes, is too long or has too many parts for the event loop."""
    if size > HEAVY_BYTES:
        return True
    level: list[Any] = [value]
    values = 0
    while level := gc.get_referents(*level):
        values += len(level)
    return values > _HEAVY_VALUES


def dumps(value: Any) -> bytes:
    try:
        return b"".join(pieces.write(value)) if this_thread.is_offloaded else _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), default=msgspec.to_builtins).encode()


def dumps_elements(values: list[Any]) -> bytes:
    """A list's JSON without its brackets, to splice into another list."""
    try:
        if not this_thread.is_offloaded:
            return _encode(values)[1:-1]
        written = pieces.write(values)
        return written[0][1:-1] if len(written) == 1 else b"".join(written[1:-1])
    except UnicodeEncodeError:
        return dumps(values)[1:-1]


def count_values(data: bytes, at_most: float = math.inf) -> int:
    """About how many values a JSON text holds, without building them. It stops counting past `at_most`.

    A parsed value takes some 30 times the bytes that can spell it, so size alone bounds no memory.
    """
    values = 1
    quotes = 0
    for text in _unescaped_slices(data):
        spans = text.split(b'"')
        outside_strings = b"".join(spans[quotes % 2 :: 2])
        quotes += len(spans) - 1
        values += len(outside_strings) - len(outside_strings.translate(None, b",[{"))
        if values > at_most:
            break
    return values


def _unescaped_slices(data: bytes) -> Iterator[bytes]:
    """A JSON text without its escaped quotes. It comes in slices, so that other threads can run."""
    start = 0
    while text := data[start : start + _SLICE]:
        start += _SLICE
        if b"\\" in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
            if text.endswith(b"\\"):  # The slice ends inside an escape.
                start += 1
        yield text


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number

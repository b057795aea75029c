"""JSON in and out."""

import json
import math
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

Json = dict[str, Any]
T = TypeVar("T")

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def loads(data: bytes | str) -> Any:
    """Raises ValueError, or RecursionError for very deep nesting."""
    try:
        return _decode(data)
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


def dumps(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), default=msgspec.to_builtins).encode()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number

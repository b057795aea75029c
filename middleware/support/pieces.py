"""Reads and writes JSON of many megabytes in pieces, so that other threads can run in between.

One call into C keeps the GIL until it returns, and on a large value most of that time goes to touching new
memory. So a large list or object is taken apart, a long string is sliced, and msgspec gets only the pieces.
The results are the same as those of one call.
"""

import gc
import time
from collections.abc import Callable, Iterator
from operator import length_hint
from typing import Any, TypeVar

from msgspec import DecodeError, Raw
from msgspec.json import Decoder, decode, encode

from .work import HEAVY_BYTES, SLICE

T = TypeVar("T")

_LEVELS = 12  # What lies deeper is done whole, since each level reads all below it again.
_BYTES_A_VALUE = 8
_LONGEST_CHARACTER = len(r"\ud83d\ude42")

_stripped = Decoder(Raw).decode
_elements = Decoder(list[Raw]).decode
_members = Decoder(dict[str, Raw]).decode


def read(data: bytes | str) -> Any:
    if len(data) <= HEAVY_BYTES:
        return decode(data)
    return _read(_scan(_stripped, data), _LEVELS)


def write(value: Any) -> list[bytes]:
    """A value's JSON, for `bytes.join`, which lets go of the GIL."""
    return list(_write(value, _LEVELS))


def _read(raw: Raw, levels: int) -> Any:
    if len(raw) <= SLICE or not levels:
        return decode(raw)
    text = memoryview(raw)
    match bytes(text[:1]):
        case b"[":
            return [_read(element, levels - 1) for element in _scan(_elements, raw)]
        case b"{":
            return {name: _read(member, levels - 1) for name, member in _scan(_members, raw).items()}
        case b'"':
            return "".join(_read_string(text[1:-1]))
    return decode(raw)


def _scan(split: Callable[[Any], T], data: bytes | str | Raw) -> T:
    """A scan cannot be divided. A rest of the same length keeps one request from waiting for several."""
    began = time.thread_time()
    found = split(data)
    time.sleep(time.thread_time() - began)
    return found


def _read_string(text: memoryview) -> Iterator[str]:
    while text:
        piece, length = _read_slice(text)
        yield piece
        text = text[length:]


def _read_slice(text: memoryview) -> tuple[str, int]:
    """A string's start, and the bytes that spell it. A slice that ends inside a character does not decode."""
    for length in range(SLICE, SLICE - _LONGEST_CHARACTER, -1):
        try:
            return decode(b'"%b"' % bytes(text[:length])), length
        except (DecodeError, UnicodeError):
            continue
    raise DecodeError("A string is malformed.")


def _write(value: Any, levels: int) -> Iterator[bytes]:
    if not levels or _is_small(value):
        yield encode(value)
    elif isinstance(value, list):
        yield b"["
        yield from _write_elements(value, levels - 1)
        yield b"]"
    elif isinstance(value, dict):
        for position, (name, member) in enumerate(value.items()):
            yield b"," if position else b"{"
            yield encode(str(name)) + b":"
            yield from _write(member, levels - 1)
        yield b"}"
    elif isinstance(value, str):
        yield b'"'
        for start in range(0, len(value), SLICE):
            yield encode(value[start : start + SLICE])[1:-1]
        yield b'"'
    else:
        yield encode(value)


def _write_elements(values: list[Any], levels: int) -> Iterator[bytes]:
    """By halves, so that many small elements go in few calls."""
    if len(values) == 1:
        yield from _write(values[0], levels)
    elif _is_small(values):
        yield encode(values)[1:-1]
    else:
        half = len(values) // 2
        yield from _write_elements(values[:half], levels)
        yield b","
        yield from _write_elements(values[half:], levels)


def _is_small(value: Any) -> bool:
    level = [value]
    size = 0
    while level:
        size += _BYTES_A_VALUE * len(level) + sum(map(length_hint, level))
        if size > SLICE:
            return False
        level = gc.get_referents(*[each for each in level if isinstance(each, (list, dict))])
    return True

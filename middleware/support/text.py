"""Helpers for strings: a short way to write a set of names, and a way to build a very long text."""

from ctypes import PYFUNCTYPE, c_ssize_t, c_uint32, py_object, pythonapi

SLICE = 64 << 10  # Characters or bytes that one call into C deals with in under a millisecond.

_new_string = PYFUNCTYPE(py_object, c_ssize_t, c_uint32)(("PyUnicode_New", pythonapi))
_copy_characters = PYFUNCTYPE(c_ssize_t, py_object, c_ssize_t, py_object, c_ssize_t, c_ssize_t)(
    ("PyUnicode_CopyCharacters", pythonapi)
)


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


def join_slowly(pieces: list[str]) -> str:
    """Like `"".join`, but other threads can run between the pieces.

    One emoji makes a string four bytes a character, and filling 120 MB at once holds the GIL for up to 0.3 s.
    Python has no way to fill a string in steps, so this uses the two calls that its C API has for that.
    """
    text = py_object(_new_string(sum(map(len, pieces)), max(map(_ceiling, pieces))))  # Its only reference.
    filled = 0
    for piece in pieces:
        filled += _copy_characters(text, filled, piece, 0, len(piece))
    return str(text.value)


def _ceiling(text: str) -> int:
    """The last code point of the narrowest of Python's four kinds of string that can hold this text."""
    if text.isascii():
        return 0x7F
    if len(text.encode("latin-1", "ignore")) == len(text):
        return 0xFF
    if len(text.encode("utf-16-le", "surrogatepass")) == 2 * len(text):
        return 0xFFFF
    return 0x10FFFF

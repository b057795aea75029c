"""Recognises the provider errors that another prompt may avoid."""

import re

from ..errors import ApiError

_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long|maximum (input|prompt) length"
    r"|exceeds? (the )?(maximum number of tokens|configured limit)|reduce the length of the messages",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:context (?:length|size|window|limit)|tokens allowed|limit is|tokens >)(?: is| of)?[ (:]+(\d{3,8})\b"
)
_STALE = re.compile(r"image|media|download|fetch|\bfile|audio|\bitem\b|encrypted|signature", re.IGNORECASE)


def is_too_long(error: ApiError) -> bool:
    text = f"{error.error['code']} {error.error['type']} {str(error)[:2000]}"
    return error.status in (400, 413, 422) and bool(_TOO_LONG.search(text))


def stated_window(error: ApiError) -> int | None:
    match = _WINDOW.search(str(error)[:2000])
    return int(match[1]) if match else None


def is_stale(error: ApiError) -> bool:
    """An expired link, media that this model cannot read, or an item that the provider no longer has."""
    return error.status in (400, 404, 415, 422) and bool(
        _STALE.search(f"{error.error['code']} {str(error)[:2000]}")
    )

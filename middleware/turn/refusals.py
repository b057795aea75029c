"""Recognises the provider errors that another prompt may avoid."""

import re

from ..errors import ApiError
from ..history.records import StaleKind, Turn
from ..messages import ITEMS, is_link, media_of

_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long|maximum (input|prompt) length"
    r"|exceeds? (the )?(maximum number of tokens|configured limit)|reduce the length of the messages",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:context (?:length|size|window|limit)|tokens allowed|limit is|tokens >)(?: is| of)?[ (:]+(\d{3,8})\b"
)
_STALE: dict[StaleKind, re.Pattern[str]] = {
    "items": re.compile(r"\bitem\b|encrypted|signature", re.IGNORECASE),
    "links": re.compile(r"download|fetch|retriev|expired|invalid.image.url|file.*not found", re.IGNORECASE),
    "media": re.compile(r"image|media|\bfile|audio", re.IGNORECASE),
}


def is_too_long(error: ApiError) -> bool:
    text = f"{error.error['code']} {error.error['type']} {str(error)[:2000]}"
    return error.status in (400, 413, 422) and bool(_TOO_LONG.search(text))


def stated_window(error: ApiError) -> int | None:
    match = _WINDOW.search(str(error)[:2000])
    return int(match[1]) if match else None


def stale_kind(error: ApiError, history: list[Turn]) -> StaleKind | None:
    """An item that the provider has lost, an expired link, or media that this model cannot read."""
    if error.status not in (400, 404, 415, 422):
        return None
    messages = [message for turn in history for message in turn.messages]
    media = [part for message in messages for part in media_of(message)]
    items = any(ITEMS in message for message in messages)
    present = {"items": items, "links": items or any(map(is_link, media)), "media": items or bool(media)}
    text = f"{error.error['code']} {str(error)[:2000]}"
    return next((kind for kind, pattern in _STALE.items() if present[kind] and pattern.search(text)), None)

"""What a provider's error says about its cause.

No list of phrases is complete, so these are hints. `turn/retries.py` finds out by trying.
"""

import re

from ..errors import ApiError
from ..support import Json

REFUSED = (400, 413, 422)  # The statuses for something wrong with the request itself.

_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long|maximum (input|prompt|model) length"
    r"|exceeds? (the )?(maximum number of tokens|configured limit)|reduce the length of the messages",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:(?:context|model) (?:length|size|window|limit)|tokens allowed|token limit|limit is|tokens >)"
    r"(?: is| of)?[ (:]+(\d{1,3}(?:,\d{3})+|\d{3,8})\b"
)
_QUOTA = re.compile(r"\blimit:? (\d{1,12})\b.{0,60}?\brequested:? ~?(\d{1,12})\b", re.IGNORECASE)
_WORD = re.compile(r"[a-z_]+")
# An error about one of these may be about the history, the model or the account.
_NO_BLAME = frozenset(
    {"messages", "input", "prompt", "instructions", "system", "text", "model", "user", "metadata", "stream"}
) | {"max_tokens", "max_completion_tokens", "max_output_tokens", "include", "conversation", "store", "n"}


def text_of_error(error: ApiError) -> str:
    """All that an error says, since a gateway may nest the provider's words anywhere in it."""
    return " ".join(str(value)[:2000] for value in error.error.values() if value)


def is_too_long(error: ApiError) -> bool:
    """Whether an error says that the prompt is too large ever to be accepted."""
    text = text_of_error(error)
    if quota := _QUOTA.search(text):
        return int(quota[2]) > int(quota[1])
    may_be_about_size = error.status in REFUSED or error.status >= 500
    return may_be_about_size and bool(_TOO_LONG.search(text))


def may_be_too_long(error: ApiError, body: Json) -> bool:
    """Whether a smaller prompt might be accepted, for all that the error says."""
    if is_too_long(error):
        return True
    is_rate_limit = bool(_QUOTA.search(text_of_error(error)))
    return error.status in REFUSED and not is_rate_limit and not blames_request(error, body)


def stated_window(error: ApiError) -> int | None:
    """The most tokens that an error says the provider takes."""
    text = text_of_error(error)
    match = _QUOTA.search(text) or _WINDOW.search(text)
    return int(match[1].replace(",", "")) if match else None


def blames_request(error: ApiError, body: Json) -> bool:
    """Whether an error names one of the request's own settings, so that no retry or fallback would help."""
    if error.status not in (400, 422) or is_too_long(error):
        return False
    named = _WORD.findall(f"{error.error['param']} {str(error)[:2000]}")
    return not (body.keys() - _NO_BLAME).isdisjoint(named)

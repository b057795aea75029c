"""What a provider's error says about its cause.

No list of phrases is complete, so these are hints. `turn/retries.py` finds out by trying.
"""

import re

from ..errors import ApiError
from ..support import Json

REFUSED = (400, 402, 413, 422)  # The statuses that a smaller request may avoid.

_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long|maximum (input|prompt|model) length"
    r"|exceeds? (the )?(maximum number of tokens|configured limit)|reduce the length of the messages",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:(?:context|model) (?:length|size|window|limit)|tokens allowed|token limit|limit is|tokens >)"
    r"(?: is| of)?[ (:]+(\d{1,3}(?:,\d{3})+|\d{3,8})\b"
)
_NUMBER = r"(\d{1,3}(?:,\d{3})+|\d{1,12})\b"
_QUOTA = re.compile(rf"\blimit:? {_NUMBER}.{{0,60}}?\brequested:? ~?{_NUMBER}", re.IGNORECASE)
# A setting's name is quoted, indexed, has an underscore or opens the message. Else it may be just a word.
_NAME = re.compile(r"""(?<=['"`])[a-z_]+|[a-z_]+(?=\[|\.\w)|[a-z]+_[a-z_]+|^[a-z]+""")
_ABOUT_A_MESSAGE = re.compile(r"\bmessages(\.\d|\[\d)")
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
        return _number(quota[2]) > _number(quota[1])
    may_be_about_size = error.status in REFUSED or error.status >= 500
    return may_be_about_size and bool(_TOO_LONG.search(text))


def exceeds_window(error: ApiError) -> bool:
    """Whether a prompt is too long for the model itself, and not only for the account's quota."""
    return is_too_long(error) and not _QUOTA.search(text_of_error(error))


def may_be_too_long(error: ApiError, body: Json) -> bool:
    """Whether a smaller prompt might be accepted, for all that the error says."""
    if is_too_long(error):
        return True
    is_rate_limit = bool(_QUOTA.search(text_of_error(error)))
    return error.status in REFUSED and not is_rate_limit and not blames_request(error, body)


def stated_window(error: ApiError) -> int | None:
    """The context window that an error names."""
    match = _WINDOW.search(text_of_error(error))
    return _number(match[1]) if match else None


def blames_request(error: ApiError, body: Json) -> bool:
    """Whether an error names one of the request's own settings, so that no retry or fallback would help."""
    if error.status not in (400, 422) or is_too_long(error) or _ABOUT_A_MESSAGE.search(str(error)[:2000]):
        return False
    named = _NAME.findall(str(error)[:2000]) + _NAME.findall(str(error.error["param"]))
    return not (body.keys() - _NO_BLAME).isdisjoint(named)


def _number(text: str) -> int:
    return int(text.replace(",", ""))

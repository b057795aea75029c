"""Errors in Anthropic's shape."""

from ...errors import ApiError
from ...support import Json
from ..errors import reported_error
from ..refusals import exceeds_window

_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}
_TYPES = {status: kind for kind, status in _STATUSES.items()}
_TOO_LONG = "prompt is too long"  # Clients look for these words, and then compact.


def error_body(error: ApiError) -> Json:
    message = str(error)
    if error.status == 400 and _TOO_LONG not in message and exceeds_window(error):
        message = f"{_TOO_LONG}: {message}"
    kind = _TYPES.get(error.status) or _TYPES[500 if error.status >= 500 else 400]
    details = {key: value for key, value in error.error.items() if value is not None}
    return {"type": "error", "error": details | {"type": kind, "message": message}}


def reported_failure(body: Json) -> ApiError:
    """An error that came under a 200, with the status that its type stands for."""
    error = reported_error(body)
    error.status = _STATUSES.get(str(error.error["type"]), error.status)
    return error

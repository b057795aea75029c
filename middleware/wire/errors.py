"""Errors on the wire: reading a provider's, and writing ours."""

import re
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from ..errors import ApiError
from ..support import Json, dumps, loads

_sounds_invalid = re.compile(r"invalid|bad_?request|validation|context|too_l", re.IGNORECASE).search


class VerbatimError(ApiError):
    """An upstream's error that reaches the client byte for byte."""

    def __init__(self, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
        reported = error_from_body(body, status)
        super().__init__(reported.status, str(reported), fields=reported.error)
        self.response = Response(body, status)
        self.response.raw_headers = headers


def error_response(error: ApiError, body: Json | None = None) -> Response:
    """An error as an HTTP response. Unless it is given, the body has OpenAI's shape."""
    if isinstance(error, VerbatimError):
        return error.response
    return Response(dumps(body or {"error": error.error}), error.status, error.headers, "application/json")


def reported_error(
    body: Any, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ApiError:
    """A provider's own error, whichever of the usual shapes it came in. Inside a 200 it has no `status`."""
    error = _unwrap(body)
    message = error.get("message") or error.get("detail") or "The provider failed and gave no reason."
    fields = {key: value for key, value in error.items() if value is not None}
    return ApiError(status or _implied_status(error), str(message), headers=headers, fields=fields)


def error_from_body(body: bytes | str, status: int, headers: Mapping[str, str] | None = None) -> ApiError:
    """A provider's own error, from a body that may not be JSON."""
    try:
        return reported_error(loads(body), status, headers)
    except (ValueError, RecursionError):
        text = body if isinstance(body, str) else body.decode(errors="replace")
        return reported_error(text.strip()[:1000], status, headers)


def _unwrap(body: Any) -> Json:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": body}


def _implied_status(error: Json) -> int:
    code = error.get("code")
    if isinstance(code, int) and 400 <= code < 600:
        return code
    return 400 if _sounds_invalid(f"{error.get('type')} {code}") else 502

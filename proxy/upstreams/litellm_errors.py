"""Recovers the provider's own status, message and Retry-After from wherever litellm has put them."""

import re
from contextlib import suppress
from typing import Any

import httpx
from litellm import exceptions

from middleware.errors import ApiError
from middleware.support import loads
from middleware.wire import reported_error

from .endpoint import Endpoint, passed_headers

_WRAPPING = re.compile(r"^(litellm\.\w+: |\w+Error: |\w+Exception( \w+Error)? - )+")
_NO_KEY = re.compile(r"api_key client option must be set|Missing credentials", re.IGNORECASE)


def translate(error: Exception, endpoint: Endpoint, answered: bool) -> ApiError:
    """`answered` says that the provider had begun to reply, so the request was not at fault."""
    error = getattr(error, "original_exception", None) or error
    text = str(getattr(error, "message", None) or error).partition("\nTraceback")[0][:20_000]
    if _NO_KEY.search(text):
        return endpoint.missing_key(f"{endpoint.provider.upper()}_API_KEY")
    status = getattr(error, "status_code", None)
    if isinstance(error, exceptions.Timeout):
        status = 504
    elif isinstance(error, exceptions.APIConnectionError) or not isinstance(status, int) or status < 400:
        if not answered and isinstance(error.__context__ or error, AttributeError | KeyError | TypeError):
            return ApiError(400, f"litellm could not translate the request: {_WRAPPING.sub('', text)[:300]}")
        status = 502
    headers = passed_headers(getattr(error, "litellm_response_headers", None) or {})
    if body := _body(error, text):
        return reported_error(body, status, headers)
    code = "context_length_exceeded" if isinstance(error, exceptions.ContextWindowExceededError) else None
    return ApiError(status, _WRAPPING.sub("", text)[:2000], code, headers=headers)


def _body(error: Exception, text: str) -> Any:
    """In the response, or quoted in the message."""
    candidates = [text[text.find("{") : text.rfind("}") + 1]]
    for source in error.__context__, error:
        with suppress(AttributeError, RuntimeError, httpx.StreamError):
            candidates.insert(0, source.response.text)  # type: ignore[union-attr]
    for candidate in candidates:
        with suppress(ValueError, RecursionError):
            if isinstance(body := loads(candidate), dict) and (body.get("error") or body.get("message")):
                return body
    return None

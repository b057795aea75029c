"""Recovers the provider's own status, message and Retry-After from wherever litellm has put them."""

import re
from contextlib import suppress
from traceback import walk_tb
from typing import Any

import httpx
from litellm import exceptions

from middleware.errors import ApiError
from middleware.support import Json, loads
from middleware.wire import reported_error

from .endpoint import Endpoint, passed_headers

_WRAPPING = re.compile(r"^(litellm\.\w+: |\w+Error: |\w+Exception( \w+Error)? - |AnthropicError - )+")
_NO_KEY = re.compile(r"api_key client option must be set|Missing credentials", re.IGNORECASE)
_RENUMBERED = (413, 529)  # From Anthropic, litellm reports these as 400 and 500.
# What litellm raises on a shape that it did not expect.
_TRANSLATION_FAULTS = (AttributeError, KeyError, TypeError)


def translate(
    error: Exception, endpoint: Endpoint, passed: dict[str, str] | None, answered: bool
) -> ApiError:
    """litellm's error as ours.

    `passed` are the provider's headers, if we saw them. `answered` says that a reply had begun, so the
    request was not at fault.
    """
    error = getattr(error, "original_exception", None) or error
    text = _text_of(error)
    if _NO_KEY.search(text):
        return endpoint.missing_key(f"{endpoint.provider.upper()}_API_KEY")
    message = _WRAPPING.sub("", text)
    status = _status_of(error) or 502
    is_litellms_own = status >= 500 and not answered and passed is None
    if is_litellms_own and _is_from_translation(error.__context__ or error):
        return ApiError(400, f"litellm could not translate the request: {message[:300]}")
    headers = passed or passed_headers(getattr(error, "litellm_response_headers", None) or {})
    if body := _providers_body(error, text):
        return reported_error(body, status, headers)
    is_too_long = isinstance(error, exceptions.ContextWindowExceededError)
    code = "context_length_exceeded" if is_too_long else None
    return ApiError(status, message[:2000], code, headers=headers)


def _is_from_translation(cause: BaseException) -> bool:
    """litellm reports these as a provider's 500, which would never be tried again with another prompt."""
    functions = (frame.f_code.co_name for frame, _ in walk_tb(cause.__traceback__))
    return isinstance(cause, _TRANSLATION_FAULTS) or any("transform" in name for name in functions)


def _text_of(error: Exception) -> str:
    text = str(getattr(error, "message", None) or error)
    return text.partition("\nTraceback")[0][:20_000]


def _status_of(error: Exception) -> int | None:
    """The status of an error, or None if the provider gave none."""
    if isinstance(error, exceptions.Timeout):
        return 504
    if isinstance(error, exceptions.APIConnectionError):
        return None
    original = getattr(error.__context__, "status_code", None)
    status = original if original in _RENUMBERED else getattr(error, "status_code", None)
    if isinstance(status, int) and status >= 400:
        return status
    return None


def _providers_body(error: Exception, text: str) -> Json | None:
    """The provider's JSON error: in a response that litellm kept, or quoted in its message."""
    quoted = text[text.find("{") : text.rfind("}") + 1]
    for candidate in (_response_text(error), _response_text(error.__context__), quoted):
        with suppress(ValueError, RecursionError):
            body = loads(candidate)
            if isinstance(body, dict) and (body.get("error") or body.get("message")):
                return body
    return None


def _response_text(error: Any) -> str:
    try:
        return str(error.response.text)
    except (AttributeError, RuntimeError, httpx.StreamError):
        return ""

"""Failures that we expect, each with a message that is safe to show."""

from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from .support.json import dumps, loads


class ConfigError(Exception):
    """A setting is wrong. The message names the place and the remedy."""


class ApiError(Exception):
    """A request cannot be answered. It reaches the client in OpenAI's error shape."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}
        kind = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}.get(
            status, "invalid_request_error" if status < 500 else "server_error"
        )
        self.error = {"type": kind, "param": None, "code": code, **(fields or {}), "message": message}

    @classmethod
    def reported(cls, body: Any, status: int = 502, headers: Mapping[str, str] | None = None) -> "ApiError":
        """A provider's own error, whichever of the usual shapes it came in."""
        body = body[0] if isinstance(body, list) and body else body
        error = body.get("error") or body if isinstance(body, dict) else body
        if not isinstance(error, dict):
            error = {"message": error}
        message = error.get("message") or error.get("detail") or "The provider failed and gave no reason."
        fields = {key: value for key, value in error.items() if value is not None}
        if status == 502 and isinstance(code := error.get("code"), int) and 400 <= code < 600:
            status = code  # An error inside a 200 has no other way to give one.
        return cls(status, str(message), headers=headers, fields=fields)

    @classmethod
    def from_body(
        cls, body: bytes | str, status: int, headers: Mapping[str, str] | None = None
    ) -> "ApiError":
        try:
            return cls.reported(loads(body), status, headers)
        except (ValueError, RecursionError):
            text = body if isinstance(body, str) else body.decode(errors="replace")
            return cls.reported(text.strip()[:1000], status, headers)

    def response(self) -> Response:
        return Response(dumps({"error": self.error}), self.status, self.headers, "application/json")


class StoreError(ApiError):
    """The store is unreachable, hung or full. After a write, the outcome is unknown."""

    def __init__(self, cause: str) -> None:
        message = f"The conversation store is unavailable: {cause}"
        super().__init__(503, message, "store_unavailable", headers={"retry-after": "1"})

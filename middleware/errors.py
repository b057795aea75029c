"""Failures that we expect, each with a message that is safe to show."""

from collections.abc import Mapping
from typing import Any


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


class StoreError(ApiError):
    """The store is unreachable, hung or full. After a write, the outcome is unknown."""

    def __init__(self, cause: str) -> None:
        message = f"The conversation store is unavailable: {cause}"
        super().__init__(503, message, "store_unavailable", headers={"retry-after": "1"})

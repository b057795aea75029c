"""Failures that we expect, each with a message that is safe to show."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_SHORTEST_KEY = 8  # A shorter value could be part of any message.


class ConfigError(Exception):
    """A setting is wrong. The message names the place and the remedy."""


class ApiError(Exception):
    """A request cannot be answered. It reaches the client in the error shape of the client's API."""

    model = ""  # The upstream that failed, if one did.
    from_fallbacks: Sequence["ApiError"] = ()  # How the upstreams that were tried after it failed.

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
        self.error = {"type": _kind(status), "param": None, "code": code}
        self.error.update(fields or {}, message=message)

    def detach(self) -> None:
        """Forget where it and its causes were raised. Those frames refer back, and would keep a request."""
        error: BaseException | None = self
        while error:
            cause = error.__cause__ or error.__context__
            error.__traceback__ = error.__cause__ = error.__context__ = None
            error = cause


class StoreError(ApiError):
    """The store is unreachable, hung or full. After a write, the outcome is unknown."""

    def __init__(self, cause: str) -> None:
        message = f"The conversation store is unavailable: {cause}"
        super().__init__(503, message, "store_unavailable", headers={"retry-after": "1"})


class UnreadableRecord(StoreError):
    """The store has a record that cannot be decrypted. Asking again will not help."""

    def __init__(self, log_id: str, seq: int, fault: str) -> None:
        ApiError.__init__(self, 503, f"Record {seq} of `{log_id}` {fault}.", "unreadable_record")


def shutting_down() -> ApiError:
    return ApiError(503, "The server is shutting down.", "shutting_down")


def without_keys(error: ApiError, keys: Iterable[str]) -> ApiError:
    """An error with these keys blanked out. Some providers quote the key that they refuse."""
    shown = str(error.error)
    leaked = [key for key in keys if len(key) >= _SHORTEST_KEY and key in shown]
    if not leaked:
        return error
    message = str(error)
    for key in leaked:
        message = message.replace(key, "[key]")
    return ApiError(error.status, message, headers=error.headers)


def _kind(status: int) -> str:
    if status >= 500:
        return "server_error"
    return _KINDS.get(status, "invalid_request_error")

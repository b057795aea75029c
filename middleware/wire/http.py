"""Reads a request's body, within the limits on its size, its pace and its JSON."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from starlette.types import Receive, Scope

from ..errors import ApiError
from ..support import HEAVY_BYTES, MAX_DEPTH, Deadline, Json, count_values, is_too_deep, loads, offload

MAX_BODY = 32 << 20
MAX_VALUES = 1_000_000
UPLOAD_SECONDS = 30.0  # The longest pause, and the time that any body has beyond what its size earns.
UPLOAD_BYTES_A_SECOND = 32 << 10


async def read_body(scope: Scope, receive: Receive, limit: int = MAX_BODY) -> bytes:
    if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
        raise _too_large(limit)
    began = monotonic()
    chunks: list[bytes] = []
    size = 0
    while True:
        behind = max(0, monotonic() - began - size / UPLOAD_BYTES_A_SECOND)
        try:
            with Deadline(UPLOAD_SECONDS - behind):
                event = await receive()
        except TimeoutError:
            raise ApiError(
                408, "The request's body arrived too slowly, or stopped.", "request_timeout"
            ) from None
        if event["type"] != "http.request":
            raise ApiError(499, "The client left before it had sent its request.")
        chunks.append(event.get("body", b""))
        size += len(chunks[-1])
        if size > limit:
            raise _too_large(limit)
        if not event.get("more_body"):
            return await offload(size > HEAVY_BYTES, lambda: b"".join(chunks))


async def parse_body(data: bytes, check: Callable[[Json], Any] | None = None) -> Json:
    """A JSON object. `check` is part of the same work, which a thread does if the body is large."""

    def parse() -> Json:
        body = _load_object(data)
        check_depth(body)
        if check:
            check(body)
        return body

    return await offload(len(data) > HEAVY_BYTES, parse)


def check_depth(body: Json) -> None:
    if is_too_deep(body):
        raise _too_deep()


def _load_object(data: bytes) -> Json:
    if _may_have_too_many_values(data) and count_values(data, MAX_VALUES) > MAX_VALUES:
        raise ApiError(413, f"The request's JSON has more than {MAX_VALUES:,} values.", "request_too_large")
    try:
        body = loads(data)
    except ValueError as error:
        raise ApiError(400, f"The request's body is not valid JSON: {error}", "invalid_json") from error
    except RecursionError:
        raise _too_deep() from None
    if not isinstance(body, dict):
        raise ApiError(400, "The request's body must be a JSON object.", "invalid_json")
    return body


def _may_have_too_many_values(data: bytes) -> bool:
    """Counts the marks that open a value, in strings too. That is ten times quicker than an exact count."""
    if len(data) <= MAX_VALUES:
        return False
    marks = 0
    for start in range(0, len(data), HEAVY_BYTES):
        text = data[start : start + HEAVY_BYTES]
        marks += len(text) - len(text.replace(b",", b"").replace(b"[", b"").replace(b"{", b""))
    return marks >= MAX_VALUES


def _too_large(limit: int) -> ApiError:
    return ApiError(413, f"The request's body is over the limit of {limit:,} bytes.", "request_too_large")


def _too_deep() -> ApiError:
    return ApiError(400, f"The request's JSON is nested more than {MAX_DEPTH} deep.", "invalid_json")

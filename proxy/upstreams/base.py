"""What every way upstream has in common."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from middleware.call import Call
from middleware.errors import ApiError
from middleware.prompt.repair import Target
from middleware.support.json import Json

_PASSED = ("retry-after", "x-ratelimit-", "x-should-retry")


class Upstream(Struct, frozen=True):
    route: str
    via: Literal["relay", "litellm", "echo"]
    provider: str
    model: str
    api_base: str | None
    api_key: str | None
    chat_only: bool
    responses_only: bool
    timeout: float
    params: Json
    target: Target
    forwarded: bool = False  # `api_key` is the caller's own.

    def missing_key(self, variable: str) -> ApiError:
        message = f"There is no key for {self.model}. Set {variable}, or `api_key` on route {self.route!r}."
        return ApiError(401, message, "missing_provider_key")

    def translates(self, api: str) -> bool:
        """Whether a request has to be bridged from this API to the other."""
        return self.chat_only if api == "responses" else self.responses_only and api == "chat"


class Answer(NamedTuple):
    """A reply in OpenAI's format: a JSON body, or the start of a stream and a way to `read` on until b""."""

    body: bytes
    read: Callable[[], Awaitable[bytes]] | None = None
    headers: Mapping[str, str] = {}


class Way(Protocol):
    def open(self, upstream: Upstream, call: Call) -> AbstractAsyncContextManager[Answer]:
        """Failures are raised as ApiError. Leaving the context closes the upstream call."""


def passed_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for key, value in headers.items() if (name := key.lower()).startswith(_PASSED)}

"""Where a request can go, and the interface of the ways there."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from msgspec import Struct

from middleware.errors import ApiError
from middleware.prompt import Prompt, PromptRules
from middleware.support import Json
from middleware.turn import TurnRequest
from middleware.wire import Headers, KeepAlive, Outbound, Read, Reply, sse

from ..config.passing import Passed

REQUEST_ID = "x-provider-request-id"

_PASSED = ("retry-after", "x-ratelimit-", "anthropic-ratelimit-", "ratelimit", "x-should-retry")
# Providers' names for their id of a request. A LiteLLM gateway's comes first, since its log knows that one.
_REQUEST_IDS = (
    "x-litellm-call-id",
    "x-request-id",
    "request-id",
    "x-amzn-requestid",
    "apim-request-id",
    "mistral-correlation-id",
    "x-generation-id",
)
_JSON_HEADERS = [(b"content-type", b"application/json")]


class Endpoint(Struct, frozen=True):
    """One model at one address, as a route leads to it."""

    route: str
    via: Literal["relay", "fast", "litellm", "echo"]
    provider: str
    model: str
    api_base: str | None
    api_key: str | None
    lacks: tuple[Outbound, ...]  # The APIs that litellm has to be told that it does not speak.
    bridged: tuple[Outbound, ...]  # The APIs that reach it as chat, by our own translation.
    timeout: float
    params: Json
    passed: Passed
    rules: PromptRules
    forwarded: bool = False  # `api_key` is the caller's own.
    added_headers: dict[str, str] = {}  # These two are of one call: see `outgoing.py`.
    added_fields: Json = {}

    def speaks(self, format: Outbound) -> bool:
        return format not in self.lacks

    def missing_key(self, variable: str) -> ApiError:
        message = f"There is no key for {self.model}. Set {variable}, or `api_key` on route {self.route!r}."
        return ApiError(401, message, "missing_provider_key")

    def reply(
        self,
        format: Outbound,
        body: bytes,
        read: Read | None = None,
        passed: Mapping[str, str] | None = None,
    ) -> Reply:
        """A reply from here: a stream if there is more to `read`. `passed` are the provider's headers."""
        headers: Headers = list(sse.HEADERS if read else _JSON_HEADERS)
        if not passed:
            return Reply(self.rules.model, format, headers, body, read)
        headers += [(name.encode(), value.encode()) for name, value in passed.items()]
        return Reply(self.rules.model, format, headers, body, read, request_id=passed.get(REQUEST_ID))


class Transport(Protocol):
    """One way to reach endpoints."""

    async def prepare(
        self, endpoint: Endpoint, request: TurnRequest, prompt: Prompt, on_life: KeepAlive
    ) -> AbstractAsyncContextManager[Reply]:
        """A call. Entering it gives the reply, and leaving closes it. Failures are raised as ApiError.

        A transport whose reply leaves out some of a provider's stream calls `on_life` as bytes arrive,
        with any comments among them.
        """


def passed_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those of a provider's headers that the client gets: when to try again, and the request's id."""
    passed = {}
    ids = {}
    for spelling, value in headers.items():
        name = spelling.lower()
        if name.startswith(_PASSED) and value.isascii():
            passed[name] = value
        elif name in _REQUEST_IDS and value.isascii():
            ids[name] = value
    if ids:
        passed[REQUEST_ID] = ids[min(ids, key=_REQUEST_IDS.index)][:200]
    return passed

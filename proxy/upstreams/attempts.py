"""One call's attempts at a route's endpoints: their order, how each went, and who answered in the end."""

from collections.abc import Iterator

from msgspec import Struct

from middleware.errors import ApiError, without_keys

from .endpoint import REQUEST_ID, Endpoint
from .redaction import keys_of
from .rests import Rests


class Answerer(Struct):
    """Whose reply or error the client gets, as far as that is known yet."""

    route: str | None = None
    request_id: str | None = None  # The provider's.


class Attempts:
    """Iterating gives the endpoints to try. `api` is the path of the call."""

    def __init__(self, endpoints: list[Endpoint], api: str, rests: Rests, answerer: Answerer) -> None:
        self._has_fallbacks = len(endpoints) > 1
        self._endpoints = rests.in_order(endpoints, api) if self._has_fallbacks else endpoints
        self._api = api
        self._rests = rests
        self._answerer = answerer
        self._errors: list[ApiError] = []

    def __iter__(self) -> Iterator[Endpoint]:
        # A stream's comments may reach the client before its reply begins, and take the headers with them.
        self._answerer.route = None if self._has_fallbacks else self._endpoints[0].route
        self._answerer.request_id = None
        return iter(self._endpoints)

    def succeeded(self, endpoint: Endpoint, request_id: str | None) -> None:
        self._answerer.route = endpoint.route
        self._answerer.request_id = request_id
        if self._has_fallbacks:
            self._rests.note_success(endpoint, self._api)

    def failed(self, endpoint: Endpoint, error: ApiError, request_id: str | None = None) -> None:
        """`request_id` is that of a response which began well."""
        if request_id:
            error.headers = {**error.headers, REQUEST_ID: request_id}
        error.detach()
        self._errors.append(error)
        if self._has_fallbacks:
            self._rests.note_failure(endpoint, self._api, error)

    def failure(self) -> ApiError:
        """The error for the client, which is that of the first attempt."""
        error, *later = self._errors
        error.from_fallbacks = later
        self._answerer.route = self._endpoints[0].route
        self._answerer.request_id = error.headers.get(REQUEST_ID)
        return error


def shown(failure: ApiError | TimeoutError, endpoint: Endpoint) -> ApiError:
    """An attempt's failure, as the client may see it."""
    if isinstance(failure, ApiError):
        return without_keys(failure, keys_of(endpoint))
    message = f"The provider of route {endpoint.route!r} was silent for {endpoint.timeout:g} s."
    return ApiError(504, message, "upstream_timeout")

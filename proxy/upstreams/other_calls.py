"""The way for a call that has no memory, such as for speech or a file. Its reply passes as it comes."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import parse_qsl

import aiohttp
from starlette.types import Message
from yarl import URL

from middleware.errors import ApiError
from middleware.support import Deadline, Json, dumps
from middleware.wire import Headers, blames_request

from ..providers import other_calls
from ..providers.fields import split_fields
from ..providers.protection import refuse_protection, with_route_body
from .attempts import Answerer, Attempts, shown
from .endpoint import REQUEST_ID, Endpoint, passed_headers
from .forms import Form, write_form
from .http import OPENAI_BASE, with_path
from .outgoing import outgoing_headers
from .posting import payload
from .transports import Transports, check_set_up

_OF_CONTENT = ("content-type", "content-disposition", "openai-poll-after-ms")
# A file is anyone's bytes, and a browser would run them at the inspector's origin.
_INERT = {"x-content-type-options": "nosniff", "content-security-policy": "sandbox"}


class OtherCall(NamedTuple):
    """A client's request. `body` is a JSON object or a `Form`, and None if there was none."""

    method: str
    path: str  # What follows /v1.
    query: str
    headers: Headers
    body: Json | None
    sets_model: bool  # The endpoint's model is to be put in the body.


class BrokenReply(Exception):
    """A reply failed after it had begun. Only a cut connection can tell the client so."""


async def pass_on(
    call: OtherCall,
    endpoints: list[Endpoint],
    transports: Transports,
    answerer: Answerer,
    send: Callable[[Message], Awaitable[None]],
) -> None:
    """Sends the client the first reply that begins. Raises ApiError if none does, or else BrokenReply."""
    attempts = Attempts(endpoints, call.path, transports.rests, answerer)
    for endpoint in attempts:
        has_begun = False
        try:
            check_set_up(endpoint)
            request = call.method, _url(call, endpoint), _headers(call, endpoint), _body(call, endpoint)
            with Deadline(endpoint.timeout) as silence:
                async with transports.http.exchange(endpoint, *request) as response:
                    piece = await response.content.readany()
                    has_begun = True
                    headers = _reply_headers(response)
                    attempts.succeeded(endpoint, headers.get(REQUEST_ID))
                    await send(_start(response.status, headers))
                    while piece:
                        await send({"type": "http.response.body", "body": piece, "more_body": True})
                        silence.renew()
                        piece = await response.content.readany()
            return await send({"type": "http.response.body"})
        except (ApiError, TimeoutError) as failure:
            if has_begun:
                raise BrokenReply from failure
            error = shown(failure, endpoint)
        attempts.failed(endpoint, error)
        if blames_request(error, call.body or {}):
            break
    raise attempts.failure()


def _url(call: OtherCall, endpoint: Endpoint) -> str:
    """A LiteLLM gateway reads its own settings from the query too."""
    query = parse_qsl(call.query, keep_blank_values=True)
    for name, _ in query:
        field = name.partition("[")[0]
        if field not in other_calls.QUERY_FIELDS and field not in endpoint.passed.fields:
            raise ApiError(400, f"The query parameter {name[:100]!r} cannot be passed on.", "unsupported")
    return str(URL(with_path(endpoint.api_base or OPENAI_BASE, call.path)).extend_query(query))


def _headers(call: OtherCall, endpoint: Endpoint) -> dict[str, str]:
    headers = {}
    for name, value in call.headers:
        if name in other_calls.CLIENT_HEADERS:
            headers[name.decode()] = value.decode("latin-1")
    if endpoint.api_key:
        headers["authorization"] = f"Bearer {endpoint.api_key}"
    return headers | other_calls.route_headers(endpoint.params) | outgoing_headers(endpoint, call.headers)


def _body(call: OtherCall, endpoint: Endpoint) -> aiohttp.Payload | None:
    if call.body is None:
        return None
    fields = _fields(call.body, endpoint)
    if call.sets_model:
        fields = with_route_body(fields, endpoint.params.get("extra_body", {}))
        fields["model"] = endpoint.model.partition("/")[2]
    if isinstance(call.body, Form):
        return write_form(fields)()
    return aiohttp.get_payload(payload(dumps(fields)), content_type="application/json", disposition=None)


def _fields(body: Json, endpoint: Endpoint) -> Json:
    """Those of a client's fields that go upstream, by the same rules as for chat."""
    named = {name: body[name] for name in endpoint.passed.fields if name in body}
    rest = {name: value for name, value in body.items() if name not in named}
    defined = other_calls.FORM_FIELDS if isinstance(body, Form) else other_calls.JSON_FIELDS
    standard, others = split_fields(rest, defined, endpoint.provider)
    fields = standard | others | named
    if isinstance(body, Form):  # It has nested fields in its names, as in `metadata[guardrails]`.
        refuse_protection({part.name: True for name in body.keys() - fields.keys() for part in body[name]})
    return fields


def _reply_headers(response: aiohttp.ClientResponse) -> dict[str, str]:
    headers = {name: response.headers[name] for name in _OF_CONTENT if name in response.headers}
    is_unchanged = "content-encoding" not in response.headers  # aiohttp undoes any compression.
    if is_unchanged and response.content_length is not None:
        headers["content-length"] = str(response.content_length)
    return headers | passed_headers(response.headers) | _INERT


def _start(status: int, headers: dict[str, str]) -> Message:
    encoded = [(name.encode(), value.encode(errors="surrogateescape")) for name, value in headers.items()]
    return {"type": "http.response.start", "status": status, "headers": encoded}

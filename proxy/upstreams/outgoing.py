"""What a call carries from the client, beside its API's own fields: the trace, and what its route may `pass`.

These are set aside before a transport sees the request, and put into the HTTP request as it leaves. So no
translation can lose them, litellm never takes one for a setting, and no template keeps one.
"""

from functools import lru_cache

from msgspec.structs import replace

from middleware.errors import ApiError
from middleware.support import Json, dumps, loads
from middleware.turn import TurnRequest
from middleware.wire import Headers

from .endpoint import Endpoint

_TRACE = ("traceparent", "tracestate")


def outgoing_headers(endpoint: Endpoint, client_headers: Headers) -> dict[str, str]:
    """The headers that one call gets beside its transport's own, on every way upstream."""
    headers: dict[str, str] = {}
    wanted = _names_wanted(*endpoint.passed.headers)
    if wanted.isdisjoint(dict(client_headers)):
        return headers
    for raw_name, raw_value in client_headers:
        if raw_name not in wanted:
            continue
        name = raw_name.decode()
        value = raw_value.decode(errors="surrogateescape").replace("\t", " ")
        if value.isprintable():
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        elif name not in _TRACE:  # A broken trace is no reason to refuse a request.
            raise ApiError(400, f"The header {name} must be printable text, in UTF-8.", "invalid_value")
    return headers


@lru_cache(256)
def _names_wanted(*passed: str) -> frozenset[bytes]:
    return frozenset(name.encode() for name in (*_TRACE, *passed))


def set_aside(
    endpoint: Endpoint, request: TurnRequest, client_headers: Headers
) -> tuple[Endpoint, TurnRequest]:
    """An endpoint that holds what is to be added to this call, and the request without it."""
    if headers := outgoing_headers(endpoint, client_headers):
        endpoint = replace(endpoint, added_headers=headers)
    if not endpoint.passed.fields:
        return endpoint, request
    body = dict(request.body)
    named = {name: body.pop(name) for name in endpoint.passed.fields if name in body}
    fields = {name: value for name, value in named.items() if value is not None}
    return replace(endpoint, added_fields=fields), replace(request, body=body)


def with_headers(ours: dict[str, str], theirs: dict[str, str]) -> dict[str, str]:
    """The client's headers over a call's own, except that the betas of both apply."""
    headers = ours | theirs
    if "anthropic-beta" in ours and "anthropic-beta" in theirs:
        betas = f"{theirs['anthropic-beta']},{ours['anthropic-beta']}".split(",")
        headers["anthropic-beta"] = ",".join(dict.fromkeys(beta.strip() for beta in betas))
    return headers


def with_fields(body: bytes, fields: Json) -> bytes:
    """A JSON object with these fields too."""
    if not fields:
        return body
    may_have_one = any(dumps(name) in body for name in fields)
    if may_have_one:
        return dumps(loads(body) | fields)
    return dumps(fields)[:-1] + b"," + body.lstrip()[1:]  # A long history is not parsed again.


def cannot_add_fields(endpoint: Endpoint, reason: str) -> ApiError:
    names = ", ".join(f"`{name}`" for name in endpoint.added_fields)
    message = f"The route {endpoint.route!r} cannot pass {names}: {reason}."
    return ApiError(400, message, "unsupported")

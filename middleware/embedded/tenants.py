"""Whose request this is, when we may be running before the app's own authentication.

A tenant is a hash of the caller's credential, so a history can be reached only with the secret that wrote
it. By default that is the API key. We never guess at other ways to sign in: a request that may use one is
refused, with the setting that says who is who.
"""

import re
from collections.abc import Callable, Collection
from functools import partial
from hashlib import sha256

from starlette.requests import HTTPConnection
from starlette.types import Scope

from ..errors import ApiError, ConfigError
from ..history import DEFAULT_TENANT, check_tenant

Tenant = Callable[[Scope], str]

_API_KEYS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "x-litellm-api-key")
# What HTTP clients, browsers, SDKs, proxies and tracers send of their own accord. None of it names a person.
_is_harmless = re.compile(
    r"""host | connection | keep-alive | te | expect | priority | pragma | cache-control | accept(-.*)?
    | content-(type|length|encoding) | transfer-encoding | user-agent | origin | referer | dnt
    | sec-(fetch|ch)-.* | sec-gpc | via | cdn-loop | forwarded | x-real-ip
    | x-forwarded-(for|host|port|proto|scheme|server|prefix|ssl) | x-original-(forwarded-for|uri) | x-scheme
    | traceparent | tracestate | baggage | b3 | x-b3-.* | sentry-trace | x-datadog-.* | x-amzn-trace-id
    | x-cloud-trace-context | x-(request|correlation|client-request)-id | x-request-start
    | x-envoy-(attempt-count|expected-rq-timeout-ms|internal|external-address|decorator-operation)
    | cf-(ray|visitor|ipcountry|connecting-ip) | x-stainless-.* | openai-beta | anthropic-(version|beta)
    | anthropic-dangerous-direct-browser-access
    | http-referer | x-title | x-conversation-(id|mode) | x-user-id | (x-)?idempotency-key""",
    re.VERBOSE,
).fullmatch
_HARMLESS_PARAMETERS = ("api-version", "beta")
_CHOICES = '"header:NAME", "cookie:NAME", "shared" or a function'


def tenant_from(setting: Tenant | str | None, app_state: Callable[[], Collection[str]]) -> Tenant:
    """The function for a `tenant` setting. `app_state` names what the lifespan put in every scope's state."""
    if setting is None:
        return partial(_by_api_key, app_state)
    if callable(setting):
        return partial(_by_function, setting)
    kind, _, name = (part.strip() for part in str(setting).partition(":"))
    match kind.lower(), name:
        case "shared", "":
            return lambda _: DEFAULT_TENANT
        case "header", _ if name:
            return partial(_by_header, name.lower())
        case "cookie", _ if name:
            return partial(_by_cookie, name)
    raise ConfigError(f"tenant: expected {_CHOICES}.")


def _by_api_key(app_state: Callable[[], Collection[str]], scope: Scope) -> str:
    request = HTTPConnection(scope)
    for name in request.headers:
        if name not in _API_KEYS and not _is_harmless(name):
            raise _ambiguous("a cookie" if name == "cookie" else f"the header {name[:60]!r}")
    for name in request.query_params:
        if name not in _HARMLESS_PARAMETERS:
            raise _ambiguous(f"the query parameter {name[:60]!r}")
    if scope.get("user") is not None and getattr(scope["user"], "is_authenticated", True):
        raise _ambiguous("a user that the app has signed in")
    for name in scope.get("state") or ():
        if name not in app_state():
            raise _ambiguous(f"{name!r} in its state")
    return _hash([pair for pair in request.headers.items() if pair[0] in _API_KEYS])


def _by_header(name: str, scope: Scope) -> str:
    values = HTTPConnection(scope).headers.getlist(name)
    if not any(value.strip() for value in values):
        raise _unidentified(f"the header {name}")
    return _hash([(name, value) for value in values])


def _by_cookie(name: str, scope: Scope) -> str:
    if not (value := HTTPConnection(scope).cookies.get(name)):
        raise _unidentified(f"the cookie {name}")
    return _hash([(name, value)])


def _by_function(function: Tenant, scope: Scope) -> str:
    try:
        return check_tenant(function(scope))
    except ValueError as error:
        raise ConfigError(f"tenant: must be a plain function that returns a name, and {error}.") from None


def _hash(credentials: list[tuple[str, str]]) -> str:
    return sha256(ascii(sorted(credentials)).encode()).hexdigest()[:32]


def _ambiguous(what: str) -> ApiError:
    message = (
        f"This request has {what}, which may say who is calling, and memory must not mix two people. "
        f'Set MemoryMiddleware\'s `tenant` (or BACKSCROLL_TENANT) to {_CHOICES}. "header:Authorization" '
        "gives each API key its own memory."
    )
    return ApiError(400, message, "tenant_unclear")


def _unidentified(what: str) -> ApiError:
    return ApiError(401, f"Memory needs {what}, which says whose conversation this is.", "tenant_missing")

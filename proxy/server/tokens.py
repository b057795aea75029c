"""Users' tokens: short-lived keys for a browser or a phone.

A token is a JWT, signed with a secret that follows from the key that minted it. So nothing is stored, every
replica can check it, and it dies with that key. The secret is slow to derive, or whoever held a token could
test guesses at a weak key by the million.
"""

import asyncio
import secrets
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from hashlib import scrypt
from math import ceil
from typing import Annotated

import jwt
import msgspec
from msgspec import Meta, Struct, field

from middleware.errors import ApiError
from middleware.support import Json
from middleware.wire import conform

_ALGORITHM = "HS256"
_LONGEST_LIFE = 24 * 3600


class Grant(Struct, frozen=True, omit_defaults=True):
    """What a token allows: its claims."""

    id: str = field(name="jti")
    user: str = field(name="sub")
    expires_at: int = field(name="exp")
    tenant: str
    routes: list[str] | None = None
    requests_per_minute: int | None = None

    def check_route(self, name: str) -> None:
        if self.routes and name not in self.routes:
            raise ApiError(403, f"This token is only for: {', '.join(self.routes)}.", "beyond_token")


class _Terms(Struct, forbid_unknown_fields=True):
    expires_in: Annotated[int, Meta(ge=1, le=_LONGEST_LIFE)] = 3600
    routes: Annotated[list[str], Meta(min_length=1, max_length=32)] | None = None
    requests_per_minute: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None


async def mint_token(key: str, tenant: str, user: str, body: Json, routes: Collection[str]) -> Json:
    """The answer to a request for a token. `key` is the caller's, and `routes` are all that there are."""
    if not key:
        message = "A token is signed by one of `auth.keys`, and this server has none."
        raise ApiError(400, message, "tokens_unavailable")
    terms: _Terms = conform(body, _Terms)
    for name in terms.routes or ():
        if name not in routes:
            message = f"There is no route {name[:100]!r}. The routes are: {', '.join(routes)}."
            raise ApiError(400, message, "invalid_value")
    secret = await asyncio.to_thread(_secret_of, key, tenant)
    expires_at = ceil(time.time()) + terms.expires_in
    grant = Grant(
        secrets.token_urlsafe(12), user, expires_at, tenant, terms.routes, terms.requests_per_minute
    )
    return {"token": jwt.encode(msgspec.to_builtins(grant), secret, _ALGORITHM), "expires_at": expires_at}


def is_token(key: bytes) -> bool:
    return key.startswith(b"eyJ")  # JSON's opening brace and quote, in Base64.


def read_token(token: bytes, keys: Mapping[str, list[str]]) -> Grant:
    """`keys` are each tenant's. Raises ApiError unless one of them minted the token, and it is alive."""
    try:
        tenant = str(jwt.decode(token, options={"verify_signature": False}).get("tenant"))
        for key in keys.get(tenant, ()):
            with suppress(jwt.InvalidSignatureError):
                return msgspec.convert(jwt.decode(token, _secret_of(key, tenant), [_ALGORITHM]), Grant)
    except jwt.ExpiredSignatureError:
        raise unauthorized("The token has expired. Ask for a new one.", "token_expired") from None
    except (jwt.InvalidTokenError, RecursionError):
        pass
    raise unauthorized("The token is not valid, or the key that minted it is no longer in use.")


def unauthorized(message: str, code: str = "invalid_api_key") -> ApiError:
    return ApiError(401, message, code, headers={"www-authenticate": "Bearer"})


@cache
def _secret_of(key: str, tenant: str) -> bytes:
    """Only configured keys come here, and each takes about 20 ms, once."""
    return scrypt(key.encode(), salt=f"backscroll token {tenant}".encode(), n=2**13, r=8, p=1, dklen=32)

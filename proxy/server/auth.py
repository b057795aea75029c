"""Decides whose request this is, if anyone's."""

from hashlib import sha256
from typing import NamedTuple
from urllib.parse import urlsplit

from middleware.errors import ApiError
from middleware.history import DEFAULT_TENANT

from ..config import Config, is_loopback

Headers = dict[bytes, bytes]


class Caller(NamedTuple):
    tenant: str
    forwarded_key: str | None = None


class Authenticator:
    def __init__(self, config: Config) -> None:
        self._auth = config.auth
        self._origins = config.server.cors_origins
        # Looking up a hash takes the same time however much of a key is right.
        self._tenants = {
            _hash(key.encode()): tenant for tenant, keys in config.auth.keys.items() for key in keys
        }

    def identify(self, headers: Headers) -> Caller:
        if not (self._auth.keys or self._auth.forward):
            self._refuse_web_pages(headers)
            return Caller(DEFAULT_TENANT)
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if not (key := key.strip()) or scheme.lower() != b"bearer" or not key.isascii():
            raise _unauthorized("An API key is needed, as `Authorization: Bearer KEY`.")
        if self._auth.forward:
            return Caller(_hash(key)[:32], key.decode())
        if not (tenant := self._tenants.get(_hash(key))):
            raise _unauthorized("The API key is not valid.")
        return Caller(tenant)

    def _refuse_web_pages(self, headers: Headers) -> None:
        """With no key to ask for, any page that the user visits could otherwise call us."""
        host = headers.get(b"host", b"").decode("latin-1").lower()
        if self._auth.local_only and not is_loopback(_hostname(host)):
            raise ApiError(
                403, "Without `auth`, the Host must be localhost or a loopback address.", "foreign_host"
            )
        origin = headers.get(b"origin", b"").decode("latin-1").lower()
        if origin and origin.partition("://")[2] != host and not {origin, "*"}.intersection(self._origins):
            raise ApiError(403, "This Origin is not in `server.cors_origins`.", "foreign_origin")


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _hash(key: bytes) -> str:
    return sha256(key).hexdigest()


def _unauthorized(message: str) -> ApiError:
    return ApiError(401, message, "invalid_api_key", headers={"www-authenticate": "Bearer"})

"""Decides whose request this is, if anyone's."""

from hashlib import blake2b
from urllib.parse import urlsplit

from msgspec import Struct

from middleware.errors import ApiError
from middleware.history import DEFAULT_TENANT

from ..config import Config, is_loopback
from ..config.forwarded import ForwardedKeys
from .accepted_keys import AcceptedKeys

Headers = dict[bytes, bytes]


class Caller(Struct, frozen=True):
    """Who sent a request."""

    tenant: str
    forwarded_key: str | None = None
    is_verified: bool = True  # False for a forwarded key that this process has not seen a provider accept.


class Authenticator:
    """The `auth` section of one config, at work."""

    def __init__(self, config: Config, accepted_keys: AcceptedKeys) -> None:
        self._auth = config.auth
        self._origins = config.server.cors_origins
        self._accepted_keys = accepted_keys
        self._forwarded = ForwardedKeys(config.auth.tenants)
        # Looking up a hash takes the same time however much of a key is right.
        self._tenants = {
            _quick_hash(key.encode()): tenant for tenant, keys in config.auth.keys.items() for key in keys
        }

    def identify(self, headers: Headers) -> Caller:
        """Raises ApiError for a request that may not be served."""
        if self._auth.forward:
            key = _key_in(headers)
            tenant = self._forwarded.tenant_of(key)
            if tenant is None:
                raise _unauthorized("This API key has been replaced: `auth.tenants` does not list it.")
            return Caller(tenant, key.decode(), is_verified=tenant in self._accepted_keys)
        if self._auth.keys:
            owner = self._tenants.get(_quick_hash(_key_in(headers)))
            if owner is None:
                raise _unauthorized("The API key is not valid.")
            return Caller(owner)
        self._refuse_web_pages(headers)
        return Caller(DEFAULT_TENANT)

    async def is_trusted(self, caller: Caller) -> bool:
        """Whether a caller may see what is the operator's."""
        return caller.is_verified or await self._accepted_keys.look_up(caller.tenant)

    def _refuse_web_pages(self, headers: Headers) -> None:
        """With no key to ask for, any page that the user visits could otherwise call us."""
        host = headers.get(b"host", b"").decode("latin-1").lower()
        if self._auth.local_only and not is_loopback(_hostname(host)):
            message = "Without `auth`, the Host must be localhost or a loopback address."
            raise ApiError(403, message, "foreign_host")
        origin = headers.get(b"origin", b"").decode("latin-1").lower()
        if origin and not self._allows(origin, host):
            raise ApiError(403, "This Origin is not in `server.cors_origins`.", "foreign_origin")

    def _allows(self, origin: str, host: str) -> bool:
        is_our_own = origin.partition("://")[2] == host
        return is_our_own or origin in self._origins or "*" in self._origins


def _key_in(headers: Headers) -> bytes:
    scheme, _, rest = headers.get(b"authorization", b"").partition(b" ")
    bearer = rest.strip() if scheme.lower() == b"bearer" else b""
    key = bearer or headers.get(b"x-api-key", b"").strip()
    if key and key.isascii():
        return key
    raise _unauthorized("An API key is needed, as `Authorization: Bearer KEY` or `x-api-key: KEY`.")


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _quick_hash(key: bytes) -> bytes:
    """For what is never stored. Python has this one built in, and need not go through OpenSSL."""
    return blake2b(key).digest()


def _unauthorized(message: str) -> ApiError:
    return ApiError(401, message, "invalid_api_key", headers={"www-authenticate": "Bearer"})

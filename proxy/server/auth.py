"""Decides whose request this is, if anyone's."""

from hashlib import blake2b
from urllib.parse import urlsplit

from msgspec import Struct

from middleware.errors import ApiError
from middleware.history import DEFAULT_TENANT, Actor

from ..config import Config, is_loopback
from ..config.forwarded import ForwardedKeys
from .accepted_keys import AcceptedKeys
from .tokens import Grant, is_token, read_token, unauthorized

Headers = dict[bytes, bytes]


class Caller(Struct, frozen=True):
    """Who sent a request."""

    tenant: str
    forwarded_key: str | None = None
    is_verified: bool = True  # False for a forwarded key that this process has not seen a provider accept.
    key: str = ""  # One of `auth.keys`, if it came with one.
    grant: Grant | None = None  # If it came with a user's token.

    def actor(self, named_user: str) -> Actor:
        """On whose behalf it acts, given the user that its request names, if any."""
        if not self.grant:
            return Actor(self.tenant, named_user)
        if named_user not in ("", self.grant.user):
            raise ApiError(403, "X-User-Id names another user than the token does.", "beyond_token")
        return Actor(self.tenant, self.grant.user, is_confined=True)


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
                raise unauthorized("This API key has been replaced: `auth.tenants` does not list it.")
            return Caller(tenant, key.decode(), is_verified=tenant in self._accepted_keys)
        if self._auth.keys:
            key = _key_in(headers)
            if owner := self._tenants.get(_quick_hash(key)):
                return Caller(owner, key=key.decode())
            if not is_token(key):
                raise unauthorized("The API key is not valid.")
            grant = read_token(key, self._auth.keys)
            return Caller(grant.tenant, grant=grant)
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
    raise unauthorized("An API key is needed, as `Authorization: Bearer KEY` or `x-api-key: KEY`.")


def _hostname(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _quick_hash(key: bytes) -> bytes:
    """For what is never stored. Python has this one built in, and need not go through OpenSSL."""
    return blake2b(key).digest()

"""From a URL to a connection, or to an error that says what to change."""

import logging
import ssl
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from asyncmy.connection import Connection
from asyncmy.constants import ER
from asyncmy.errors import MySQLError

from ....errors import ConfigError
from ...backend import login_refused

logger = logging.getLogger("backscroll.store")

_TLS_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_OPTIONS_FOR_OTHER_CLIENTS = ("charset", "connect_timeout", "connection_limit", "pool_timeout", "reconnect")
_SELF_SIGNED = (18, 19)  # OpenSSL's codes: the certificate itself, or the authority that came with it.

_REMEDIES = {
    ER.ACCESS_DENIED_ERROR: "Check the user and password, and whether the account requires TLS (`ssl=true`).",
    ER.DBACCESS_DENIED_ERROR: "Check that the database exists, and that the user has rights on it.",
    ER.BAD_DB_ERROR: "The database does not exist: create it.",
    ER.HOST_NOT_PRIVILEGED: "No account may connect from this host.",
    1820: "The password has expired.",
    1862: "The password has expired.",
    2059: "The account's authentication plugin is not supported.",
    2061: "Its sign-in needs `ssl=true` or `allow_public_key_retrieval=true`.",
    3118: "The account is locked.",
    3159: "It requires TLS: add `ssl=true`.",
    4151: "The account is locked.",
}


class Connector:
    """Makes connections as the URL says. Raises `ValueError` if it is malformed."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        # MySQL's own tools spell `ssl_mode` with a hyphen.
        query = {name.replace("-", "_"): value for name, value in parse_qsl(parts.query)}
        for name in _OPTIONS_FOR_OTHER_CLIENTS:
            query.pop(name, None)
        self.database = unquote(parts.path[1:])
        self._options: dict[str, Any] = {
            "host": parts.hostname,
            "port": parts.port,
            "user": unquote(parts.username or ""),
            "password": unquote_to_bytes(parts.password or ""),
            "database": self.database,
            "unix_socket": query.pop("unix_socket", None),
            # Without TLS, MySQL's default sign-in encrypts the password with a key that the server sends.
            "allow_public_key_retrieval": _boolean(query.pop("allow_public_key_retrieval", "true")),
            "autocommit": True,
            "init_command": "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",  # Takes no gap locks.
        }
        self._authority = query.pop("ssl_ca", None)
        self._certificate = query.pop("ssl_cert", None)
        self._private_key = query.pop("ssl_key", None)
        self._tls_mode = query.pop("ssl_mode", "").lower()
        wants_tls = _boolean(query.pop("ssl", "false"))
        has_stray_password = "@" in parts.query  # An unencoded "?" in it ends the address early.
        if query and not has_stray_password:
            raise ConfigError(f"store.url: `{next(iter(query))}` is not a known option. Remove it.")
        if query or not self.database or self._tls_mode not in ("", *_TLS_MODES):
            raise ValueError("an unknown option, or no database")
        if self._tls_mode == "preferred":
            raise ConfigError("store.url: `ssl_mode` must be `required` or `disabled`, not `preferred`.")
        if self._tls_mode:
            self._uses_tls = self._tls_mode != "disabled"
        else:
            self._uses_tls = any((wants_tls, self._authority, self._certificate))
        # Only a bare `ssl=true` settles for a self-signed certificate, and never after a verified one.
        self._may_accept_self_signed = not self._tls_mode and not self._authority

    async def connect(self) -> Connection:
        try:
            return await self._connect_accepting_stock_certificate()
        except (MySQLError, OSError, RuntimeError) as error:
            if explained := _explain(error):
                raise explained from None
            raise

    async def _connect_accepting_stock_certificate(self) -> Connection:
        try:
            connection = await self._log_in()
        except (MySQLError, OSError) as error:
            cause = _tls_cause(error)
            is_self_signed = getattr(cause, "verify_code", None) in _SELF_SIGNED
            if not is_self_signed or not self._may_accept_self_signed:
                raise
            self._stop_verifying()
            return await self._log_in()
        if self._tls and self._tls.verify_mode != ssl.CERT_NONE:
            self._may_accept_self_signed = False
        return connection

    def _stop_verifying(self) -> None:
        if self._tls and self._tls.verify_mode != ssl.CERT_NONE:
            logger.warning(
                "MySQL's certificate is self-signed, so the connection is encrypted but the server is not "
                "verified. Add `ssl_ca=FILE` to store.url to verify it."
            )
            _verify_nothing(self._tls)

    async def _log_in(self) -> Connection:
        connection = Connection(ssl=self._tls, **self._options)  # type: ignore[no-untyped-call]
        try:
            await connection.connect()
        except BaseException:
            connection.close()
            raise
        return connection

    @cached_property
    def _tls(self) -> ssl.SSLContext | None:
        if not self._uses_tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self._authority)
            if self._certificate:
                context.load_cert_chain(self._certificate, self._private_key)
        except OSError:
            raise ConfigError(
                "store.url: `ssl_ca`, `ssl_cert` or `ssl_key` is not a readable PEM file."
            ) from None
        if self._tls_mode == "required" and not self._authority:
            _verify_nothing(context)
        elif self._authority and _is_servers_own_authority(context):
            # It has signed for this one server, in a certificate with no host name and few extensions.
            context.check_hostname = self._tls_mode == "verify_identity"
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        elif self._tls_mode == "verify_ca":
            context.check_hostname = False
        return context


def _verify_nothing(context: ssl.SSLContext) -> None:
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE


def _is_servers_own_authority(context: ssl.SSLContext) -> bool:
    """Whether the context trusts only the `ca.pem` that MySQL makes for itself when it is installed."""
    authorities = context.get_ca_certs()
    return len(authorities) == 1 and "_Auto_Generated_CA_Certificate" in str(authorities[0]["subject"])


def _tls_cause(error: BaseException | None) -> ssl.SSLError | None:
    """The TLS failure behind an error, which the driver reports only as "cannot connect"."""
    while error:
        if isinstance(error, ssl.SSLError):
            return error
        error = error.__cause__ or error.__context__
    return None


def _explain(error: Exception) -> ConfigError | None:
    """The remedy for a failure that waiting will not mend."""
    if isinstance(error, MySQLError) and error.args[0] in _REMEDIES:
        return login_refused(_REMEDIES[error.args[0]])
    if isinstance(error, RuntimeError) and "cryptography" in str(error):
        return ConfigError(
            "store.url: MySQL's sign-in needs the cryptography package. "
            'In the Backscroll checkout, run: pip install ".[mysql]"'
        )
    cause = _tls_cause(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return ConfigError(
            f"store.url: the server's certificate cannot be verified ({cause.verify_message}). "
            "Check `ssl_ca` and the host name."
        )
    if cause and cause.reason == "WRONG_VERSION_NUMBER":
        return ConfigError("store.url: the server has no TLS. Turn it on there, or remove the `ssl` options.")
    return None


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("neither true nor false")
    return text.lower() == "true"

"""From a URL as hosts hand it out to a connection, or to an error that says what to change."""

import os
import re
import ssl
from urllib.parse import parse_qsl, urlencode

import asyncpg
import certifi

from ....errors import ConfigError
from ...backend import login_refused, malformed_url

# The driver would send these to the server as settings. They tune other clients' time-outs, pools and
# statement caches, all of which we manage ourselves.
_OPTIONS_FOR_OTHER_CLIENTS = {
    *("connect_timeout", "tcp_user_timeout", "load_balance_hosts", "fallback_application_name"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("sslcompression", "sslsni", "uselibpqcompat", "supa"),
    *("pgbouncer", "connection_limit", "pool_timeout", "socket_timeout"),
    *("statement_cache_size", "prepared_statement_cache_size", "prepareThreshold"),
}
_NO_DATABASE = re.compile(r'no such database|database ".*" does not exist')
_NO_CHANNEL_BINDING = (
    "store.url: the driver has no channel binding, so `channel_binding=require` needs TLS with a "
    "certificate that can be verified for this host. Add `sslrootcert=FILE`, or remove `channel_binding`."
)


class Connector:
    """Makes connections, and finds out whether a pooler stands before the server."""

    def __init__(self, url: str) -> None:
        address, _, query = url.partition("?")
        self._given = dict(parse_qsl(query, strict_parsing=True))
        self._url = f"{address}?{urlencode(_driver_options(self._given))}"
        self._pooled = False

    async def connect(self) -> asyncpg.Connection:
        if not self._pooled:
            connection = await self._log_in()
            is_direct = False
            try:
                is_direct = await _is_direct(connection)
            finally:
                if not is_direct:
                    connection.terminate()
            if is_direct:
                return connection
            self._pooled = True
        return await self._log_in(statement_cache_size=0)

    async def _log_in(self, **options: int) -> asyncpg.Connection:
        try:
            return await asyncpg.connect(self._url, **options)
        except (OSError, ValueError, OverflowError, asyncpg.PostgresError) as error:
            if explained := self._explain(error):
                raise explained from None
            raise

    def _explain(self, error: Exception) -> ConfigError | None:
        """The remedy for a failure that waiting will not mend. PgBouncer tells its reasons only in words."""
        text = str(error)
        is_unverified = isinstance(error, ssl.SSLCertVerificationError)
        has_no_tls = "rejected SSL upgrade" in text
        if self._given.get("channel_binding") == "require" and (is_unverified or has_no_tls):
            return ConfigError(_NO_CHANNEL_BINDING)
        if is_unverified:
            return ConfigError(
                "store.url: the server's certificate cannot be verified for this host. Check `sslrootcert`."
            )
        if has_no_tls:
            return ConfigError("store.url: the server has no TLS. Turn it on there, or change `sslmode`.")
        if isinstance(error, OSError):
            return None
        if isinstance(error, ValueError | OverflowError):  # The driver parses the URL only now.
            return malformed_url("store.url", "postgresql")
        if isinstance(error, asyncpg.InvalidCatalogNameError) or _NO_DATABASE.search(text):
            return login_refused("The database does not exist: create it.")
        if isinstance(error, asyncpg.InvalidPasswordError) or "authentication failed" in text:
            return login_refused()
        if isinstance(error, asyncpg.InvalidAuthorizationSpecificationError):
            return login_refused("Check the user, and what pg_hba.conf allows from this host.")
        if "parameter" in text:
            names = [word for word in re.findall(r"[\w.-]+", text) if word in self._given]
            option = f"`{names[0]}`" if names else "one of the options"
            return ConfigError(f"store.url: the server does not accept {option}. Remove it from the URL.")
        return None


async def _is_direct(connection: asyncpg.Connection) -> bool:
    """Whether the session is ours alone. A pooler greets its clients with a process id that it made up."""
    status = await connection.execute(f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid():d}")
    return bool(status == "SELECT 1")


def _driver_options(given: dict[str, str]) -> dict[str, str]:
    options = {name: value for name, value in given.items() if name not in _OPTIONS_FOR_OTHER_CLIENTS}
    if options.pop("gssencmode", None) == "require":
        raise ConfigError(
            "store.url: GSSAPI encryption is not supported. Replace `gssencmode` with `sslmode`."
        )
    if (schema := options.pop("schema", "public")) != "public":
        options.setdefault("search_path", schema)
    if tls := options.pop("ssl", None):
        options.setdefault("sslmode", {"true": "require", "false": "disable"}.get(tls, tls))
    # Verifying the certificate keeps out the same impostor that channel binding would.
    if options.pop("channel_binding", None) == "require":
        options["sslmode"] = "verify-full"
    if options.get("sslrootcert") == "system":
        options["sslmode"] = "verify-full"
        options["sslrootcert"] = _public_authorities()
    if options.get("sslmode") == "verify-full" and not _has_default_root_certificate():
        options.setdefault("sslrootcert", _public_authorities())
    return options


def _has_default_root_certificate() -> bool:
    return "PGSSLROOTCERT" in os.environ or os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))


def _public_authorities() -> str:
    return ssl.get_default_verify_paths().cafile or certifi.where()

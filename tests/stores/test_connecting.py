"""Signing in to MySQL and PostgreSQL as they are installed and hosted."""

import pytest

from middleware.errors import ConfigError
from tests.servers import PASSWORD, on, skipping_if_missing
from tests.servers.postgresql import PostgreSQL
from tests.stores.helpers import KEY, everything, record, write


async def assert_works(store):
    await write(store, KEY, record(1))
    assert await everything(store) == [record(1)]


async def assert_refused(store, remedy):
    with pytest.raises(ConfigError, match=remedy) as raised:
        await store.open()
    assert PASSWORD not in str(raised.value)


@pytest.fixture
def tls_only_url(servers):
    """For an account on Oracle's MySQL that cannot sign in without TLS. It has no options."""
    return servers.get("oracle-mysql").fresh_url(tls=True).partition("?")[0]


@pytest.fixture(scope="module")
def tls_postgresql():
    with skipping_if_missing(), PostgreSQL(tls=True) as server:
        yield server


@pytest.mark.parametrize("options", ["ssl=true", "ssl-mode=REQUIRED", "ssl_mode=verify_ca&ssl_ca={ca}"])
async def test_mysql_works_with_the_certificate_that_it_made(make, servers, tls_only_url, options, caplog):
    authority = servers.get("oracle-mysql").folder / "data/ca.pem"
    await assert_works(make(f"{tls_only_url}?{options.format(ca=authority)}"))
    assert ("server is not verified" in caplog.text) == (options == "ssl=true")


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("", "requires TLS"),
        ("ssl_mode=verify_identity", "certificate cannot be verified"),
        ("ssl_mode=verify_identity&ssl_ca={ca}", "certificate cannot be verified"),
        ("ssl_ca={other_ca}", "certificate cannot be verified"),
        ("ssl_ca={ca}.missing", "not a readable PEM file"),
    ],
)
async def test_a_mysql_tls_failure_names_its_cause(make, servers, tls_only_url, options, remedy):
    authority = servers.get("oracle-mysql").folder / "data/ca.pem"
    other = servers.get("rediss").folder / "cert.pem"
    await assert_refused(make(f"{tls_only_url}?{options.format(ca=authority, other_ca=other)}"), remedy)


@on("mysql")
async def test_tls_is_never_given_up_for_a_server_without_it(make, store_url):
    await assert_refused(make(f"{store_url}?ssl=true"), "has no TLS")


@on("oracle-mysql")
@pytest.mark.parametrize(
    ("statement", "remedy"),
    [
        ("ALTER USER {user} ACCOUNT LOCK", "account is locked"),
        ("ALTER USER {user} PASSWORD EXPIRE", "password has expired"),
        ("REVOKE ALL ON {database}.* FROM {user}", "has rights"),
        ("DROP DATABASE {database}", "does not exist"),
    ],
)
async def test_a_mysql_sign_in_failure_names_its_cause(make, store_target, statement, remedy):
    database = store_target.database
    store_target.server.sql(statement.format(user=f"{database}@'127.0.0.1'", database=database))
    await assert_refused(make(store_target.url), remedy)


@on("oracle-mysql")
async def test_mysql_says_what_a_sign_in_without_the_servers_key_needs(make, store_url):
    await assert_refused(make(f"{store_url}?allow_public_key_retrieval=false"), "ssl=true")


@on("postgresql", "pgbouncer")
@pytest.mark.parametrize(
    "options",
    [
        "connect_timeout=5&keepalives=1&keepalives_idle=30&application_name=chat",
        "sslmode=prefer&channel_binding=prefer&gssencmode=disable&target_session_attrs=read-write",
        "pgbouncer=true&connection_limit=1&pool_timeout=10&schema=public",
    ],
)
async def test_options_that_hosts_hand_out_work(make, store_url, options):
    await assert_works(make(f"{store_url}?{options}"))


@on("postgresql", "pgbouncer")
@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("connect_timeout=5&made_up=1", "`made_up`. Remove it"),
        ("sslmode=require&channel_binding=require", "remove `channel_binding`"),
        ("sslmode=require", "has no TLS"),
    ],
)
async def test_an_option_that_cannot_work_is_named(make, store_url, options, remedy):
    await assert_refused(make(f"{store_url}?{options}"), remedy)


@on("postgresql", "pgbouncer")
async def test_a_missing_postgresql_database_is_named(make, store_url):
    await assert_refused(make(f"{store_url}_missing"), "does not exist")


async def test_channel_binding_is_met_by_verifying_the_certificate(make, tls_postgresql, monkeypatch):
    url = f"{tls_postgresql.fresh_url()}?sslmode=require&channel_binding=require"
    await assert_refused(make(url), "Add `sslrootcert=FILE`")
    monkeypatch.setenv("SSL_CERT_FILE", f"{tls_postgresql.folder}/cert.pem")  # As if publicly trusted.
    await assert_works(make(url))


@pytest.mark.parametrize("options", ["sslmode=require", "ssl=true", "channel_binding=require&sslrootcert={}"])
async def test_postgresql_works_over_tls(make, tls_postgresql, options):
    certificate = tls_postgresql.folder / "cert.pem"
    await assert_works(make(f"{tls_postgresql.fresh_url()}?{options.format(certificate)}"))
    assert tls_postgresql.sql("SELECT bool_and(ssl) FROM pg_stat_ssl WHERE pid != pg_backend_pid()") == "t"

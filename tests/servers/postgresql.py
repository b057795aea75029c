"""PostgreSQL: alone, and behind PgBouncer."""

import secrets
import signal

from tests.loopback import is_listening
from tests.servers.base import PASSWORD, Server, program


class PostgreSQL(Server):
    user = "nobody"  # It refuses to run as root.
    stop_signal = signal.SIGINT  # SIGTERM would wait for clients to leave.
    abort_signal = signal.SIGQUIT  # Takes its children and shared memory with it.

    def __init__(self, tls=False):
        self._tls = tls

    def sql(self, statement, database="postgres"):
        psql = program("psql", "postgresql")
        return self._run(psql, "-XAtc", statement, "-h", self.folder, "-p", self.port, database, "test")

    def fresh_url(self):
        name = f"test_{secrets.token_hex(6)}"
        self.sql(f"CREATE DATABASE {name}")
        return f"postgresql://test:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _prepare(self):
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        self._run(
            *(program("initdb", "postgresql"), "-D", "data", "-U", "test", "--pwfile=password", "--no-sync"),
            *("--auth-local=trust", "--auth-host=scram-sha-256", "--no-locale", "-E", "UTF8"),
        )
        if self._tls:
            self._make_certificate()

    def _command(self):
        address = ["-h", "127.0.0.1", "-p", self.port, "-k", self.folder]
        files = [f"--ssl_cert_file={self.folder}/cert.pem", f"--ssl_key_file={self.folder}/key.pem"]
        return [program("postgres", "postgresql"), "-D", "data", *address, f"--ssl={self._tls}", *files]

    def _ready(self):
        return self.sql("SELECT 1") == "1"


class PgBouncer(Server):
    """In transaction mode, before its own PostgreSQL, with fewer sessions than a store has connections."""

    user = "nobody"

    def __enter__(self):
        program("pgbouncer", "pgbouncer")
        self.postgresql = PostgreSQL().__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self.postgresql.__exit__()

    def sql(self, statement, database="postgres"):
        return self.postgresql.sql(statement, database)

    def fresh_url(self):
        return self.postgresql.fresh_url().replace(f":{self.postgresql.port}/", f":{self.port}/")

    def _prepare(self):
        (self.folder / "users").write_text(f'"test" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgresql.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 3\nserver_round_robin = 1\nserver_idle_timeout = 2\n"
        )

    def _command(self):
        return [program("pgbouncer", "pgbouncer"), "pgbouncer.ini"]

    def _ready(self):
        return is_listening(self.port)

"""MariaDB, and Oracle's MySQL."""

import os
import secrets
from pathlib import Path

from tests.servers.base import PASSWORD, MissingServer, Server, program

MYSQL_PREFIX = Path(os.environ.get("BACKSCROLL_TEST_MYSQL") or Path.home() / ".cache/backscroll/mysql")


def oracle_mysqld():
    """Not from the PATH, where Debian's `mysqld` is MariaDB."""
    path = MYSQL_PREFIX / "bin/mysqld"
    if path.exists():
        return path
    raise MissingServer(
        f"Oracle's MySQL is not installed (micromamba create -p {MYSQL_PREFIX} -c conda-forge mysql-server)"
    )


class MariaDB(Server):
    def sql(self, statement, database="mysql"):
        client = program("mariadb", "mariadb-server")
        return self._run(client, "--no-defaults", "-S", "socket", "-u", "root", "-NBe", statement, database)

    def fresh_url(self):
        name = f"test_{secrets.token_hex(6)}"
        user = f"test@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'"
        self.sql(f"CREATE DATABASE {name}; CREATE USER IF NOT EXISTS {user}; GRANT ALL ON {name}.* TO {user}")
        return f"mysql://test:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _settings(self):
        root = ["--user=root"] if os.geteuid() == 0 else []
        return ["--no-defaults", f"--datadir={self.folder}/data", "--skip-name-resolve", *root]

    def _prepare(self):
        install = program("mariadb-install-db", "mariadb-server")
        self._run(install, *self._settings(), "--auth-root-authentication-method=normal", "--skip-test-db")

    def _command(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        return [program("mariadbd", "mariadb-server"), *self._settings(), *address]

    def _ready(self):
        return self.sql("SELECT 1") == "1"


class OracleMySQL(MariaDB):
    """As installed: `caching_sha2_password`, and a certificate of its own making.

    Each URL has a new user, whose first sign-in is the full one that a server asks for after a restart.
    """

    def fresh_url(self, tls=False):
        name = f"test_{secrets.token_hex(6)}"
        user = f"{name}@'127.0.0.1'"
        self.sql(
            f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}' REQUIRE {'SSL' if tls else 'NONE'};"
            f"CREATE DATABASE {name}; GRANT ALL ON {name}.* TO {user}"
        )
        options = f"?ssl_ca={self.folder}/data/ca.pem" if tls else ""
        return f"mysql://{name}:{PASSWORD}@127.0.0.1:{self.port}/{name}{options}"

    def _prepare(self):
        self._run(oracle_mysqld(), *self._settings(), "--initialize-insecure")

    def _command(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        return [oracle_mysqld(), *self._settings(), *address, "--mysqlx=OFF"]

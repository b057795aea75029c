"""Real database servers for tests and benchmarks, in temporary folders on free loopback ports.

    with PostgreSQL() as server:
        url = server.fresh_url()

The classes need no pytest session. The fixtures at the end start each server once, when first needed.
"""

import glob
import os
import secrets
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest

PASSWORD = "s3cret-store-password"
MYSQL_PREFIX = Path(os.environ.get("BACKSCROLL_TEST_MYSQL") or Path.home() / ".cache/backscroll/mysql")


class MissingServer(Exception):
    pass


def program(name, package):
    folders = [os.environ.get("PATH", ""), "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    raise MissingServer(f"{name} is not installed (Debian: apt-get install {package})")


def oracle_mysqld():
    """Not from the PATH, where Debian's `mysqld` is MariaDB."""
    path = MYSQL_PREFIX / "bin/mysqld"
    if path.exists():
        return path
    raise MissingServer(
        f"Oracle's MySQL is not installed (micromamba create -p {MYSQL_PREFIX} -c conda-forge mysql-server)"
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=10):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


class Server:
    """`with` sets it up, starts it and removes it. `stop` and `start` keep its port and data."""

    user = None  # Who runs it when we are root.
    stop_signal = signal.SIGTERM
    abort_signal = signal.SIGKILL  # For when the data no longer matters.

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="backscroll-"))
        self.port, self.process = free_port(), None
        try:
            if self._user():
                shutil.chown(self.folder, self._user())
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(self.abort_signal)
        shutil.rmtree(self.folder)

    def start(self):
        """Returns once it answers. Does nothing if it is running."""
        if self.process:
            return
        with open(self.folder / "output", "ab") as output:
            self.process = subprocess.Popen(
                list(map(str, self._command())), stdout=output, stderr=output, **self._options()
            )
        eventually(self._started, 60)

    def stop(self, how=None):
        if self.process:
            self.process.send_signal(how or self.stop_signal)
            self.process.wait(60)
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def fresh_url(self):
        """The URL of an empty database."""
        raise NotImplementedError

    def _started(self):
        if self.process.poll() is not None:
            raise RuntimeError((self.folder / "output").read_text())
        with suppress(subprocess.CalledProcessError):
            return self._ready()

    def _run(self, *command):
        options = {"capture_output": True, "text": True, "check": True, **self._options()}
        return subprocess.run(list(map(str, command)), **options).stdout.strip()

    def _make_certificate(self):
        """A self-signed cert.pem for 127.0.0.1, and its key.pem."""
        self._run(
            *(program("openssl", "openssl"), "req", "-x509", "-nodes", "-days", 2, "-newkey", "rsa:2048"),
            *("-keyout", "key.pem", "-out", "cert.pem", "-subj", "/CN=test"),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "keyUsage=digitalSignature,keyCertSign"),
        )

    def _options(self):
        return {"cwd": self.folder, "user": self._user(), "stdin": subprocess.DEVNULL}

    def _user(self):
        return self.user if os.geteuid() == 0 else None


class Redis(Server):
    """Persistent, with every write synced. `fresh_url` goes round 64 databases, emptying each."""

    def __init__(self, *settings):
        self.settings, self._databases = settings, 0

    def cli(self, *command):
        cli = program("redis-cli", "redis-server")
        return self._run(cli, "-h", "127.0.0.1", "-p", self.port, *self._login(), *command)

    def fresh_url(self):
        self._databases += 1
        self.cli("-n", self._databases % 64, "FLUSHDB")
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/{self._databases % 64}"

    def _prepare(self):
        pass

    def _login(self):
        return ["-a", PASSWORD, "--no-auth-warning"]

    def _listen(self):
        return ["--port", self.port]

    def _command(self):
        return [
            *(program("redis-server", "redis-server"), "--bind", "127.0.0.1", *self._listen()),
            *("--requirepass", PASSWORD, "--databases", 64, "--save", ""),
            *("--appendonly", "yes", "--appendfsync", "always", *self.settings),
        ]

    def _ready(self):
        return self.cli("PING") == "PONG"


class RedisTLS(Redis):
    def fresh_url(self):
        return f"{super().fresh_url().replace('redis', 'rediss', 1)}?ssl_ca_certs={self.folder}/cert.pem"

    def _prepare(self):
        self._make_certificate()

    def _login(self):
        return [*super()._login(), "--tls", "--cacert", "cert.pem"]

    def _listen(self):
        files = ["--tls-cert-file", "cert.pem", "--tls-key-file", "key.pem"]
        return ["--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no", *files]


class RedisCluster:
    """Three primaries, used like a `Server`. It has one database, so `fresh_url` empties earlier ones."""

    def __enter__(self):
        buses = [free_port() for _ in range(3)]
        with ExitStack() as stack:
            self.nodes = [
                stack.enter_context(Redis("--cluster-enabled", "yes", "--cluster-port", bus)) for bus in buses
            ]
            for number, node in enumerate(self.nodes):
                node.cli("CLUSTER", "ADDSLOTSRANGE", number * 16384 // 3, (number + 1) * 16384 // 3 - 1)
                node.cli("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
                node.cli("CLUSTER", "MEET", "127.0.0.1", self.nodes[0].port, buses[0])
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        for node in self.nodes:
            node.start()
        eventually(lambda: all("state:ok" in node.cli("CLUSTER", "INFO") for node in self.nodes), 60)

    def stop(self):
        for node in self.nodes:
            node.stop()

    restart = Server.restart

    def fresh_url(self):
        for node in self.nodes:
            node.cli("FLUSHALL")
        return f"redis://:{PASSWORD}@127.0.0.1:{self.nodes[0].port}"


class PostgreSQL(Server):
    user = "nobody"  # It refuses to run as root.
    stop_signal = signal.SIGINT  # SIGTERM would wait for clients to leave.
    abort_signal = signal.SIGQUIT  # Takes its children and shared memory with it.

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

    def _command(self):
        address = ["-h", "127.0.0.1", "-p", self.port, "-k", self.folder]
        return [program("postgres", "postgresql"), "-D", "data", *address]

    def _ready(self):
        return self.sql("SELECT 1") == "1"


class PostgreSQLTLS(PostgreSQL):
    def _prepare(self):
        super()._prepare()
        self._make_certificate()

    def _command(self):
        files = [f"--ssl_cert_file={self.folder}/cert.pem", f"--ssl_key_file={self.folder}/key.pem"]
        return [*super()._command(), "--ssl=on", *files]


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


class Forwarder:
    """A faulty network in front of the server at `url`. Connect to its own `url` instead.

    A cluster's client talks to the nodes directly, so this cannot stand in front of one.
    """

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}", f":{self._listener.getsockname()[1]}", 1)
        self.requests = 0  # Times that a client spoke after the server had: its round trips.
        self.dropped = 0
        self._hung = self._closed = False
        self._marks = None
        self._threads = []

    def __enter__(self):
        self._spawn(self._accept)
        return self

    def __exit__(self, *_):
        self._closed = True
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def hang(self):
        """Keep connections open, and accept new ones, but pass nothing until `resume`."""
        self._hung = True

    def resume(self):
        self._hung = False

    def drop_reply(self, containing=b""):
        """Deliver the next request that holds these bytes, then cut its connection in place of the reply."""
        self._marks = (containing, containing.hex().encode())  # MySQL is sent hexadecimal.

    def _spawn(self, target, *args):
        self._threads.append(thread := threading.Thread(target=target, args=args, daemon=True))
        thread.start()

    def _accept(self):
        while not self._closed:
            if select.select([self._listener], [], [], 0.02)[0]:
                self._spawn(self._relay, self._listener.accept()[0])

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            doomed, speaker = False, server
            while not self._closed:
                for source in select.select([client, server], [], [], 0.02)[0]:
                    if self._hung:
                        time.sleep(0.01)
                        break
                    if not (data := source.recv(2**16)):
                        return
                    if source is server and doomed:
                        self.dropped += 1
                        return
                    if source is client:
                        self.requests += speaker is server
                        if any(mark in data for mark in self._marks or ()):
                            doomed, self._marks = True, None
                    speaker = source
                    (server if source is client else client).sendall(data)


SERVERS = {
    "redis": Redis,
    "rediss": RedisTLS,
    "cluster": RedisCluster,
    "postgresql": PostgreSQL,
    "pgbouncer": PgBouncer,
    "mysql": MariaDB,
    "oracle-mysql": OracleMySQL,
}
# "cached" is Redis in front of PostgreSQL.
BACKENDS = ["memory", "file", "sqlite", *SERVERS, "oracle-mysql-tls", "cached"]
PERSISTENT = BACKENDS[1:]
SHARED = BACKENDS[2:]  # Several processes can use these.
FORWARDABLE = ["redis", "postgresql", "mysql"]


@dataclass
class Target:
    """An empty store: the values of `store.url` and `store.cache`, and the server behind the first."""

    name: str
    url: str
    cache: str | None = None
    server: Server | RedisCluster | None = None

    @property
    def database(self):
        return urlsplit(self.url).path[1:]


class Servers(ExitStack):
    """Starts each kind of server when it is first asked for, and removes them all on exit."""

    def __init__(self):
        super().__init__()
        self._running = {}

    def get(self, name):
        if name not in self._running:
            self._running[name] = self.enter_context(SERVERS[name]())
        self._running[name].start()  # An earlier test may have left it stopped.
        return self._running[name]

    def target(self, name, folder):
        local = {
            "memory": "memory://",
            "file": f"file://{folder}/files",
            "sqlite": f"sqlite:///{folder}/a.db",
        }
        if name in local:
            return Target(name, local[name])
        if name == "cached":
            server = self.get("postgresql")
            return Target(name, server.fresh_url(), self.get("redis").fresh_url(), server)
        if name == "oracle-mysql-tls":
            server = self.get("oracle-mysql")
            return Target(name, server.fresh_url(tls=True), server=server)
        server = self.get(name)
        return Target(name, server.fresh_url(), server=server)


class _SkippingServers(Servers):
    def get(self, name):
        try:
            return super().get(name)
        except MissingServer as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def on(*names):
    """Run a test that uses `store_target` or `store_url` on these back ends only."""
    return pytest.mark.parametrize("store_target", names, indirect=True)


@pytest.fixture(scope="session")
def servers():
    with _SkippingServers() as running:
        yield running


@pytest.fixture(params=BACKENDS)
def store_target(request, servers, tmp_path):
    return servers.target(request.param, tmp_path)


@pytest.fixture
def store_url(store_target):
    return store_target.url


@pytest.fixture
def forwarder(store_target):
    with Forwarder(store_target.url) as running:
        yield running

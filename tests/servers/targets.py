"""Every back end by name, and an empty store on each."""

from contextlib import ExitStack
from dataclasses import dataclass
from urllib.parse import urlsplit

from tests.servers.base import Server
from tests.servers.mysql import MariaDB, OracleMySQL
from tests.servers.postgresql import PgBouncer, PostgreSQL
from tests.servers.redis import Redis, RedisCluster, RedisTLS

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

"""Redis: alone, with TLS, and as a cluster."""

from contextlib import ExitStack

from tests.loopback import eventually, free_port
from tests.servers.base import PASSWORD, Server, program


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

"""Two replicas on one encrypted store, and what an operator does to them while they serve."""

import asyncio
import secrets
import sys
import time
from pathlib import Path
from random import Random

from tests.servers import Server as Database

from ..ballast import BALLAST_POLICY, BALLAST_ROUTE
from ..formats import Json
from ..lab import ENVIRONMENT, WINDOW, Failure, Lab, Provider, Server, configure
from .witness import SUMMARIZER

MAX_REQUESTS = 100
ROUTES = "main", "native"  # The first has Messages translated into chat. The second passes on all three APIs.

_RELOAD_EVERY, _RESTART_EVERY = 3, 15
_RECOVERY = 5  # Seconds after the store is back in which a call may still fail.
_POLICIES = [
    {"policy": "token_budget", "max_tokens": 2000, "recall": {"max_tokens": 500, "scope": "user"}},
    {"policy": "summary", "max_tokens": 1000, "summarizer": SUMMARIZER},
    WINDOW,
]


class Cluster:
    def __init__(self, lab: Lab, provider: Provider, database: Database, random: Random) -> None:
        self.provider, self.database = provider, database
        self.replicas: list[Server] = []  # Those that get traffic.
        self.keys: dict[Server, list[str]] = {}  # Of every process that has served.
        self.outages: list[tuple[float, float]] = []
        self.rotation = ""  # What `backscroll encrypt` said.
        self._lab, self._random = lab, random
        self._url = database.fresh_url()
        self._old_key, self._new_key = secrets.token_hex(32), secrets.token_hex(32)
        self._policy: Json = _POLICIES[0]
        self._edits = 0

    async def start(self) -> None:
        for _ in range(2):
            await self._add_replica([self._old_key, self._new_key])

    def any_replica(self) -> Server:
        return self._random.choice(self.replicas)

    def had_outage(self, began: float, ended: float) -> bool:
        return any(down < ended and began < up for down, up in self.outages)

    def log(self) -> list[str]:
        return [line for server in self.keys for line in server.log.read_text().splitlines(keepends=True)]

    async def rotate_key(self, after: float) -> None:
        """Steps 2 to 4 of docs/encryption.md."""
        await asyncio.sleep(after)
        await self._replace_replicas([self._new_key, self._old_key])
        self.rotation = (await self.command("encrypt")).read_text().partition("\n")[0]
        await self._replace_replicas([self._new_key])

    async def command(self, name: str) -> Path:
        """Runs a command with a replica's keys, and again if the store was down. Gives its output's file."""
        folder = self._lab.folder()
        configure(folder, **self._settings(self.keys[self.replicas[0]], self._policy))
        program, output = Path(sys.executable).with_name("backscroll"), folder / "output"
        while True:
            began = time.monotonic()
            with output.open("wb") as file:
                process = await asyncio.create_subprocess_exec(
                    program, name, cwd=folder, env=ENVIRONMENT, stdout=file, stderr=asyncio.subprocess.PIPE
                )
                _, complaint = await process.communicate()
            if process.returncode == 0:
                return output
            if b"Traceback" in complaint or not self.had_outage(began, time.monotonic()):
                raise Failure(f"`backscroll {name}` failed: {complaint.decode()[-2000:]}")
            await asyncio.sleep(1)

    async def edit_configs(self, deadline: float) -> None:
        while time.monotonic() + _RELOAD_EVERY < deadline:
            await asyncio.sleep(_RELOAD_EVERY)
            self._edits += 1
            self._policy = _POLICIES[self._edits % len(_POLICIES)]
            is_broken = self._edits % 4 == 0 and time.monotonic() + _RELOAD_EVERY < deadline
            policy = {"policy": "mistyped"} if is_broken else self._policy
            for replica in self.replicas:
                configure(replica.folder, **self._settings(self.keys[replica], policy))

    async def restart_store(self, deadline: float) -> None:
        while time.monotonic() + _RESTART_EVERY < deadline:
            await asyncio.sleep(self._random.uniform(0.5, 0.8) * _RESTART_EVERY)
            began = time.monotonic()
            self.outages.append((began, float("inf")))
            await asyncio.to_thread(self.database.stop)
            await asyncio.sleep(self._random.uniform(0, 3))
            await asyncio.to_thread(self.database.start)
            self.outages[-1] = began, time.monotonic() + _RECOVERY

    async def _replace_replicas(self, keys: list[str]) -> None:
        """One at a time, as behind a load balancer. Each is stopped with requests under way."""
        for old in list(self.replicas):
            await self._add_replica(keys)
            self.replicas.remove(old)
            await asyncio.sleep(2)  # What was sent to it has arrived.
            await asyncio.to_thread(old.stop)

    async def _add_replica(self, keys: list[str]) -> None:
        replica = await self._lab.backscroll(**self._settings(keys, self._policy))
        self.keys[replica] = keys
        self.replicas.append(replica)

    def _settings(self, keys: list[str], policy: Json) -> Json:
        upstream = self.provider.upstream(chunks=20)
        routes = {
            "main": upstream | {"timeout": 2},
            "native": upstream | {"timeout": 2, "model": "litellm_proxy/any"},
            SUMMARIZER: upstream | {"model": f"openai/{SUMMARIZER}"},
            BALLAST_ROUTE: upstream | {"memory": BALLAST_POLICY},
        }
        store = {"url": self._url, "encryption_keys": keys}
        return {"routes": routes, "store": store, "memory": policy, "server": {"max_requests": MAX_REQUESTS}}

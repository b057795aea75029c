"""Starts the processes that a suite measures, and removes them afterwards."""

import asyncio
import os
import resource
import subprocess
import sys
import tempfile
import time
import venv
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import psutil
import yaml

from tests.loopback import free_port

from .formats import Json

T = TypeVar("T")

ROOT = Path(__file__).parent.parent
KEY = "sk-benchmark"
MODEL = "openai/gpt-4o-mini"
MEMORY_CAP = 2 * 10**9
WINDOW = {"policy": "window", "turns": 10}

# None of the user's keys, proxies or database settings, and nothing fetched from the network.
_FETCHED = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
ENVIRONMENT = {
    **{name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ},
    **{f"LITELLM_LOCAL_{name}": "True" for name in _FETCHED.split()},
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_OFFLINE_MODE": "true",
    "PYTHONPATH": str(ROOT),
}


class Failure(Exception):
    """A request or a check failed, so the figures would mean nothing."""


class Server:
    """A process of ours that speaks HTTP."""

    def __init__(self, command: list[Any], folder: Path, session: aiohttp.ClientSession) -> None:
        """The port is the command's last argument."""
        port = free_port()
        self.url, self.folder, self.session = f"http://127.0.0.1:{port}", folder, session
        self.log = folder / "output"
        self.startup = 0.0
        with self.log.open("w") as log:
            arguments = [*map(str, command), str(port)]
            self.process = psutil.Popen(arguments, stdout=log, stderr=log, cwd=folder, env=ENVIRONMENT)

    def cpu(self) -> float:
        return cpu_seconds(self.process.pid)

    def rss(self) -> int:
        return self.process.memory_info().rss

    async def get(self, path: str, **query: Any) -> Any:
        async with self.session.get(self.url + path, params=query, raise_for_status=True) as response:
            return await response.json()

    async def settle(self) -> None:
        """Wait for work that follows a reply, so that it is charged to this process and delays no other."""
        for _ in range(200):
            before = self.cpu()
            await asyncio.sleep(0.005)
            if self.cpu() - before < 0.0005:
                return

    async def ready(self, path: str) -> None:
        began = time.perf_counter()
        while self.process.poll() is None and time.perf_counter() - began < 120:
            with suppress(aiohttp.ClientError):
                await self.get(path)
                self.startup = time.perf_counter() - began
                return
            await asyncio.sleep(0.01)
        raise Failure(f"{self.process.args} did not start:\n{self.log.read_text()[-2000:]}")

    def stop(self) -> None:
        if self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(30)
            except psutil.TimeoutExpired:
                self.process.kill()
                self.process.wait()


class Provider(Server):
    def base(self, language: str = "english", chunks: int = 100, pace: int = 5) -> str:
        """The address that streams each reply in `chunks` pieces, `pace` milliseconds apart."""
        return f"{self.url}/{language}/{chunks}/{pace}/v1"

    def upstream(self, model: str = MODEL, **reply: Any) -> Json:
        """As a route of Backscroll's or as litellm's arguments: the names are the same."""
        base = self.base(**reply)
        base = base.removesuffix("/v1") if model.startswith("anthropic/") else base
        return {"model": model, "api_base": base, "api_key": "mock"}


class Lab(AsyncExitStack):
    def __init__(self, options: Namespace) -> None:
        super().__init__()
        self.options = options

    async def __aenter__(self) -> "Lab":
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000) if most > 0 else 10_000, most))
        self.session = await self.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),  # Before a server hangs up.
                timeout=aiohttp.ClientTimeout(120),
                headers={"authorization": f"Bearer {KEY}", "content-type": "application/json"},
            )
        )
        return self

    def size(self, full: T, quick: T) -> T:
        return quick if self.options.quick else full

    def folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="backscroll-bench-")))

    async def start(self, *command: Any, folder: Path | None = None, health: str = "/health") -> Server:
        return await self._keep(Server(list(command), folder or self.folder(), self.session), health)

    async def provider(self, module: str = "bench.provider") -> Provider:
        command = [sys.executable, "-m", module]
        return await self._keep(Provider(command, self.folder(), self.session), "/health")

    async def backscroll(self, routes: Json, **settings: Any) -> Server:
        """With its defaults (SQLite, metrics, logs), a key, and ten turns of history."""
        configure(folder := self.folder(), routes, **settings)
        command = Path(sys.executable).with_name("backscroll")
        return await self.start(command, "serve", "--port", folder=folder)

    async def _keep(self, server: Any, health: str) -> Any:
        self.callback(server.stop)
        await server.ready(health)
        return server


def cpu_seconds(pid: int) -> float:
    """A process's user and system time, in all its threads."""
    if sys.platform == "linux":  # The id of the process's CPU clock, which is finer than /proc's ticks.
        return time.clock_gettime(~pid << 3 | 2)
    return sum(psutil.Process(pid).cpu_times()[:2])


def installed(requirement: str, folder: str, program: str) -> Path:
    """A peer's environment. Each has its own, since it needs other versions of packages than we do."""
    home = ROOT / folder
    if not (home / "bin" / program).exists():
        print(f"Installing {requirement} in {home}", file=sys.stderr)
        venv.create(home, with_pip=True)
        subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", requirement], check=True)
    return home


def configure(folder: Path, routes: Json, **settings: Any) -> None:
    config = {"auth": {"keys": {"bench": [KEY]}}, "memory": WINDOW, "routes": routes, **settings}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


@asynccontextmanager
async def watched(server: Server) -> AsyncIterator[list[int]]:
    """Samples the server's resident memory, and kills it past the cap."""
    samples = [server.rss()]

    async def watch() -> None:
        while samples[-1] <= MEMORY_CAP:
            await asyncio.sleep(0.01)
            samples.append(server.rss())
        server.process.kill()

    watcher = asyncio.create_task(watch())
    try:
        yield samples
    finally:
        watcher.cancel()

import io
import os
import sys
import time

import pytest

from proxy.cli import main
from proxy.config import Source
from proxy.config.environment import prepare_environment
from proxy.server.app import App
from proxy.server.connection import LimitedConnection
from tests.claude import Claude
from tests.harness import Client, Process, Threaded, write_config
from tests.provider import Provider

pytest_plugins = ["tests.servers"]

prepare_environment()  # Before any test module can import litellm, which would go online.


@pytest.fixture(autouse=True)
def no_real_providers(monkeypatch):
    for name in os.environ:
        if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")) or name.startswith("OTEL_"):
            monkeypatch.delenv(name)


@pytest.fixture
def running():
    """Stops the servers that a test adds to it."""
    servers = []
    yield lambda server: servers.append(server) or server
    for server in servers:
        server.stop()
    for server in servers:
        server.join()


@pytest.fixture
def provider(running):
    fake = Provider()
    fake.url = running(Threaded(fake, lifespan="off")).url + "/v1"
    return fake


@pytest.fixture
def claude(running):
    """`route` leads to it."""
    fake = Claude()
    url = running(Threaded(fake, lifespan="off")).url
    fake.route = {"model": "anthropic/claude-sonnet-4-5", "api_base": url}
    return fake


@pytest.fixture
def store(store_target):
    return {"url": store_target.url, "cache": store_target.cache}


@pytest.fixture
def via():
    return "auto"


@pytest.fixture
def configure(provider, via, tmp_path):
    """Writes a config. The route `main` takes `memory` and `route`; the rest are top-level keys."""

    def write(memory=None, route=None, routes=None, **settings):
        upstream = {"api_base": provider.url, "api_key": "provider-key", "via": via}
        main = {"model": "openai/main", **upstream, **({"memory": memory} if memory else {}), **(route or {})}
        others = {
            name: upstream | {"model": f"openai/{name}"} | fields for name, fields in (routes or {}).items()
        }
        everything = {"main": main, "summarizer": {"model": "openai/summarizer", **upstream}, **others}
        return write_config(tmp_path / "config.yaml", {"routes": everything, **settings})

    return write


@pytest.fixture
def serve(configure, running, monkeypatch):
    """Starts Backscroll in this process, and returns a client."""
    monkeypatch.setattr(
        "proxy.telemetry.access_log.write", lambda *lines: None
    )  # Some would escape pytest's capture.

    def start(*args, **kwargs):
        app = App(Source(str(configure(*args, **kwargs))))
        return Client(running(Threaded(app, http=LimitedConnection)))

    return start


@pytest.fixture
def spawn(running):
    """Starts Backscroll as a process of its own, and returns a client."""
    return lambda *args, **kwargs: Client(running(Process(*args, **kwargs)))


@pytest.fixture
def client(serve):
    return serve()


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command beside the config. Returns its output, or with `fails` its last message."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin="", fails=False):
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode(errors="surrogateescape")))
        )
        capsys.readouterr()
        if not fails:
            main(arguments)
            return capsys.readouterr().out
        with pytest.raises(SystemExit, match=r"^1$"):
            main(arguments)
        return capsys.readouterr().err.rpartition("backscroll: ")[2]

    return run


@pytest.fixture
def later(monkeypatch):
    """Moves the clock past the pause after a failed summary."""

    def move():
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 20)

    return move

"""Real servers for tests and benchmarks, in temporary folders on free loopback ports.

    with PostgreSQL() as server:
        url = server.fresh_url()

The classes need no pytest session. The fixtures here start each server once, when it is first needed.
"""

import os
from contextlib import contextmanager

import pytest

from tests.servers.base import PASSWORD, MissingServer, Server
from tests.servers.forwarder import Forwarder
from tests.servers.redis import Redis
from tests.servers.targets import BACKENDS, FORWARDABLE, PERSISTENT, SERVERS, SHARED, Servers

__all__ = [
    "BACKENDS",
    "FORWARDABLE",
    "PASSWORD",
    "PERSISTENT",
    "SERVERS",
    "SHARED",
    "Forwarder",
    "MissingServer",
    "Redis",
    "Server",
    "Servers",
    "on",
    "skipping_if_missing",
]


@contextmanager
def skipping_if_missing():
    """Skips a test whose server is not installed. In CI, that fails it."""
    try:
        yield
    except MissingServer as error:
        if os.environ.get("CI"):
            pytest.fail(str(error))
        pytest.skip(str(error))


class _SkippingServers(Servers):
    def get(self, name):
        with skipping_if_missing():
            return super().get(name)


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

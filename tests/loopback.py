"""Ports for the servers that tests start, and waiting for them."""

import os
import random
import socket
import time
from contextlib import suppress
from itertools import cycle, islice

# The system gives out ports from 32,768 up, so a connection could take one of those before its server binds
# it. Processes that start together each get their own share of the rest.
_SHARE = range(10_000 + os.getpid() % 16, 32_768, 16)
_ports = cycle(random.SystemRandom().sample(_SHARE, len(_SHARE)))


def free_port():
    for port in islice(_ports, len(_SHARE)):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free.")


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

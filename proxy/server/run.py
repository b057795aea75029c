"""Runs the app under uvicorn, in one process or several."""

import asyncio
import ctypes
import gc
import logging
import multiprocessing
import os
import platform
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from contextlib import suppress
from functools import partial
from multiprocessing.process import BaseProcess

import uvicorn
from uvicorn.supervisors import Multiprocess

from middleware.errors import ConfigError, StoreError
from middleware.stores import Store

from ..config import Server, Source, check_serving, host_and_port
from ..config.environment import prepare_environment
from ..telemetry import access_log
from .app import App
from .connection import LimitedConnection

GRACE_SECONDS = 20

_M_ARENA_MAX = -8  # A setting of glibc's `mallopt`.
_TRIM_SECONDS = 10


def serve(source: Source) -> None:
    """Runs until it is told to stop. A bad config, store or port raises ConfigError before it starts."""
    _use_one_heap()
    prepare_environment()
    config = source.loaded.config
    check_serving(config)
    if config.server.workers == 1:
        _serve_in_this_process(source)
    else:
        _serve_in_workers(source)


def _serve_in_this_process(source: Source) -> None:
    server = source.loaded.config.server
    options = _uvicorn_options(source, server)
    # The app goes on to use the store that is tried here, so both need the same event loop.
    with asyncio.Runner(loop_factory=options.get_loop_factory()) as runner:
        runner.run(_try_store(source.loaded.store))
        _try_port(server.host, server.port)
        _announce(server)
        runner.run(uvicorn.Server(options).serve())


def _serve_in_workers(source: Source) -> None:
    server = source.loaded.config.server
    with tempfile.TemporaryDirectory(prefix="backscroll-") as metrics_folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_folder
        # What is wrong should be one message now, and not a traceback from each worker.
        asyncio.run(_try_store(source.loaded.store))
        _try_port(server.host, server.port)
        # Each worker reads the file for itself: one that starts later must not bring back a revoked key.
        options = _uvicorn_options(Source(source.file, source.flags), server)
        _announce(server)
        _Workers(options, sockets=[options.bind_socket()]).run()


class _Workers(Multiprocess):
    def terminate_all(self) -> None:
        """Closes our copy of the port too. Or new clients would connect, and wait for nobody."""
        super().terminate_all()
        for listener in self.sockets:
            listener.close()


def _uvicorn_options(source: Source, server: Server) -> uvicorn.Config:
    return uvicorn.Config(
        partial(_create_app, source),
        factory=True,
        host=server.host,
        port=server.port,
        workers=server.workers,
        http=LimitedConnection,
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Outlasts a load balancer's.
        timeout_graceful_shutdown=GRACE_SECONDS,
    )


def _announce(server: Server) -> None:
    address = f"http://{host_and_port(server.host, server.port)}"
    access_log.write({"event": "starting", "base_url": f"{address}/v1", "inspector": f"{address}/ui"})


async def _try_store(store: Store) -> None:
    """Raises ConfigError for a store that can never work. One that is only down may come back."""
    try:
        with suppress(StoreError):
            await store.open()
    finally:
        await store.close()


def _try_port(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        message = f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        raise ConfigError(message) from None


def _create_app(source: Source) -> App:
    _tune_process()
    threading.Thread(target=_return_free_memory, daemon=True).start()
    if parent := multiprocessing.parent_process():
        _use_one_heap()
        threading.Thread(target=_stop_with, args=[parent], daemon=True).start()
    try:
        return App(source)
    except ConfigError as error:  # A replacement worker, while the file is broken.
        access_log.write({"event": "config_rejected", "error": str(error)})
        time.sleep(2)
        sys.exit(1)


def _tune_process() -> None:
    # While a thread does heavy work, the event loop waits this long each time that it wants to run.
    sys.setswitchinterval(0.001)
    gc.set_threshold(20_000)  # A large request makes many objects, and few of them are in cycles.
    warnings.simplefilter("ignore")  # pydantic's may quote a message.
    logging.basicConfig(handlers=[access_log.Handler()], level=logging.WARNING)
    if sys.platform != "win32":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # Each stream takes two sockets.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _use_one_heap() -> None:
    """glibc would give each new thread a heap, and what is freed in one is of no use to the others."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _return_free_memory() -> None:
    """glibc keeps the gaps that a churning cache leaves in its heap, unless it is asked to give them back."""
    if platform.libc_ver()[0] == "glibc":
        trim = ctypes.CDLL(None).malloc_trim
        while True:
            time.sleep(_TRIM_SECONDS)
            trim(0)


def _stop_with(parent: BaseProcess) -> None:
    """A worker stops when its parent is killed, or it would keep the port."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)

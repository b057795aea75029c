"""Runs the app under uvicorn, in one process or several."""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import warnings
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.process import BaseProcess

import uvicorn
from uvicorn.supervisors import Multiprocess

from middleware.errors import ConfigError, StoreError
from middleware.stores import Store

from ..config import Source, check_serving
from ..telemetry import access_log
from .app import App

GRACE_SECONDS = 20


def serve(source: Source) -> None:
    config = source.load()
    check_serving(config)
    host, port, workers = config.server.host, config.server.port, config.server.workers
    # What is wrong should be one message now, and not a traceback from each worker.
    asyncio.run(_try_store(config.store.create(source.path.resolve().parent)))
    _try_port(host, port)
    with ExitStack() as stack:
        if workers > 1:
            shared = tempfile.TemporaryDirectory(prefix="backscroll-")
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(shared)
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        access_log.write({"event": "starting", "base_url": f"{address}/v1", "inspector": f"{address}/ui"})
        options = uvicorn.Config(
            partial(_create_app, source),
            factory=True,
            host=host,
            port=port,
            workers=workers,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # Outlasts a load balancer's.
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        if workers > 1:
            Multiprocess(options, sockets=[options.bind_socket()]).run()
        else:
            uvicorn.Server(options).run()


async def _try_store(store: Store) -> None:
    try:
        with suppress(StoreError):
            await store.open()
    finally:
        await store.close()


def _try_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        message = f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        raise ConfigError(message) from None


def _create_app(source: Source) -> App:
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
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_follow, args=[parent], daemon=True).start()
    try:
        return App(source)
    except ConfigError as error:  # A replacement worker, while the file is broken.
        access_log.write({"event": "config_rejected", "error": str(error)})
        time.sleep(2)
        sys.exit(1)


def _follow(parent: BaseProcess) -> None:
    """A worker stops when its parent is killed, or it would keep the port."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)

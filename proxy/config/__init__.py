"""The config: its settings, where it comes from, and the checks on it."""

from .checks import check_serving
from .settings import Config, Route, Server, StoreSettings
from .source import Source
from .values import IdSource, as_id_source, host_and_port, is_glob, is_loopback

__all__ = [
    "Config",
    "IdSource",
    "Route",
    "Server",
    "Source",
    "StoreSettings",
    "as_id_source",
    "check_serving",
    "host_and_port",
    "is_glob",
    "is_loopback",
]

"""The config: its settings, where it comes from, and the checks on it."""

from .checks import check_serving
from .settings import Auth, Config, Route, Server, StoreSettings
from .source import Loaded, Source
from .values import IdSource, as_id_source, host_and_port, is_glob, is_loopback

__all__ = [
    "Auth",
    "Config",
    "IdSource",
    "Loaded",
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

"""Reads a config from its file and the command line."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from middleware.errors import ConfigError
from middleware.stores import EncryptedStore
from middleware.support import convert, parse_duration

from .checks import check_routes
from .file import read_yaml
from .settings import Config, Server


class Loaded(NamedTuple):
    """A config with the text that it was read from, and the store that it names."""

    text: bytes | None  # None if there is no file.
    config: Config
    store: EncryptedStore  # Not yet connected.


class Source:
    """Where a config comes from: a file, which may be absent, and the flags that win over it."""

    def __init__(self, file: str | None = None, flags: dict[str, Any] | None = None) -> None:
        self.file = file
        self.flags = flags or {}
        self.path = Path(file or "config.yaml")

    @cached_property
    def loaded(self) -> Loaded:
        """The file as it was at the first use. Everyone who has this source shares the one store."""
        return self._with_store(self.read())

    def read(self) -> bytes | None:
        """The file as it is now. None if none was named and there is no ./config.yaml."""
        try:
            return self.path.read_bytes()
        except OSError as error:
            if self.file is None and isinstance(error, FileNotFoundError):
                return None
            raise ConfigError(f"{self.path}: {error.strerror}. `backscroll init` writes a config.") from None

    def load(self) -> Config:
        return self.loaded.config

    def load_settings(self) -> Config:
        """The settings alone, for a command that needs neither the store nor its driver."""
        return self._settings(self.read())

    def parse(self, text: bytes | None) -> Config:
        """The settings in a text, with every check that `loaded` makes. For trying an edit."""
        return self._with_store(text).config

    def _with_store(self, text: bytes | None) -> Loaded:
        config = self._settings(text)
        with self._naming_the_file(text):
            return Loaded(text, config, config.store.create(self.path.resolve().parent))

    def _settings(self, text: bytes | None) -> Config:
        with self._naming_the_file(text):
            config: Config = convert(read_yaml(text or b""), Config)
            flags = convert(self.flags, Server, "command line")
            for name in self.flags:
                setattr(config.server, name, getattr(flags, name))
            for name, route in config.routes.items():
                route.timeout = parse_duration(route.timeout, f"routes.{name}.timeout")
            check_routes(config)
        return config

    @contextmanager
    def _naming_the_file(self, text: bytes | None) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            if not text:
                raise
            raise ConfigError(f"{self.path}: {error}") from None

"""Notices edits to the config file."""

import asyncio
from collections.abc import Callable

from middleware.errors import ConfigError

from ..config import Config, Source, check_serving
from ..telemetry import access_log

_POLL_SECONDS = 0.4
_NEED_RESTART = ("host", "port", "workers", "history_cache")


async def watch(
    source: Source, applied: bytes | None, running: Config, apply: Callable[[Config], None]
) -> None:
    """Calls `apply` with each valid edit of the file, until it is cancelled.

    `applied` is the text that `running` was read from. It polls, since that sees a swapped mount too.
    """
    previous = applied
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            text = await asyncio.to_thread(source.read)
        except ConfigError:
            text = None
        # An editor may be half way through saving, so the text must hold still for two polls.
        is_settled = text == previous
        previous = text
        if is_settled and text != applied:
            applied = text
            _try_edit(source, text, running, apply)


def _try_edit(source: Source, text: bytes | None, running: Config, apply: Callable[[Config], None]) -> None:
    try:
        apply(_edited(source, text, running))
        access_log.write({"event": "config_reloaded"})
    except ConfigError as error:
        access_log.write({"event": "config_rejected", "error": str(error)})
    except Exception as error:  # If the watcher died, a revoked key would go on working.
        access_log.write({"event": "config_rejected", **access_log.crash_of(error)})


def _edited(source: Source, text: bytes | None, running: Config) -> Config:
    """The edited config, with the running values of the settings that need a restart."""
    if text is None or not text.strip():
        raise ConfigError(f"{source.path}: missing or empty.")
    config = source.parse(text)
    _keep_running_value(config, running, "store")
    for name in _NEED_RESTART:
        _keep_running_value(config.server, running.server, name)
    check_serving(config)
    return config


def _keep_running_value(edited: object, running: object, name: str) -> None:
    if getattr(edited, name) != getattr(running, name):
        access_log.write({"event": "restart_needed", "setting": name})
        setattr(edited, name, getattr(running, name))

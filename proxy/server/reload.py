"""Notices edits to the config file."""

import asyncio
from collections.abc import Callable

from middleware.errors import ConfigError

from ..config import Config, Source, check_serving
from ..telemetry import access_log

_POLL_SECONDS = 0.4
_FIXED = ("host", "port", "workers", "history_cache")


async def watch(
    source: Source, applied: bytes | None, running: Config, apply: Callable[[Config], None]
) -> None:
    """`applied` is the text that `running` was read from. Polling sees a swapped mount, too."""
    seen = applied
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        try:
            data = await asyncio.to_thread(source.read)
        except ConfigError:
            data = None
        # An editor may be half way through saving, so the text must hold still for two polls.
        settled, seen = data == seen, data
        if settled and data != applied:
            applied = data
            try:
                apply(_revise(source, data, running))
                access_log.write({"event": "config_reloaded"})
            except ConfigError as error:
                access_log.write({"event": "config_rejected", "error": str(error)})
            except Exception as error:  # If this task died, a revoked key would go on working.
                access_log.write({"event": "config_rejected", **access_log.crash_of(error)})


def _revise(source: Source, data: bytes | None, running: Config) -> Config:
    if not (data or b"").strip():
        raise ConfigError(f"{source.path}: missing or empty.")
    config = source.parse(data)
    fixed = [(config, running, "store"), *((config.server, running.server, name) for name in _FIXED)]
    for new, old, name in fixed:
        if getattr(new, name) != getattr(old, name):
            access_log.write({"event": "restart_needed", "setting": name})
            setattr(new, name, getattr(old, name))
    check_serving(config)
    return config

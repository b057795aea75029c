"""Refuses, as a store, a Redis that says it may lose what it has acknowledged."""

import asyncio
from contextlib import suppress

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ResponseError

from ...errors import ConfigError
from ..backend import TIMEOUT
from .client import ERRORS, Client, exchange


async def require_durability(client: Client) -> None:
    """Raise `ConfigError`, with the settings to change, if any node is set up to lose data."""
    faults_by_node = await asyncio.gather(*map(_faults, client.nodes()))
    faults = sorted({fault for faults in faults_by_node for fault in faults})
    if not faults:
        return
    where = " Do so on every node." if client.is_cluster else ""
    raise ConfigError(
        f"store.url: this Redis can lose conversations. {' '.join(faults)}{where} "
        "Or accept the loss with `store.volatile: true`."
    )


async def _faults(node: AbstractConnection) -> list[str]:
    faults = []
    try:
        with suppress(*ERRORS):  # A cluster works while one of its replicas is down.
            async with asyncio.timeout(TIMEOUT / 2):
                if await _setting(node, "appendonly", "persistence", "aof_enabled") in ("no", "0"):
                    faults.append("It has no append-only file: set `appendonly yes`.")
                policy = await _setting(node, "maxmemory-policy", "memory", "maxmemory_policy")
                if policy.startswith("allkeys-"):
                    faults.append(f"It evicts by {policy}: set `maxmemory-policy noeviction`.")
    finally:
        await node.disconnect(nowait=True)
    return faults


async def _setting(node: AbstractConnection, config_name: str, info_section: str, info_name: str) -> str:
    """A setting's value from CONFIG or else from INFO. Empty if both are disabled, as hosts often do."""
    with suppress(ResponseError):
        if name_and_value := await exchange(node, "CONFIG", "GET", config_name):
            return str(name_and_value[1].decode())
    with suppress(ResponseError):
        info: bytes = await exchange(node, "INFO", info_section)
        for line in info.decode().splitlines():
            name, _, value = line.partition(":")
            if name == info_name:
                return value
    return ""

"""What the commands that go straight to the store have in common."""

import asyncio
import os
import signal
from argparse import Namespace
from collections.abc import Awaitable, Callable

from middleware.errors import ApiError
from middleware.history import NO_TENANT, check_id
from middleware.memory import Memory
from middleware.stores import Key, Store

from ..config import Config, Source
from ..config.settings import StoreSettings
from ..transfer.bulk import each
from .terminal import CommandError


def with_memory(
    command: Callable[[Namespace, Config, Memory], Awaitable[None]],
) -> Callable[[Namespace], None]:
    """A command that runs with the config's store open."""

    async def run(arguments: Namespace) -> None:
        _, config, store = Source(arguments.config).loaded
        check_reachable(config.store)
        try:
            await store.open()
            await command(arguments, config, Memory(store, config.store.seconds))
        finally:
            await store.close()

    def start(arguments: Namespace) -> None:
        # asyncio would put Ctrl-C off until a blocked read or write ends. Every store survives a kill.
        handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            asyncio.run(run(arguments))
        finally:
            signal.signal(signal.SIGINT, handler)

    return start


def check_reachable(settings: StoreSettings) -> None:
    if settings.url.startswith("memory:"):
        raise CommandError("store.url: memory:// exists only inside the server. Use its API instead.")


def conversation_id(text: str) -> str:
    try:
        return check_id(os.fsencode(text))
    except ApiError as error:
        raise CommandError(str(error).replace(" (X-Conversation-Id)", "")) from None


async def tenants(store: Store, only: str | None) -> list[str]:
    return [only] if only else sorted(set(await store.tenants()) - {NO_TENANT})


async def find(store: Store, id: str, tenant: str | None) -> list[Key]:
    """The conversations with this id: at least one."""

    async def existing(key: Key) -> Key | None:
        return key if (await store.tail(key, 0, 0))[0] else None

    id = conversation_id(id)
    keys = [Key(name, id) for name in await tenants(store, tenant)]
    if found := [key async for key in each(existing, keys) if key]:
        return found
    owner = f" in tenant `{tenant}`" if tenant else ""
    raise CommandError(f"There is no conversation `{id}`{owner}. `backscroll list` shows what there is.")

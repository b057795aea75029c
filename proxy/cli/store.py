"""What the commands that go straight to the store have in common."""

import asyncio
import os
import signal
from argparse import Namespace
from collections.abc import Awaitable, Callable

from middleware.errors import ApiError
from middleware.history import NO_TENANT, check_id, check_user
from middleware.memory import Memory
from middleware.stores import Key
from middleware.support import each

from ..config import Config, Source, StoreSettings
from .terminal import CommandError

_SEE_LIST = "`backscroll list` shows what there is."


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
    return _checked(check_id, text, "X-Conversation-Id")


def user_id(given: str | None) -> str:
    """Empty only if the option is absent. A blank one, as from an unset variable, never means everyone."""
    return "" if given is None else _checked(check_user, given, "X-User-Id")


def _checked(check: Callable[[bytes], str], text: str, header: str) -> str:
    try:
        return check(os.fsencode(text))
    except ApiError as error:
        raise CommandError(str(error).replace(f" ({header})", "")) from None


async def tenants(memory: Memory, only: str | None, user: str = "") -> list[str]:
    """The tenants that a command covers. With a user, those that have that user: at least one."""

    async def with_user(tenant: str) -> str | None:
        return tenant if await memory.catalog.has_user(tenant, user) else None

    names = [only] if only else sorted(set(await memory.store.tenants()) - {NO_TENANT})
    if not user:
        return names
    if found := [name async for name in each(with_user, names) if name]:
        return found
    raise CommandError(f"Nothing is stored of user `{user}`{_within(only)}. {_SEE_LIST}")


async def find(memory: Memory, id: str, tenant: str | None, user: str = "") -> list[Key]:
    """The conversations with this id, and with this owner if one is given: at least one."""

    async def existing(key: Key) -> Key | None:
        head, _ = await memory.store.tail(key, 0, 0)
        return key if head and user in ("", head.user) else None

    id = conversation_id(id)
    keys = [Key(name, id) for name in await tenants(memory, tenant, user)]
    if found := [key async for key in each(existing, keys) if key]:
        return found
    owner = f" of user `{user}`" if user else ""
    raise CommandError(f"There is no conversation `{id}`{owner}{_within(tenant)}. {_SEE_LIST}")


def _within(tenant: str | None) -> str:
    return f" in tenant `{tenant}`" if tenant else ""

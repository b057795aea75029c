"""The encrypt command."""

import asyncio
from argparse import Namespace

from msgspec.structs import replace
from tqdm import tqdm

from middleware.history import NO_TENANT
from middleware.stores import UNENCRYPTED, EncryptedStore, Key, Renewal
from middleware.support import each

from ..config import Source
from ..transfer.export import every_key
from .store import check_reachable
from .terminal import CommandError, remark, say

_AT_ONCE = 8  # Logs. More would keep a server's own writes waiting.


def encrypt(arguments: Namespace) -> None:
    source = Source(arguments.config)
    settings = source.load().store
    check_reachable(settings)
    # With no ttl, because an expired conversation keeps its text until it is swept.
    store = replace(settings, ttl=None).create(source.path.resolve().parent)
    if not store.keyring.names:
        raise CommandError("Set store.encryption_keys first. Make a key with `openssl rand -base64 32`.")
    asyncio.run(_encrypt(store))


async def _encrypt(store: EncryptedStore) -> None:
    first_key, *other_keys = store.keyring.names
    try:
        await store.open()
        renewal = await _renew_all(store, "Rewriting")
        is_still_written = False
        if renewal.renewed:
            say(f"Rewrote {_counts(renewal)}.")
            renewal = await _renew_all(store, "Checking")
            is_still_written = bool(renewal.renewed)
        # A delete finishes the erasing of old text, if an earlier run was stopped short of that.
        await store.delete(Key(NO_TENANT, "nothing"))
    finally:
        await store.close()

    for key, error in renewal.unreadable.items():
        remark(f"Tenant `{key.tenant}`: {error}" if key.tenant else f"Vectors: {error}")
    if is_still_written:
        raise CommandError(
            f"A second pass found and rewrote {_counts(renewal)}. Some server still has another key first. "
            "Restart it with this config, and run this again before you remove a key."
        )
    if renewal.unreadable:
        raise CommandError(
            "The records that cannot be read were left as they are. Add the key that they need, or delete "
            "their conversations, and run this again."
        )
    say(f"All {renewal.current:,} records are {_under(first_key)}.")
    if other_keys:
        say("If every server has been restarted with this config, you can remove all but its first entry.")


async def _renew_all(store: EncryptedStore, title: str) -> Renewal:
    renewal = Renewal(store)
    async with every_key(store, await store.tenants()) as (keys, count):
        with tqdm(desc=title, total=count, unit=" logs", leave=False, disable=None) as bar:  # On a terminal.
            async for _ in each(renewal.renew, keys, at_once=_AT_ONCE):
                bar.update()
    return renewal


def _counts(renewal: Renewal) -> str:
    return " and ".join(
        f"{count:,} {'record that was' if count == 1 else 'records that were'} {_under(name)}"
        for name, count in sorted(renewal.renewed.items())
    )


def _under(name: str) -> str:
    return name if name == UNENCRYPTED else f"under key {name}"

import asyncio
import secrets
import subprocess
import time

from middleware.errors import StoreError
from middleware.stores import Head, Key

KEY = Key("acme", "chat")


def now():
    return time.time_ns() // 1000


def record(text):
    return b'{"text":"%b"}' % str(text).encode()


def following(head, count=1, updated=None):
    """The head after `count` more records. None starts a conversation."""
    updated = updated or now()
    head = head or Head(secrets.randbits(53), 0, 0, updated, updated)
    return Head(head.generation, head.length + count, head.turns + 1, head.created, updated)


async def write(store, key, *records, updated=None):
    head, _ = await store.tail(key, 0, 0)
    head = following(head, len(records), updated)
    assert await store.append(key, head, records)
    return head


async def everything(store, key=KEY):
    return (await store.tail(key, 0, 10**6))[1]


async def insist(store, key, *records):
    """Append as the memory layer does: after a refusal or a failure, look before trying again."""
    while True:
        try:
            head, stored = await store.tail(key, 0, 10**6)
            if records[0] in stored or await store.append(key, following(head, len(records)), records):
                return
        except StoreError:
            await asyncio.sleep(0.05)


async def eventually(condition, timeout=15):
    async with asyncio.timeout(timeout):
        while not await condition():
            await asyncio.sleep(0.05)


def on_disk(folder):
    """Read by another process: closing a SQLite file here would drop this process's locks on it."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout

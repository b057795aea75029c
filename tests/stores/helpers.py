import asyncio
import base64
import resource
import secrets
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import redis

from middleware.errors import StoreError
from middleware.stores import Head, Key
from tests.loopback import eventually

KEY = Key("acme", "chat")
FORMAT_1 = Path(__file__).parents[1] / "data/format1"


def now():
    return time.time_ns() // 1000


def record(text):
    return b'{"text":"%b"}' % str(text).encode()


def following(head, count=1, updated=None, user=""):
    """The head after `count` more records. None starts a conversation."""
    updated = updated or now()
    head = head or Head(secrets.randbits(53), 0, 0, updated, updated)
    return Head(
        head.generation, head.length + count, head.turns + 1, head.created, updated, user or head.user
    )


async def write(store, key, *records, updated=None, user=""):
    head, _ = await store.tail(key, 0, 0)
    head = following(head, len(records), updated, user)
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


async def eventually_awaited(condition):
    """`eventually`, for a condition that is a coroutine function."""
    loop = asyncio.get_running_loop()
    await asyncio.to_thread(eventually, lambda: asyncio.run_coroutine_threadsafe(condition(), loop).result())


def on_disk(folder):
    """Read by another process: closing a SQLite file here would drop this process's locks on it."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    read = subprocess.run(["cat", *files], capture_output=True, check=False)
    if not all(path.exists() for path in files):  # The store removed one meanwhile.
        return on_disk(folder)
    read.check_returncode()
    return read.stdout


def everything_kept(target, folder):
    """All the bytes of a store's files, rows or keys, its cache's included."""
    kept = on_disk(folder) if target.name in ("sqlite", "file") else b""
    if target.url.startswith("postgresql"):
        query = "SELECT encode(body, 'escape') FROM backscroll_records"
        kept += target.server.sql(query, target.database).encode()
    if target.url.startswith("mysql"):
        kept += target.server.sql("SELECT body FROM backscroll_records", target.database).encode()
    if url := target.url if target.name == "redis" else target.cache:
        with redis.Redis.from_url(url) as client:
            for name in client.scan_iter(_type="list"):
                kept += b"".join(client.lrange(name, 0, -1))
    return kept


def new_key():
    return base64.b64encode(secrets.token_bytes(32)).decode()


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

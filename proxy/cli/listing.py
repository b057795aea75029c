"""The list and search commands."""

import sys
from argparse import Namespace
from collections.abc import AsyncIterator, Callable

from middleware.history import Filter, describe, walk
from middleware.memory import Memory
from middleware.support import Json, dumps

from ..config import Config
from .store import tenants, user_id, with_memory
from .terminal import CommandError, local_time, remark, say, say_json

_ID_WIDTH = 36  # That of a UUID. Rows are printed as they come, so the widest is not known.
_PAGE = 100


@with_memory
async def list_(arguments: Namespace, _: Config, memory: Memory) -> None:
    async def rows(tenant: str, user: str) -> AsyncIterator[Json]:
        async for key, head in walk(memory.store, tenant, user):
            yield describe(key.id, head)

    if not await _print_rows(arguments, memory, rows):
        remark("There are no conversations.")


@with_memory
async def search(arguments: Namespace, _: Config, memory: Memory) -> None:
    words = " ".join(arguments.words)
    if not words.strip():
        raise CommandError("Give a word to search for.")

    unreadable = []

    async def rows(tenant: str, user: str) -> AsyncIterator[Json]:
        after = None
        while True:
            found, after = await memory.catalog.page(Filter(tenant, user, words=words), _PAGE, after)
            for row in found:
                if error := row.get("error"):
                    unreadable.append(f"`{row['id']}` of tenant `{tenant}`: {error['message']}")
                else:
                    yield row
            sys.stdout.flush()  # The next match may be a long way off.
            if not after:
                return

    count = await _print_rows(arguments, memory, rows)
    if unreadable:
        raise CommandError(f"{len(unreadable):,} could not be searched, such as {unreadable[0]}")
    if not count:
        remark("No conversation has all of these words.")


async def _print_rows(
    arguments: Namespace, memory: Memory, rows: Callable[[str, str], AsyncIterator[Json]]
) -> int:
    """Prints what `rows` gives for each tenant and the user, and returns how many there were."""
    user = user_id(arguments.user)
    names = await tenants(memory, arguments.tenant, user)
    tenant_width = max(map(len, ["TENANT", *names]))

    def say_line(active: str, turns: object, tenant: str, id: str, owner: str | None) -> None:
        say(f"{active:16}  {turns:>6}  {tenant:{tenant_width}}  {id:{_ID_WIDTH}}  {owner or ''}".rstrip(" "))

    count = 0
    for tenant in names:
        async for row in rows(tenant, user):
            count += 1
            if arguments.json:
                say_json(dumps({"id": row["id"], "tenant": tenant} | row) + b"\n")
                continue
            if count == 1:
                say_line("ACTIVE", "TURNS", "TENANT", "ID", "USER")
            say_line(local_time(row["updated_at"]), row["turns"], tenant, row["id"], row["user"])
            if preview := row.get("preview"):
                say(f"    {preview}")
    return count

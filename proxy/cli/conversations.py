"""Commands that list, show and delete conversations."""

from argparse import Namespace
from collections.abc import AsyncIterator
from datetime import datetime

from msgspec import MsgspecError

from middleware.history import Conversation, describe
from middleware.memory import Memory
from middleware.messages import calls_of, media_of, signature_of, text_of
from middleware.stores import Head, Key, Store
from middleware.support import Json, dumps

from ..config import Config
from ..transfer.bulk import listing
from .store import find, tenants, with_memory
from .terminal import CommandError, remark, say, say_json


@with_memory
async def list_(arguments: Namespace, _: Config, memory: Memory) -> None:
    names = await tenants(memory.store, arguments.tenant)
    tenant_width = max(map(len, ["TENANT", *names]))
    row = f"{{:16}}  {{:>6}}  {{:{tenant_width}}}  {{}}".format
    count = 0
    for tenant in names:
        async for id, head in listing(memory.store, tenant):
            if arguments.json:
                say_json(dumps(_describe(Key(tenant, id), head)) + b"\n")
            else:
                if not count:
                    say(row("ACTIVE", "TURNS", "TENANT", "ID"))
                say(row(_time(head.updated // 10**6), head.turns, tenant, id))
            count += 1
    if not count:
        remark("There are no conversations.")


@with_memory
async def show(arguments: Namespace, _: Config, memory: Memory) -> None:
    key = await _only(memory.store, arguments)
    try:
        conversation = await memory.conversation(key)
        write = _show_json if arguments.json else _show_text
        await write(await _about(conversation), conversation.messages(superseded=arguments.all))
    except (ValueError, MsgspecError):
        raise CommandError(
            f"`{key.id}` has a damaged record. `backscroll export` prints it as it is."
        ) from None


@with_memory
async def delete(arguments: Namespace, _: Config, memory: Memory) -> None:
    key = await _only(memory.store, arguments)
    await memory.erase(key)
    say(f"Deleted `{key.id}` of tenant `{key.tenant}`.")


async def _only(store: Store, arguments: Namespace) -> Key:
    key, *others = keys = await find(store, arguments.id, arguments.tenant)
    if others:
        owners = ", ".join(key.tenant for key in keys)
        raise CommandError(f"Several tenants have `{key.id}`: {owners}. Choose one with --tenant.")
    return key


def _describe(key: Key, head: Head) -> Json:
    return {"id": key.id, "tenant": key.tenant} | describe(key.id, head)


async def _about(conversation: Conversation) -> Json:
    if not conversation.head:
        raise CommandError(f"`{conversation.key.id}` has just been deleted.")
    summary = await conversation.summary()
    return _describe(conversation.key, conversation.head) | {
        "metadata": await conversation.metadata(),
        "system": "\n\n".join(map(text_of, await conversation.system_prompt())) or None,
        "summary": {"text": summary.text, "turns": summary.turn} if summary else None,
    }


async def _show_json(about: Json, messages: AsyncIterator[Json]) -> None:
    say_json(dumps(about)[:-1] + b',"messages":[')
    separator = b"\n"
    async for message in messages:
        say_json(separator + dumps(message))
        separator = b",\n"
    say_json(b"\n]}\n")


async def _show_text(about: Json, messages: AsyncIterator[Json]) -> None:
    say("{id} (tenant {tenant}, turns: {turns})".format_map(about))
    if metadata := about["metadata"]:
        _section("metadata", [f"{name}: {value}" for name, value in metadata.items()])
    if about["system"]:
        _section("system", [about["system"]])
    if summary := about["summary"]:
        _section(f"summary of turns 1 to {summary['turns']}", [summary["text"]])
    async for message in messages:
        status = "" if message["status"] == "complete" else f", {message['status']}"
        body = [text_of(message), *(f"[{part['type']}]" for part in media_of(message))]
        body += ["[calls {}({})]".format(*signature_of(call)) for call in calls_of(message)]
        _section(f"{message['role']} (turn {message['turn']}, {_time(message['created_at'])}{status})", body)


def _section(title: str, texts: list[str]) -> None:
    """Texts are indented, so that none can pass for a title."""
    say("\n".join(["", title, *("    " + text.replace("\n", "\n    ") for text in texts if text)]))


def _time(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"

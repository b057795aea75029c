"""The show and delete commands."""

from argparse import Namespace
from collections.abc import AsyncIterator

from msgspec import MsgspecError

from middleware.history import Actor, Conversation, walk
from middleware.memory import Memory
from middleware.messages import calls_of, media_of, signature_of, text_of
from middleware.stores import Key
from middleware.support import Json, dumps

from ..config import Config
from .store import find, tenants, user_id, with_memory
from .terminal import CommandError, local_time, say, say_json


@with_memory
async def show(arguments: Namespace, _: Config, memory: Memory) -> None:
    key = await _only_key(memory, arguments)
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
    user = user_id(arguments.user)
    if arguments.id is not None:
        key = await _only_key(memory, arguments, user)
        await memory.erase(key, Actor(key.tenant, user))
        say(f"Deleted `{key.id}` of tenant `{key.tenant}`.")
    elif user:
        await _delete_user(memory, arguments, user)
    else:
        raise CommandError("Name a conversation, or a user with --user.")


async def _delete_user(memory: Memory, arguments: Namespace, user: str) -> None:
    """The same id in two tenants may be two people, so it is never erased from both at once."""
    tenant = _only_tenant(await tenants(memory, arguments.tenant, user), f"user `{user}`")
    count = sum([1 async for _ in walk(memory.store, tenant, user)])
    await memory.erase_user(tenant, user)
    say(f"Deleted user `{user}` of tenant `{tenant}`, with any note. Conversations: {count:,}.")


async def _only_key(memory: Memory, arguments: Namespace, user: str = "") -> Key:
    keys = await find(memory, arguments.id, arguments.tenant, user)
    id = keys[0].id
    return Key(_only_tenant([key.tenant for key in keys], f"`{id}`"), id)


def _only_tenant(names: list[str], what: str) -> str:
    if len(names) > 1:
        raise CommandError(f"Several tenants have {what}: {', '.join(names)}. Choose one with --tenant.")
    return names[0]


async def _about(conversation: Conversation) -> Json:
    if not conversation.head:
        raise CommandError(f"`{conversation.key.id}` has just been deleted.")
    summary = await conversation.summary()
    key = conversation.key
    return {
        "id": key.id,
        "tenant": key.tenant,
        **conversation.describe(),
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
    owner = f", user {about['user']}" if about["user"] else ""
    say(f"{about['id']} (tenant {about['tenant']}{owner}, turns: {about['turns']})")
    if usage := _usage(about):
        _section("usage", usage)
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
        _section(
            f"{message['role']} (turn {message['turn']}, {local_time(message['created_at'])}{status})", body
        )


def _usage(about: Json) -> list[str]:
    counts = about["usage"] | {"replies_without_usage": about["replies_without_usage"]}
    return [f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items() if count]


def _section(title: str, texts: list[str]) -> None:
    """Texts are indented, so that none can pass for a title."""
    say("\n".join(["", title, *("    " + text.replace("\n", "\n    ") for text in texts if text)]))

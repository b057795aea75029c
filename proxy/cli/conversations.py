"""Commands that list, show and delete conversations."""

from argparse import Namespace
from collections.abc import AsyncIterator
from datetime import datetime

from msgspec import MsgspecError

from middleware.api.transcript import messages_of
from middleware.history.log import Log
from middleware.history.logs import Logs
from middleware.history.records import System
from middleware.messages import calls_of, media_of, signature_of, text_of
from middleware.stores import Head, Key, Store
from middleware.support.json import Json, dumps

from ..config import Config
from ..transfer.bulk import listing
from .store import find, tenants, with_store
from .terminal import CommandError, remark, say, say_json


@with_store
async def list_(arguments: Namespace, _: Config, store: Store) -> None:
    names, count = await tenants(store, arguments.tenant), 0
    row = f"{{:16}}  {{:>6}}  {{:{max(map(len, ['TENANT', *names]))}}}  {{}}".format
    for tenant in names:
        async for id, head in listing(store, tenant):
            if arguments.json:
                say_json(dumps(_describe(Key(tenant, id), head)) + b"\n")
            else:
                if not count:
                    say(row("ACTIVE", "TURNS", "TENANT", "ID"))
                say(row(_time(head.updated // 10**6), head.turns, tenant, id))
            count += 1
    if not count:
        remark("There are no conversations.")


@with_store
async def show(arguments: Namespace, _: Config, store: Store) -> None:
    key = await _only(store, arguments)
    try:
        log = await Logs(store).load(key)
        await (_show_json if arguments.json else _show_text)(await _about(log), _messages(log, arguments.all))
    except (ValueError, MsgspecError):
        raise CommandError(
            f"`{key.id}` has a damaged record. `backscroll export` prints it as it is."
        ) from None


@with_store
async def delete(arguments: Namespace, _: Config, store: Store) -> None:
    key = await _only(store, arguments)
    await store.delete(key)
    say(f"Deleted `{key.id}` of tenant `{key.tenant}`.")


async def _only(store: Store, arguments: Namespace) -> Key:
    key, *others = keys = await find(store, arguments.id, arguments.tenant)
    if others:
        owners = ", ".join(key.tenant for key in keys)
        raise CommandError(f"Several tenants have `{key.id}`: {owners}. Choose one with --tenant.")
    return key


def _describe(key: Key, head: Head) -> Json:
    times = {"created_at": head.created // 10**6, "updated_at": head.updated // 10**6}
    return {"id": key.id, "tenant": key.tenant, **times, "turns": head.turns}


async def _about(log: Log) -> Json:
    if not log.head:
        raise CommandError(f"`{log.key.id}` has just been deleted.")
    state = log.state
    system = (await log.note(state.system, System)).messages if state.system else []
    _, summary = await log.summary(log.length, log.last.turn + 1)
    return _describe(log.key, log.head) | {
        "metadata": await log.note(state.metadata, dict[str, str]) if state.metadata else {},
        "system": "\n\n".join(map(text_of, system)) or None,
        "summary": {"text": summary.text, "turns": summary.turn} if summary else None,
    }


async def _messages(log: Log, superseded: bool) -> AsyncIterator[Json]:
    live = iter(await log.live())
    upcoming = next(live, 0)
    async for entry in log.scan():
        if is_live := entry.seq == upcoming:
            upcoming = next(live, 0)
        for message in messages_of(entry, is_live) if is_live or superseded else ():
            yield message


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

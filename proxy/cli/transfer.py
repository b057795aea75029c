"""The export and import commands."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from middleware.history import DEFAULT_TENANT
from middleware.memory import Memory
from middleware.stores import Key

from ..config import Config
from ..transfer import export as exporting
from ..transfer.exported import is_export
from ..transfer.importer import Importer, Overtaken
from ..transfer.plain import read_messages
from ..transfer.verify import BadFile
from .store import conversation_id, find, tenants, with_memory
from .terminal import CommandError, complain, remark, safe, say, say_json


@with_memory
async def export(arguments: Namespace, _: Config, memory: Memory) -> None:
    store = memory.store
    keys = [key for id in arguments.ids for key in await find(store, id, arguments.tenant)]
    on_screen = sys.stdout.isatty()
    output = say_json if on_screen else sys.stdout.buffer.write
    with _bar("Exporting", " lines", hidden=on_screen) as bar:

        def write(lines: list[bytes]) -> None:
            output(b"\n".join([*lines, b""]))
            bar.update(len(lines))

        if keys:
            await exporting.export(store, dict.fromkeys(keys), write)
        else:
            await exporting.export_tenants(store, await tenants(store, arguments.tenant), write)


@with_memory
async def import_(arguments: Namespace, config: Config, memory: Memory) -> None:
    if arguments.id is not None and len(arguments.files) > 1:
        raise CommandError("--id names one conversation, so it takes one file.")
    importer, failed = Importer(memory, config.store.seconds, arguments.expired), 0
    for name in arguments.files:
        try:
            await _import_file(importer, name, arguments, config)
        except (BadFile, CommandError, Overtaken, OSError) as error:
            problem = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else error
            outcome = "" if isinstance(error, Overtaken | OSError) else " Nothing was imported from it."
            complain(f"{'standard input' if name == '-' else name}: {problem}{outcome}")
            failed += 1
    if failed < len(arguments.files):
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in importer.outcomes.items())
        say(f"Conversations: {counts or 'none'}.")
    if (served := _served(config)) and (others := sorted(importer.tenants.difference(served))):
        remark(f"No key in this config opens the conversations of: {', '.join(others)}.")
    if failed:
        sys.exit(1)


async def _import_file(importer: Importer, name: str, arguments: Namespace, config: Config) -> None:
    with _bar(Path(name).name, " records") as bar:

        def progress(added: int, total: int) -> None:
            if bar.total is None:
                bar.reset(total)
            bar.update(added)

        lines, start = _lines(name, bar), []
        for line in lines:
            start.append(line)
            if line.strip():
                break
        if start and is_export(start[-1]):
            if arguments.id is not None:
                raise CommandError("An export names its own conversations, so --id does not apply.")
            return await importer.add_export(chain(start, lines), arguments.tenant, progress)
        messages = read_messages(b"".join(chain(start, lines)).decode())
        await importer.add_messages(messages, _key(name, arguments, config), progress)


def _lines(name: str, bar: "tqdm[NoReturn]") -> Iterator[bytes]:
    source = sys.stdin.fileno() if name == "-" else name
    # Bytes that are not UTF-8 are let through, to be refused once their line is known.
    with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=name != "-") as text:
        for number, line in enumerate(text, 1):
            try:
                yield line.encode()
            except UnicodeEncodeError:
                raise BadFile(f"line {number}: It is not UTF-8. Save the file as UTF-8.") from None
            bar.update()


def _key(name: str, arguments: Namespace, config: Config) -> Key:
    if name == "-" and arguments.id is None:
        raise CommandError("Name the conversation with --id.")
    served = [arguments.tenant] if arguments.tenant else _served(config)
    if len(served) != 1:
        raise CommandError(f"Say whose it is with --tenant{': ' * bool(served)}{', '.join(served)}.")
    return Key(served[0], conversation_id(Path(name).stem if arguments.id is None else arguments.id))


def _served(config: Config) -> list[str]:
    """The tenants that a config serves. With `forward` there is no telling."""
    return [] if config.auth.forward else list(config.auth.keys) or [DEFAULT_TENANT]


def _bar(title: str, unit: str, hidden: bool = False) -> "tqdm[NoReturn]":
    shown = sys.stderr.isatty() and not hidden
    return tqdm(desc=safe(title), unit=unit, unit_scale=True, leave=False, disable=not shown)

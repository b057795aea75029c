"""The export and import commands."""

import sys
from argparse import Namespace
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from middleware.history import DEFAULT_TENANT
from middleware.memory import Memory

from ..config import Config
from ..transfer import export as exporting
from ..transfer.importer import Advance, Importer, Overtaken, Report
from ..transfer.reader import Names
from ..transfer.source import open_source
from ..transfer.verify import BadFile
from .store import conversation_id, find, tenants, user_id, with_memory
from .terminal import CommandError, complain, remark, safe, say, say_json


@with_memory
async def export(arguments: Namespace, _: Config, memory: Memory) -> None:
    user = user_id(arguments.user)
    keys = [key for id in arguments.ids for key in await find(memory, id, arguments.tenant, user)]
    on_screen = sys.stdout.isatty()
    output = say_json if on_screen else sys.stdout.buffer.write
    with _bar("Exporting", " lines", hidden=on_screen) as bar:

        def write(lines: list[bytes]) -> None:
            output(b"\n".join([*lines, b""]))
            bar.update(len(lines))

        if keys:
            await exporting.export(memory, dict.fromkeys(keys), write)
        else:
            await exporting.export_tenants(memory, await tenants(memory, arguments.tenant, user), write, user)


@with_memory
async def import_(arguments: Namespace, config: Config, memory: Memory) -> None:
    if arguments.id is not None and len(arguments.files) > 1:
        raise CommandError("--id names the conversations of one file, so it takes one file.")
    user = user_id(arguments.user)
    importer = Importer(memory, config.store.seconds, arguments.expired)
    outcomes: Counter[str] = Counter()
    note_outcomes: Counter[str] = Counter()
    refused, has_conflicts = 0, False
    for name in arguments.files:
        label = "standard input" if name == "-" else name
        try:
            report = await _import_file(importer, name, user, arguments, config)
        except (BadFile, CommandError, Overtaken, OSError) as error:
            problem = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else error
            outcome = "" if isinstance(error, Overtaken | OSError) else " Nothing was imported from it."
            complain(f"{label}: {problem}{outcome}")
            refused += 1
            continue
        outcomes += report.outcomes
        note_outcomes += report.note_outcomes
        for what, count in report.left_out.most_common():
            remark(f"{label}: left out {what}: {count:,}")
        for text in report.remarks:
            remark(f"{label}: {text}")
        for conflict in report.conflicts:
            complain(f"{label}: {conflict}")
            has_conflicts = True
    if refused < len(arguments.files):
        say(f"Conversations: {_counts(outcomes) or 'none'}.")
    if note_outcomes:
        say(f"Notes: {_counts(note_outcomes)}.")
    if (served := _served(config)) and (others := sorted(importer.tenants.difference(served))):
        remark(f"No key in this config opens the conversations of: {', '.join(others)}.")
    if refused or has_conflicts:
        sys.exit(1)


async def _import_file(
    importer: Importer, name: str, user: str, arguments: Namespace, config: Config
) -> Report:
    tenant, id = arguments.tenant, arguments.id
    names = Names(tenant, id, user, partial(_only_tenant, tenant, config), partial(_only_id, id, name))
    with ExitStack() as bars, open_source(sys.stdin.fileno() if name == "-" else name) as source:

        def progress(stage: str, total: int, unit: str) -> Advance:
            bars.close()
            return bars.enter_context(_bar(f"{Path(name).name}: {stage}", unit, total)).update

        return await importer.add(source, names, progress)


def _counts(outcomes: Counter[str]) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.items())


def _only_tenant(given: str | None, config: Config) -> str:
    served = [given] if given else _served(config)
    if len(served) != 1:
        raise CommandError(f"Say whose it is with --tenant{': ' * bool(served)}{', '.join(served)}.")
    return served[0]


def _only_id(given: str | None, name: str) -> str:
    if name == "-" and given is None:
        raise CommandError("Name the conversation with --id.")
    return conversation_id(Path(name).stem if given is None else given)


def _served(config: Config) -> list[str]:
    """The tenants that a config serves. With `forward` there is no telling."""
    return [] if config.auth.forward else list(config.auth.keys) or [DEFAULT_TENANT]


def _bar(title: str, unit: str, total: int = 0, hidden: bool = False) -> "tqdm[NoReturn]":
    shown = sys.stderr.isatty() and not hidden
    return tqdm(
        desc=safe(title), total=total or None, unit=unit, unit_scale=True, leave=False, disable=not shown
    )

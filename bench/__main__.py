"""Measures Backscroll against a mock provider on loopback. Run it on a machine that is otherwise idle."""

import argparse
import os
import platform
import sys
import time
from importlib import import_module
from pathlib import Path

import msgspec
import uvloop

from .lab import Failure, Lab
from .report import Table

SUITES = [
    "peer",
    "smg",
    "ways",
    "scale",
    "caches",
    "agent",
    "backends",
    "recall",
    "users",
    "user_recall",
    "load",
    "grid",
]
OTHERS = "Each of bench.soak, bench.stores, bench.summaries and bench.transfer is a command of its own."


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__, epilog=OTHERS)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"the suites to run: {', '.join(SUITES)} (default: all)")
    add("--quick", action="store_true", help="few and short rounds: shows that it works, with rough figures")
    add("--peer", type=Path, metavar="PATH", help="the LiteLLM proxy's environment (default: .venv-peer)")
    add("--smg", type=Path, metavar="PATH", help="SMG's environment (default: .venv-smg)")
    add("--locomo", type=Path, metavar="FILE", help="LoCoMo's JSON file, to measure evidence recall")
    add("--beam", type=Path, metavar="FILE", help="BEAM's chats, as bench/datasets.py describes, likewise")
    add("--embeddings", nargs=2, metavar=("URL", "MODEL"), help="also measure recall with this model")
    add("--json", type=Path, metavar="FILE", help="save the figures")
    add("--chart", type=Path, metavar="FILE", help="draw the peer suite's chart, as in docs/performance.svg")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SUITES):
        parser.error(f"no suite is called {unknown.pop()}; choose from {', '.join(SUITES)}")
    return options


async def main(options: argparse.Namespace) -> None:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    setting = f"{machine}, Python {platform.python_version()}" + ", quick run" * options.quick
    print(setting, end="\n\n")
    results: dict[str, list[Table]] = {}
    for name in options.names or SUITES:
        began = time.monotonic()
        async with Lab(options) as lab:
            async for table in import_module(f"bench.{name}").run(lab):
                print(table, flush=True)
                results.setdefault(name, []).append(table)
        print(f"{name} took {time.monotonic() - began:.0f} s\n", file=sys.stderr)
        if options.json:
            options.json.write_bytes(msgspec.json.format(msgspec.json.encode({"setting": setting} | results)))


if __name__ == "__main__":
    try:
        uvloop.run(main(parse()))
    except Failure as failure:
        sys.exit(f"bench: {failure}")

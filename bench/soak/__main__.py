"""Runs the soak in three equal parts. The key is rotated in the first, and the caches fill in the second."""

import argparse
import asyncio
import sys
import time
from collections.abc import Awaitable
from random import Random

import uvloop

from tests.servers import SERVERS, MissingServer

from ..ballast import Ballast
from ..lab import Failure, Lab, watched
from . import __doc__ as purpose
from . import checks
from .cluster import Cluster
from .desk import Desk
from .traffic import Traffic

_IDLE_SECONDS = 9  # In which idle connections close.


async def main(options: argparse.Namespace) -> bool:
    async with Lab(options) as lab:
        random, part = Random(options.seed), options.seconds / 3
        database = lab.enter_context(SERVERS[options.store]())
        cluster = Cluster(lab, await lab.provider("bench.soak.witness"), database, random)
        await cluster.start()
        fresh = checks.size_of(cluster)
        traffic, ballast = Traffic(cluster, random), Ballast(cluster.any_replica, random)
        desk = Desk(cluster, traffic, random)
        await traffic.sign_in()

        async def run_part(*more: Awaitable[None]) -> None:
            stop, deadline = asyncio.Event(), time.monotonic() + part

            async def operate() -> None:
                faults = cluster.edit_configs(deadline), cluster.restart_store(deadline)
                await asyncio.gather(asyncio.sleep(part), *faults, *more)
                stop.set()

            await asyncio.gather(operate(), traffic.run(stop), desk.run(stop), ballast.run(stop))

        async def size_after_part() -> checks.Size:
            await run_part()
            await asyncio.sleep(_IDLE_SECONDS)
            return checks.size_of(cluster)

        await run_part(cluster.rotate_key(after=part / 4))
        async with watched(cluster.replicas[0]), watched(cluster.replicas[1]):
            before = ballast.requests
            warm = await size_after_part()
            were_caches_full = ballast.requests - before >= Ballast.ENOUGH
            end = await size_after_part()

        print(await checks.what_happened(cluster, traffic, desk, ballast))
        tables = [await checks.data(cluster, traffic, desk)]
        tables.append(await checks.processes(cluster, fresh, warm, end, were_caches_full))
        print(*tables, sep="\n")
        return not any(table.missed for table in tables)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=purpose)
    parser.add_argument("--seconds", type=float, default=600, help="of traffic (default: 600)")
    parser.add_argument("--store", choices=["postgresql", "redis", "mysql"], default="postgresql")
    parser.add_argument("--seed", type=int, default=0)
    try:
        sys.exit(0 if uvloop.run(main(parser.parse_args())) else 1)
    except (Failure, MissingServer) as failure:
        sys.exit(f"soak: {failure}")

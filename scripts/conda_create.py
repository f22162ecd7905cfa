"""`conda_create.py PREFIX SPEC...`: make a conda-forge environment where there is no conda."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def create(prefix: str, *specs: str) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


asyncio.run(create(*sys.argv[1:]))

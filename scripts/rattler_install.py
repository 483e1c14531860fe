"""Installs conda-forge packages where there is no conda. Usage: PREFIX PACKAGE..."""

import asyncio
import sys

import rattler


async def install(prefix: str, packages: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))

"""Installs conda-forge packages where there is no conda. Usage: PREFIX PACKAGE..."""

import asyncio
import sys

import rattler


async def install(prefix: str, packages: list[str]) -> None:
    # Given plain strings, solve() would refuse conda's NAME=VERSION=BUILD.
    specs = [rattler.MatchSpec(package) for package in packages]
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))

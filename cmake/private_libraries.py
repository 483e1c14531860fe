"""Copies an extension and its libraries to a folder, under names that nothing else can have.

Usage: private_libraries.py EXTENSION FOLDER, run by the server environment's Python.

A worker process holds the user's packages too, and they bring their own libstdc++, protobuf and
Abseil. The loader would share a library with the same file name, and some C++ symbols with the same
name whatever their file. So both get new names.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ENV = Path(sys.prefix)
PREFIX = "treadle_"
# A process can have only one unwinder.
SHARED = "libgcc_s.so.1"


def tool(name: str, *arguments: str | Path) -> str:
    return subprocess.check_output([ENV / "bin" / name, *arguments], text=True)


def needed_by(binary: Path) -> dict[str, Path]:
    """At any depth, by the names that are asked for."""
    listing = subprocess.check_output(["/usr/bin/ldd", binary], text=True, env={})
    found = re.findall(r"(\S+) => (.+) \(0x\w+\)$", listing, re.MULTILINE)
    return {name: Path(path).resolve() for name, path in found}


def symbols_of(libraries: list[Path]) -> set[str]:
    listing = tool("nm", "--dynamic", "--defined-only", *libraries)
    return set(re.findall(r"^\w+ [^A] ([^@\s]+)", listing, re.MULTILINE))


def copy(original: Path, target: Path, renamings: list[list[str | Path]]) -> None:
    """A running process keeps the file that it has."""
    partial = target.with_name(target.name + ".partial")
    shutil.copy(original, partial)
    for options in renamings:
        tool("patchelf", *options, partial)
    partial.replace(target)


def main(extension: Path, folder: Path) -> None:
    needed = needed_by(extension)
    own = {
        name: path
        for name, path in needed.items()
        if path.is_relative_to(ENV.resolve()) and name != SHARED
    }
    others = [path for name, path in needed.items() if name not in own]
    symbols = symbols_of(list(own.values())) - symbols_of(others)

    folder.mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    with tempfile.NamedTemporaryFile("w") as table:
        table.writelines(f"{name} {PREFIX}{name}\n" for name in sorted(symbols))
        table.flush()
        renamings: list[list[str | Path]] = [
            ["--rename-dynamic-symbols", table.name],
            [it for name in own for it in ("--replace-needed", name, PREFIX + name)],
            ["--force-rpath", "--set-rpath", "$ORIGIN"],
        ]
        for name, library in own.items():
            if not (target := folder / (PREFIX + name)).exists():
                stripped = Path(table.name + ".so")
                tool("strip", "--strip-unneeded", "-o", stripped, library)
                copy(stripped, target, [*renamings, ["--set-soname", target.name]])
                stripped.unlink()
        copy(extension, folder / extension.name, renamings)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

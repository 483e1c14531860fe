"""Runs clang-tidy on the build's sources, passing over those that are as when they last passed."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "release"
SERVER_ENV = ROOT / ".envs" / "server"
TRIPLE = f"{os.uname().machine}-conda-linux-gnu"


def flags_of(command: str) -> list[str]:
    """The flags that decide what the source means. Clang cannot read GCC's precompiled headers."""
    words = iter(shlex.split(command))
    flags = []
    for word in words:
        if word == "-isystem":
            flags += [word, next(words)]
        elif word.startswith(("-D", "-I", "-std=")):
            flags.append(word)
    return flags


def check(entry: dict[str, str]) -> bool:
    source, flags = entry["file"], flags_of(entry["command"])
    compiler = [str(SERVER_ENV / "bin" / "g++"), *flags]
    headers = subprocess.check_output([*compiler, "-MM", "-MT", "", source], text=True)
    digest = hashlib.sha256(repr(flags).encode())
    for path in (str(ROOT / ".clang-tidy"), *shlex.split(headers.replace("\\\n", ""))[1:]):
        digest.update(Path(path).read_bytes())
    passed = BUILD / "tidy" / digest.hexdigest()
    if passed.exists():
        return True

    toolchain = [
        f"--target={TRIPLE}",
        f"--gcc-toolchain={SERVER_ENV}",
        f"--sysroot={SERVER_ENV / TRIPLE / 'sysroot'}",
        f"-isystem{SERVER_ENV / 'include'}",
    ]
    command = ["clang-tidy", "--quiet", source, "--", *flags, *toolchain]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        print(run.stdout or run.stderr, flush=True)
        return False
    passed.touch()
    return True


def is_ours(source: Path) -> bool:
    """Of what the build makes, only its batches of sources are."""
    return source.parent.name == "Unity" or not source.is_relative_to(BUILD)


def main() -> int:
    (BUILD / "tidy").mkdir(exist_ok=True)
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    ours = [entry for entry in entries if is_ours(Path(entry["file"]))]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = sum(pool.map(check, ours))
    print(f"clang-tidy: {passed} of {len(ours)} files are clean")
    return 0 if passed == len(ours) else 1


if __name__ == "__main__":
    sys.exit(main())

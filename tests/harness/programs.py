"""Runs programs and scripts, and writes the files that they read."""

import subprocess
import sys
import textwrap

from tests.harness.waiting import PATIENCE


def run(*command, timeout=PATIENCE, **options):
    command = list(map(str, command))
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


class Script(subprocess.Popen):
    def __exit__(self, kind, *rest):
        if kind is not None:  # Or a failed test would wait for it.
            self.kill()
        super().__exit__(kind, *rest)


def python(source, *arguments, **options):
    """Starts a script whose output the test reads."""
    command = [sys.executable, "-u", "-c", source, *map(str, arguments)]
    return Script(command, stdout=subprocess.PIPE, text=True, **options)


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            text if isinstance(text, bytes) else textwrap.dedent(text).encode()
        )

"""A daemon under Valgrind, which counts its and its engine's instructions."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import treadle

from . import processes
from .harness import WORKERS

# The first that lets a program call pidfd_open, as the daemon does.
_LEAST_VERSION = (3, 21)


def why_unusable() -> str | None:
    need = "it needs Valgrind {}.{} or later on PATH".format(*_LEAST_VERSION)
    if shutil.which("valgrind") is None:
        return need
    found = subprocess.check_output(["valgrind", "--version"], text=True).strip()
    version = tuple(map(int, re.findall(r"\d+", found)[:2]))
    return None if version >= _LEAST_VERSION else f"{need}, not {found}"


class Counted:
    def __init__(self, client: treadle.Client, daemon: int, folder: Path) -> None:
        self.client = client
        self._folder = folder
        self._pids = [daemon, processes.engine(client).pid]
        self._command("instrumentation", "on")

    def reset(self) -> None:
        self._command("zero")

    def instructions(self) -> list[int]:
        """The daemon's and the engine's, since `reset`."""
        self._command("dump")
        counts = []
        for pid in self._pids:
            (dump,) = self._folder.glob(f"counts.{pid}.*")
            (total,) = re.findall(rb"^totals: (\d+)", dump.read_bytes(), re.MULTILINE)
            counts.append(int(total))
            dump.unlink()
        return counts

    def _command(self, *words: str) -> None:
        for pid in self._pids:
            vgdb = ["vgdb", f"--vgdb-prefix={self._folder}/vgdb", f"--pid={pid}"]
            subprocess.run([*vgdb, *words], check=True, capture_output=True, timeout=60)


@contextlib.contextmanager
def counted_daemon(*flags: str) -> Iterator[Counted]:
    """Nothing is counted until its engine has started."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            *("valgrind", "--tool=callgrind", "--trace-children=yes", "--instr-atstart=no"),
            *("--fair-sched=yes", "--dump-line=no", f"--vgdb-prefix={folder}/vgdb"),
            *(f"--log-file={folder}/log.%p", f"--callgrind-out-file={folder}/counts.%p"),
            *("treadled", f"--data-dir={folder}/data", f"--workers={WORKERS}", "--drain-grace=0"),
            *("--log-level=error", f"--owner-pid={os.getpid()}", *flags),
        ]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TREADLE_")}
        # With one hash seed, both daemons' dicts collide alike.
        environment = {**inherited, "PYTHONHASHSEED": "1", "PYTHONPATH": os.getcwd()}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as it:
            try:
                announced = (line for line in it.stdout or () if line.startswith("listening on "))
                if (line := next(announced, None)) is None:
                    raise SystemExit("treadled did not start under Valgrind")
                with treadle.connect(line.split()[-1], timeout=60) as client:
                    yield Counted(client, it.pid, Path(folder))
            finally:
                it.terminate()

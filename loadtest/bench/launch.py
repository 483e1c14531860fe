"""What it costs to have a packaged server at all: its start, its memory and its size."""

import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import treadle

from . import processes
from .figures import Rows, duration, measured, megabytes
from .harness import WORKERS, race, until_it_prints

_FIRST_RESULT = f"import treadle; print(treadle.local({WORKERS}).submit(abs, -1).result())"


def launch() -> Rows:
    (archive,) = Path("dist").glob("treadle-server-*.tar.gz")
    (wheel,) = Path("dist").glob("treadle_server-*.whl")
    path = os.environ["PATH"]
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as packed:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
        subprocess.run([*pip, "--no-compile", "--target", folder, wheel], check=True)
        os.environ["PATH"] = f"{folder}/treadle_server/root/bin{os.pathsep}{path}"
        try:
            ours, bare = race(
                "From the launch of Python to its first line",
                {
                    "treadle.local(), and a job's result": until_it_prints("-c", _FIRST_RESULT),
                    "import grpc": until_it_prints("-c", "import grpc; print(1)"),
                },
                rounds=15,
            ).values()
            what = "From the launch of Python to a job's result, through `treadle.local()`"
            yield measured(what, duration(ours))
            yield measured('For scale: `python -c "import grpc"`', duration(bare))
            yield from _weigh_idle_server()
        finally:
            os.environ["PATH"] = path
        unpacked = sum(member.size for member in packed)
    yield measured("The archive, packed and unpacked", megabytes(archive.stat().st_size, unpacked))


def _weigh_idle_server() -> Rows:
    with treadle.local(WORKERS) as client:
        client.submit(time.sleep, 1).result()  # By then the spare engine is up too.
        family = [processes.daemon(), *processes.daemon().children()]
        daemon, *engines = (each.memory_info().rss for each in family)
        shared_once = sum(each.memory_full_info().pss for each in family)
    what = "Resident memory of the daemon, and of an idle engine"
    yield measured(what, megabytes(daemon, max(engines)))
    yield measured("Both and the spare engine", megabytes(daemon + sum(engines)))
    yield measured("The same, with shared pages counted once", megabytes(shared_once))

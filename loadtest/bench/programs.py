"""Runs peers in a process for each run, so that none has threads about while another is timed."""

import os
import subprocess
from pathlib import Path

from .harness import WORKERS

_ROOT = Path(__file__).parents[2]
_PYTHON = _ROOT / ".envs/peers/bin/python"


def figures_of(*command: str | Path) -> tuple[float, int]:
    """The program prints its figure and its result."""
    env = {**os.environ, "GOMAXPROCS": str(WORKERS)}
    ran = subprocess.run(command, cwd=_ROOT, env=env, capture_output=True, text=True, timeout=60)
    if ran.returncode != 0 or not ran.stdout:
        raise SystemExit(f"{command} failed: {ran.stderr[:2000]}")
    figure, result = ran.stdout.split()
    return float(figure), int(result)


def on_peers_python(module: str, *arguments: str) -> tuple[float, int]:
    if not _PYTHON.exists():
        raise SystemExit("the peers are not installed; run the benchmark through `make bench`")
    return figures_of(_PYTHON, "-m", module, *arguments)

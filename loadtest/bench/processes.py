"""Looks at the daemon that this process has started."""

import contextlib
import os
import subprocess
import time

import psutil

import treadle
from loadtest import workloads


def daemon() -> psutil.Process:
    (found,) = (child for child in psutil.Process().children() if child.name() == "treadled")
    return found


def engine(client: treadle.Client, function: object = workloads.noop) -> psutil.Process:
    """The one that has the bundle of that function's module."""
    return psutil.Process(client.submit(lambda _: os.getpid(), function).result())


def memory(process: psutil.Process, field: str) -> int:
    """A figure of /proc/PID/status, such as VmHWM, in bytes."""
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith(field))


def peak_heap(process: psutil.Process) -> int:
    return memory(process, "VmHWM") - memory(process, "RssFile")


def peak_of(command: list[str]) -> int:
    """The most bytes that it and its descendants hold together, with shared pages counted once."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(0.01)
    if process.returncode != 0:
        raise SystemExit(f"{command} failed")
    return peak

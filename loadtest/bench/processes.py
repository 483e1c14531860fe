"""Looks at the daemon that this process has started."""

import os

import psutil

import treadle
from loadtest import workloads


def daemon() -> psutil.Process:
    (found,) = (child for child in psutil.Process().children() if child.name() == "treadled")
    return found


def engine(client: treadle.Client) -> psutil.Process:
    """The one that has the bundle of these modules."""
    return psutil.Process(client.submit(lambda _: os.getpid(), workloads.noop).result())


def memory(process: psutil.Process, field: str) -> int:
    """A figure of /proc/PID/status, such as VmHWM, in bytes."""
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith(field))

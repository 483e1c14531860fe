"""Waits that end in a failure, and never hang."""

import ctypes
import os
import select
import time

import psutil

PATIENCE = 60
PIDFD_OPEN = 434  # The system call, which this build of Python does not offer.


def ends(pid, within=PATIENCE):
    """Whether the process has ended, or does so in time."""
    descriptor = ctypes.CDLL(None).syscall(PIDFD_OPEN, pid, 0)
    if descriptor < 0:
        return not psutil.pid_exists(pid)
    try:
        return bool(select.select([descriptor], [], [], within)[0])
    finally:
        os.close(descriptor)


def eventually(holds):
    """For what the daemon does on a timer, and announces to nobody."""
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)

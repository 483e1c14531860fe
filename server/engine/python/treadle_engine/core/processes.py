"""Finds and kills the processes that jobs have started, through /proc."""

import contextlib
import os
import signal
from collections.abc import Iterable
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    born: int  # Tells it from a later process with the same number.


def look_up(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()
        return Process(pid, parent=int(fields[1]), group=int(fields[2]), born=int(fields[19]))
    except (OSError, IndexError):
        return None


def kill_trees(roots: Iterable[Process], *, orphans_too: bool) -> list[int]:
    """Kills `roots` and their descendants, and returns the numbers of those that were there.

    Orphans are the members of the engine's process group whose parent has gone, such as what a
    shell has left in the background.
    """
    found = (look_up(int(name)) for name in os.listdir("/proc") if name.isdigit())
    alive = {process.pid: process for process in found if process}
    to_kill = [
        root.pid for root in roots if root.pid in alive and alive[root.pid].born == root.born
    ]
    if orphans_too:
        engine = os.getpid()
        group = {pid for pid, process in alive.items() if process.group == engine}
        to_kill += [pid for pid in group - {engine} if alive[pid].parent not in group]
    for pid in to_kill:  # The list grows as it is walked.
        to_kill += [child.pid for child in alive.values() if child.parent == pid]
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
    return to_kill

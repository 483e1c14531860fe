"""What a job has started or changed in the process that it shares with other jobs."""

import contextlib
import os
import threading
import weakref
from typing import ClassVar

import treadle

from . import processes

_chdir = os.chdir


class Belongings:
    home: ClassVar[str] = "/"
    """The engine's working directory."""

    _with_processes: ClassVar[set[Belongings]] = set()

    def __init__(self) -> None:
        self.changed_directory = False
        self.threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._processes: dict[int, list[processes.Process]] = {}  # By item.
        self._killed: list[int] = []

    def adopt(self, pid: int) -> None:
        """Notes a process that the running code has started."""
        self._with_processes.add(self)
        if pid and (process := processes.look_up(pid)):
            self._processes.setdefault(treadle.current().index or 0, []).append(process)

    def end_processes_of(self, item: int) -> None:
        if roots := self._processes.pop(item, None):
            self._killed += processes.kill_trees(roots, orphans_too=False)

    def end_processes(self) -> None:
        """Also ends a wait for them, which an exception cannot."""
        if self not in self._with_processes:
            return
        self._with_processes.discard(self)
        # Nothing says whose an orphan is, so the last job with processes takes them all.
        roots = [root for each in self._processes.copy().values() for root in each]
        self._killed += processes.kill_trees(roots, orphans_too=not self._with_processes)

    def release(self) -> bool:
        """Undoes what can be undone. Returns whether threads are left running."""
        self.end_processes()
        for pid in self._killed:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
        if self.changed_directory:
            _chdir(self.home)
        return any(thread.is_alive() for thread in self.threads)

"""What a job has started in the process that it shares with other jobs."""

import _thread
import collections
import contextlib
import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Protocol

import treadle
from treadle_host.failures import add_note

from . import processes

if TYPE_CHECKING:
    from ..routines.reports import FailedRoutine

_KEPT_CLOSING_ERRORS = 256


class Thread(Protocol):
    def is_alive(self) -> bool: ...


class JobResources:
    _with_processes: ClassVar[set["JobResources"]] = set()
    spares_processes: ClassVar[bool] = False
    """Whether a job that has not been stopped may leave them running."""

    def __init__(self) -> None:
        self.threads: weakref.WeakSet[Thread] = weakref.WeakSet()
        self.failed_routines: weakref.WeakSet[FailedRoutine] = weakref.WeakSet()
        self.uncollected: dict[object, BaseException] = {}
        """The routines' exceptions that will fail the job, unless they are collected first."""
        self.closing_errors: collections.deque[tuple[BaseException, bool]] = collections.deque(
            maxlen=_KEPT_CLOSING_ERRORS
        )
        """Those under which a channel was closed, and whether each left the channel's `with`."""
        self.is_stopping_routines = False
        self.child_cancellers: list[Callable[[], object]] = []
        self.child_counts: dict[bytes, int] = {}
        """How many equal children each try has submitted."""
        self.member = ""
        """Tells this process from the others that run the same map or MapReduce."""
        self.at_end: list[Callable[[], object]] = []
        self.shared: dict[str, object] = {}
        """What all copies of the job's functions have in common."""
        self._processes: dict[int, list[processes.Process]] = {}  # By item.
        self._killed: list[int] = []
        self._is_stopped: Callable[[], bool] = bool

    def adopt(self, pid: int) -> None:
        """Notes a process that the running code has started."""
        self._with_processes.add(self)
        self._is_stopped = treadle.current().context.done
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

    def has_threads(self) -> bool:
        return any(thread.is_alive() for thread in self.threads)

    def finish(self) -> None:
        with contextlib.ExitStack() as callbacks:
            for callback in self.at_end:
                callbacks.callback(callback)

    def stop_routines(self) -> None:
        """Comes before they are interrupted."""
        self.is_stopping_routines = True
        self.end_processes()  # A routine may be waiting for one, where no exception reaches it.

    def raise_uncollected(self) -> None:
        for error in self.uncollected.copy().values():
            add_note(error, "raised in a routine, whose result nobody collected")
            raise error

    def cancel_children(self) -> None:
        """On a thread of its own, since the waits of a task that is being stopped are cut short."""
        if cancellers := self.child_cancellers:
            _thread.start_new_thread(lambda: [cancel() for cancel in cancellers], ())

    def release(self) -> bool:
        """Undoes what can be undone. Returns whether threads are left running."""
        for failed in list(self.failed_routines):
            failed.report()
        if self.spares_processes and not self._is_stopped():
            self._with_processes.discard(self)
        self.end_processes()
        for pid in self._killed:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
        return self.has_threads()

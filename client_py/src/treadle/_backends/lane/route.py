"""One stream of tasks, all with the same options, bundle and shared values."""

import abc
import contextlib
import os
import socket
import sys
import uuid
import weakref
from typing import Any, ClassVar

from treadle._backends import failures
from treadle._backends.daemon.server import Daemon
from treadle._backends.extension import Fate, Native, Task
from treadle._backends.options import JobOptions
from treadle._backends.runtimes import THREADS
from treadle._backends.submission import Submission
from treadle._errors import JobCancelled, JobTimedOut
from treadle._pickling import PYTHON_VERSION, Pickled
from treadle._rpc.session import Session
from treadle._worker.executor_tasks import Runner
from treadle._worker.lane_runner import LaneRunner, Parts
from treadle.v1 import job_pb2

_ROUTES: "weakref.WeakSet[Route]" = weakref.WeakSet()


class RouteOwner(abc.ABC):
    """Whose tasks a route carries: the views of a client with the same options, or an executor."""

    is_executor: ClassVar[bool] = False

    def __init__(
        self, daemon: Daemon, options: JobOptions, native: Native, task_type: type
    ) -> None:
        """`task_type` is derived from the extension's Task."""
        self.daemon = daemon
        self.options = options
        self.native = native
        self.task_type = task_type
        self.id = uuid.uuid4().hex
        self.initializer: object = None

    @abc.abstractmethod
    def start_io_thread(self, route: "Route") -> None: ...

    @abc.abstractmethod
    def end_io_thread(self, thread: object) -> None: ...

    @abc.abstractmethod
    def avoid_lane(self) -> None:
        """For a while, tasks are to be stored as jobs."""

    @abc.abstractmethod
    def session(self) -> Session: ...

    @abc.abstractmethod
    def divert(self, route: "Route", tasks: list[Task]) -> None:
        """Has the daemon store and run them."""

    def deliver_news(self, route: "Route") -> bool:
        """Returns False if it should be called again in a moment, even with no wake-up."""
        return True


class Route:
    """Thread-safe."""

    def __init__(self, owner: RouteOwner, job: Submission) -> None:
        """`job` has the needs, and is made the one that stands for the lane in the daemon."""
        self.owner = owner
        self.daemon, self.native, self.task_type = owner.daemon, owner.native, owner.task_type
        self.job = job
        self.runner = LaneRunner(
            Runner(owner.id, owner.initializer, {}, job.state.settings),
            uuid.uuid4().hex[:16],
            is_executor=owner.is_executor,
        )
        job.pack(job.spec.lane.runner, self.runner, "the initializer")
        job.seal([job.spec])
        self.caller = self.native.Caller(owner.is_executor, self.daemon.info.max_input_bytes)
        self.imports_seen: object = None
        """What its bundle was last checked against."""
        self.cache: dict[Any, Any] = {}
        self._probes: list[object] = [None]
        self.submit = self.caller.make_submit(self, self.task_type, self.cache, self._probes)
        self.watchers: dict[int, Any] = {}
        """By task number, for the one listener to the caller's news."""
        self.sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        """Those of its I/O thread."""
        self.width = 1 if job.placement.runtime == THREADS else self.daemon.info.workers
        """How many engines may take its tasks at once."""
        _ROUTES.add(self)
        self.daemon.task_holders.add(self)

    @property
    def queue(self) -> str:
        return self.owner.options.queue

    @property
    def session_id(self) -> int:
        return self.daemon.session_id

    @property
    def is_given_up(self) -> bool:
        return self.owner.is_executor  # Its batch sender answers for it.

    def count_unfinished(self) -> int:
        return self.caller.count_pending()

    def suits_caller(self) -> bool:
        """Whether the calling code has the state that this route's tasks get."""
        if self.native.probes_hold(self._probes[0]):
            return True
        reader = self.daemon.state
        probes = reader.probes(self.native)  # First, so that they miss no change.
        if reader.read() != self.job.state:
            return False
        self._probes[0] = probes
        return True

    def start_io_thread(self) -> None:
        """The extension calls it for the task that finds none."""
        self.owner.start_io_thread(self)

    def value_of(self, fate: Fate, content: Any) -> Any:
        """From a task's outcome, unless that is elsewhere. Raises its error."""
        if fate == "value":
            return content
        if fate == "pickle":
            return Pickled(content[0], content[1:], "the result", PYTHON_VERSION).load()
        if fate == "cancelled":
            raise JobCancelled("the job was cancelled")
        if fate == "elsewhere":
            raise content
        failure = job_pb2.Failure.FromString(content)
        if failure.kind == job_pb2.FAILURE_KIND_TIMED_OUT:
            raise self.timed_out(failure.traceback)
        raise failures.to_exception(self.daemon, failure)

    def elsewhere(self, task: Task) -> object:
        """What it was diverted to, if it was."""
        return self.native.outcome(task)[1] if self.native.fate(task) == "elsewhere" else None

    def timed_out(self, traceback: str = "") -> Exception:
        return JobTimedOut(f"the task ran past its timeout\n\n{traceback}".rstrip())

    def arguments_of(self, task: Task) -> object:
        """What pickles as its (args, kwargs)."""
        content, is_pickle = self.native.arguments(task)
        if is_pickle:
            return Parts(content)
        return (content, {}) if isinstance(content, tuple) else tuple(content)


def _close_inherited() -> None:
    """The child of a fork must not keep its parent's lanes open."""
    for route in list(_ROUTES):
        route.caller.forsake()
        for link in list(route.sockets):
            with contextlib.suppress(OSError):
                link.close()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_close_inherited)

"""One stream of tasks, all with the same options, bundle and shared values."""

import _thread
import contextlib
import os
import sys
import threading
import uuid
import weakref
from typing import TYPE_CHECKING, Any

from treadle._backends import failures
from treadle._backends.extension import Fate, Task, derive
from treadle._backends.submission import Submission
from treadle._errors import JobCancelled, JobTimedOut
from treadle._pickling import PYTHON_VERSION, Pickled
from treadle._worker.executor_tasks import Runner
from treadle._worker.lane_runner import LaneRunner, Parts
from treadle.v1 import job_pb2

from .io_thread import Keeper

if TYPE_CHECKING:
    from .dispatcher import Front

_ROUTES: "weakref.WeakSet[Route]" = weakref.WeakSet()


class Route:
    """Thread-safe."""

    def __init__(self, front: "Front", job: Submission) -> None:
        """`job` has the needs, and is made the one that stands for the lane in the daemon."""
        self.front = front
        self.native = front.native
        self.job = job
        self.runner = LaneRunner(
            Runner(front.owner, front.initializer, {}, job.state.settings),
            uuid.uuid4().hex[:16],
            is_executor=front.is_executor,
        )
        job.pack(job.spec.lane.runner, self.runner, "the initializer")
        job.seal([job.spec])
        self.caller = self.native.Caller(front.is_executor, job.connection.server.max_input_bytes)
        self.task_type = derive(self.native.Task, front.task_methods)
        self.cache: dict[Any, Any] = {}
        self._probes: list[object] = [None]
        self.submit = self.caller.make_submit(self, self.task_type, self.cache, self._probes)
        self.watchers: dict[int, Any] = {}
        """By task number, for the one listener to the caller's news."""
        self.keeper: Keeper | None = None
        self.start_thread = vars(_thread)["start_joinable_thread"]
        """For the extension, which must run no Python on the way."""
        _ROUTES.add(self)
        job.connection.task_holders.add(self)

    @property
    def queue(self) -> str:
        return self.front.options.queue

    @property
    def session_id(self) -> int:
        return self.job.connection.session_id

    @property
    def is_given_up(self) -> bool:
        return self.front.is_executor  # Its pump answers for it.

    def count_unfinished(self) -> int:
        return self.caller.count_pending()

    def suits_caller(self) -> bool:
        """Whether the calling code has the state that this route's tasks get."""
        if self.native.probes_hold(self._probes[0]):
            return True
        reader = self.job.connection.state
        probes = reader.probes(self.native)  # First, so that they miss no change.
        if reader.read() != self.job.state:
            return False
        self._probes[0] = probes
        return True

    def start_keeper(self) -> None:
        """The extension calls it for the task that finds none."""
        keeper = self.keeper = Keeper(self)
        self.front.connection.keepers.add(keeper)
        self.front.hold()
        try:
            threading.Thread(target=keeper.run, name="treadle-lane", daemon=True).start()
        except RuntimeError as error:
            keeper.give_up(error)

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
        raise failures.to_exception(self.job.connection, failure)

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


def _forsake_all() -> None:
    """The child of a fork must not keep its parent's lanes open."""
    for route in list(_ROUTES):
        route.caller.forsake()
        for link in route.keeper.sockets if route.keeper else ():
            with contextlib.suppress(OSError):
                link.close()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_forsake_all)

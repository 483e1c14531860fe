"""Sends the calls of `options(durable=False)` through a lane, and all else to the daemon."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, cast

from treadle._backends import inputs
from treadle._backends.backend import Args, Kwargs, Take, submit_each
from treadle._backends.daemon.backend import DaemonBackend
from treadle._backends.daemon.server import Daemon
from treadle._backends.daemon.stream_ends import MisplacedEnd
from treadle._backends.extension import Native, Task
from treadle._backends.options import JobOptions
from treadle._backends.protocol import JobHandle
from treadle._backends.submission import Function
from treadle._errors import SerializationError
from treadle._rpc.session import Session
from treadle._rpc.time_limit import deadline_after, time_left

from .dispatcher import Dispatcher
from .handle import LaneHandle, store
from .route import Route


class _CallDispatcher(Dispatcher):
    def session(self) -> Session:
        return self.daemon.session()

    def divert(self, route: Route, tasks: list[Task]) -> None:
        for task in tasks:
            route.caller.divert(task, store(route, task))


class LaneBackend(DaemonBackend):
    shortcut: Dispatcher

    def __init__(self, server: Daemon, options: JobOptions, native: Native, job_type: type) -> None:
        """The tasks are instances of `job_type`, which is `treadle.Job`."""
        super().__init__(server, options)
        # Views with the same options share a dispatcher, so that their tasks keep their order.
        lane = server.lanes.get(key := repr(options)) or server.lanes.setdefault(
            key, _CallDispatcher(server, options, native, _task_type(native.Task, job_type))
        )
        self.shortcut = cast("Dispatcher", lane)

    def offer(self, fn: Function, args: Args, kwargs: Kwargs) -> JobHandle | None:
        try:
            return self._send(fn, args, kwargs)
        except SerializationError as error:
            # A lane may reuse a pickle, so a call with a stream's end is stored as a job.
            if not isinstance(error.__cause__, MisplacedEnd):
                raise
        return None

    def submit(self, fn: Function, args: Args, kwargs: Kwargs) -> JobHandle:
        return self.offer(fn, args, kwargs) or super().submit(fn, args, kwargs)

    def submit_many(self, fn: Function, items: Iterable[Any]) -> list[JobHandle]:
        if not callable(fn):
            return super().submit_many(fn, items)
        return submit_each(
            lambda args: self._send(fn, args, {}) or self.prepare_call(fn, args, {})(), zip(items)
        )

    def prepare_many(
        self, fn: Function, items: Iterable[Any], take: Take
    ) -> Callable[[], list[JobHandle]]:
        """It sends what it can at once. The rest, and an error, keep their places in the order."""
        if not (callable(fn) and inputs.are_in_memory(items)):
            return super().prepare_many(fn, items, take)
        steps: list[JobHandle | Callable[[], JobHandle] | Exception] = []
        try:
            for args in zip(items):
                steps.append(self._send(fn, args, {}) or self.prepare_call(fn, args, {}))
        except Exception as error:
            steps.append(error)

        def finish(step: JobHandle | Callable[[], JobHandle] | Exception) -> JobHandle:
            if isinstance(step, Exception):
                raise step
            return step() if callable(step) else step

        return functools.partial(submit_each, finish, steps)

    def _send(self, fn: Function, args: Args, kwargs: Kwargs) -> JobHandle | None:
        task = self.shortcut.quickly(fn, args, kwargs) or self.shortcut.submit(fn, args, kwargs)
        return task and LaneHandle(task)


@functools.cache
def _task_type(native_task: type, job_type: Any) -> type:
    """A Job whose `result` is the extension's, so that a plain value costs no Python."""

    def result(task: Task, timeout: float | None = None, *, progress: bool = False) -> Any:
        route, deadline = task._route, deadline_after(timeout)
        if route.caller.wait(task, timeout, None) and route.native.fate(task) in _HAS_VALUE:
            return route.value_of(*route.native.outcome(task))
        return job_type.result(task, time_left(deadline), progress=progress)

    members = {"_result": result, "_handle": property(LaneHandle), "_retried": None}
    names = {"__slots__": (), "__module__": job_type.__module__, **members}
    return type(job_type.__name__, (native_task, job_type), names)


_HAS_VALUE = ("value", "pickle")

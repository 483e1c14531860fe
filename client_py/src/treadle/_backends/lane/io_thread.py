"""The thread that opens a route's lanes, one after another, for as long as it has tasks.

It sleeps unless a ring is full, or an executor's futures are to be settled. A task that a lane has
started but cannot finish becomes a stored job, so that the daemon can find the one at fault.
"""

import contextlib
import os
import select
import socket
import struct
import threading
import uuid
import warnings
from collections import Counter

from treadle._backends.extension import Task
from treadle._errors import JobCancelled, UploadGone
from treadle._rpc.codes import refusal_of
from treadle._rpc.session import Session, Update
from treadle.v1 import job_pb2

from .route import Route

# After so many lanes in a row that finish no task, the tasks go the ordinary way.
_MAX_IDLE_LANES = 3
_TICK_MS = 1


class _LaneJob:
    """The job that stands for one lane in the daemon."""

    def __init__(self, route: Route, session: Session, name: str, control: socket.socket) -> None:
        self._job = route.job
        self._session = session
        self._control = control
        self._uploads: Counter[str] = Counter()
        self._spec = job_pb2.JobSpec()
        self._spec.CopyFrom(route.job.spec)
        self._spec.lane.socket = name
        self._ended = threading.Event()
        self._end: Update | Exception | None = None
        self.lock = threading.Lock()
        """Hold it to close `control`."""
        session.run(self._spec, self._hear)

    def has_ended(self) -> bool:
        return self._ended.is_set()

    def outcome(self) -> job_pb2.Job:
        """Waits for its end. Raises if the session has ended first."""
        self._ended.wait()
        if isinstance(self._end, Exception):
            raise self._end
        return job_pb2.Job() if self._end is None else self._end.job

    def _hear(self, update: Update | Exception) -> None:
        if not isinstance(update, Exception):
            if update.refusal_code and self._send_again(update):
                return
            if not (update.HasField("job") or update.refusal_code):
                return
            if update.job.warning:
                with contextlib.suppress(RuntimeWarning):  # It may have been made an error.
                    warnings.warn(update.job.warning, RuntimeWarning, stacklevel=1)
        self._end = update
        self._ended.set()
        with self.lock, contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)

    def _send_again(self, update: Update) -> bool:
        error = refusal_of(update)
        with contextlib.suppress(Exception):  # The ordinary way will meet the same error.
            if isinstance(error, UploadGone) and self._job.upload_missing(error, self._uploads):
                self._session.run(self._spec, self._hear)
                return True
        return False


class IoThread:
    def __init__(self, route: Route) -> None:
        self._route = route
        self._caller = route.caller
        self._owner = route.owner
        self._started: list[Task] = []

    def run(self) -> None:
        idle_lanes = 0
        while True:
            before = self._caller.finished()
            try:
                is_usable = self._serve()
                idle_lanes = 0 if self._caller.finished() > before else idle_lanes + 1
                if not is_usable or idle_lanes == _MAX_IDLE_LANES:
                    self._owner.avoid_lane()
                    self._started += self._caller.take_queued(self._route, self._route.task_type)
                self._owner.divert(self._route, self._started)
            except Exception as error:
                self._fail_all(error)
            if self._end_if_idle():
                return

    def give_up(self, error: Exception) -> None:
        """In place of `run`."""
        self._fail_all(error)
        while not self._end_if_idle():
            self._fail_all(error)

    def _fail_all(self, error: Exception) -> None:
        for task in self._started + self._caller.take_queued(self._route, self._route.task_type):
            self._caller.divert(task, error)

    def _end_if_idle(self) -> bool:
        self._started = []
        is_done = self._caller.rest()
        self._owner.deliver_news(self._route)
        if is_done:
            self._owner.end_io_thread(self)
        return is_done

    def _serve(self) -> bool:
        """One lane, to its end. Returns False if the engine could not be reached."""
        session = self._owner.session()
        name = f"treadle-lane-{uuid.uuid4().hex}"
        with contextlib.ExitStack() as lane, contextlib.ExitStack() as offer:
            try:
                listener = offer.enter_context(self._own(socket.socket(socket.AF_UNIX)))
                listener.bind("\0" + name)
                listener.listen()
                listener.setblocking(False)
                ends = self._caller.open()
                lane.callback(self._close)
                for end in ends:
                    offer.callback(os.close, end)
                control = self._own(socket.socket(fileno=os.dup(self._caller.control())))
                lane.enter_context(control)
            except OSError:
                return False
            job = _LaneJob(self._route, session, name, control)
            is_joined = self._poll(control, (listener, ends), offer)
            with job.lock:
                control.close()
        if self._started or (not is_joined and job.has_ended()):
            return self._apply_outcome(job.outcome(), is_joined)
        return True

    def _own(self, link: socket.socket) -> socket.socket:
        self._route.sockets = [*self._route.sockets[-1:], link]
        return link

    def _close(self) -> None:
        self._started = self._caller.close(self._route, self._route.task_type)

    def _poll(
        self,
        control: socket.socket,
        waiting: tuple[socket.socket, list[int]],
        offer: contextlib.ExitStack,
    ) -> bool:
        """Returns whether the engine has joined."""
        poll, listener, is_joined = select.poll(), waiting[0].fileno(), False
        poll.register(listener, select.POLLIN)
        poll.register(control, select.POLLIN)
        if self._owner.is_executor:
            poll.register(self._caller.listen(), select.POLLIN)
            self._caller.stop_listening()  # It stays open for this thread.
        while True:
            is_armed = self._owner.deliver_news(self._route)
            ready = dict(poll.poll(None if is_armed else _TICK_MS))
            if not is_joined and listener in ready and (is_joined := _hand_over(*waiting)):
                poll.unregister(listener)
                offer.close()
            if control.fileno() in ready and not self._caller.tend():
                return is_joined

    def _apply_outcome(self, job: job_pb2.Job, is_joined: bool) -> bool:
        failure, route = job.failure, self._route
        if job.state == job_pb2.JOB_STATE_CANCELLED:
            raise JobCancelled("the job of the task's lane was cancelled")
        for task in list(self._started):
            is_late = failure.kind == job_pb2.FAILURE_KIND_TIMED_OUT
            if is_late and failure.item_index == route.native.number(task):
                self._started.remove(task)
                self._caller.divert(task, route.timed_out())
        return is_joined or job.state == job_pb2.JOB_STATE_SUCCEEDED


def _hand_over(listener: socket.socket, ends: list[int]) -> bool:
    """Any process may connect to an abstract socket."""
    with contextlib.suppress(OSError), listener.accept()[0] as engine:
        credentials = engine.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        if struct.unpack("iII", credentials)[1] == os.geteuid():
            socket.send_fds(engine, [b"\0"], ends)
            return True
    return False

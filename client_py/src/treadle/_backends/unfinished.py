"""What would be lost with a client: jobs that end with it, and files that it is to write."""

import atexit
import contextlib
import os
import time
import warnings
import weakref
from collections.abc import Iterator

from treadle._errors import TreadleError
from treadle._rpc.waiter import THREAD, block_on
from treadle.v1 import job_pb2

from .protocol import Server

_POLL_SECONDS = 0.02
# Queued jobs of which none starts for so long cannot run, as when another client has paused them.
_IDLE_SECONDS = 10.0

_OPEN: "weakref.WeakSet[UnfinishedWork]" = weakref.WeakSet()


class UnfinishedWork:
    def __init__(self, server: Server, *, waits: bool, has_all_jobs: bool) -> None:
        self.waits = waits
        """Whether leaving the client's `with` normally waits for them."""
        self.has_all_jobs = has_all_jobs
        """Whether all of the daemon's jobs end with the client, not only those of its session."""
        self._server = server
        self._owner = os.getpid()
        _OPEN.add(self)

    def finish(self) -> None:
        """For a `with` that ends normally."""
        if self not in _OPEN or os.getpid() != self._owner:
            return
        if self.waits:
            self._wait()
        for job in list(self._server.unwritten_outputs.values()):
            with contextlib.suppress(TreadleError):
                if job.get_now().state == job_pb2.JOB_STATE_SUCCEEDED:
                    block_on(job.result(THREAD, None, False))

    def forget(self) -> None:
        _OPEN.discard(self)

    def warn(self) -> None:
        """Comes before the client or its daemon stops. Only the first call counts."""
        if self not in _OPEN or os.getpid() != self._owner:
            return
        self.forget()
        holders = [each for each in self._server.task_holders.copy() if not each.is_given_up]
        if any(each.count_unfinished() for each in holders):
            time.sleep(_POLL_SECONDS)  # A future gets its result just before its task is counted.
        count = sum(each.count_unfinished() for each in holders)
        if count := count + len({job.id for job in self._unfinished() if not _is_lane(job)}):
            _warn(
                f"the client has closed, and dropped {count} unfinished job(s) that end with it; "
                "wait for their results first, or cancel them"
            )
        unwritten = self._server.unwritten_outputs
        while unwritten:
            job = unwritten.popitem()[1]
            _warn(
                f"the client has closed without writing {job.output.given}; "
                f"call result() on job {job.id}"
            )

    def _wait(self) -> None:
        """Until none is left that can run, apart from those that the user has given up on."""
        active_at = time.monotonic()
        while time.monotonic() - active_at < _IDLE_SECONDS:
            is_waiting, is_active = self._look()
            if not is_waiting:
                return
            active_at = time.monotonic() if is_active else active_at
            time.sleep(_POLL_SECONDS)

    def _look(self) -> tuple[bool, bool]:
        """Whether any is still to run, and whether any is running."""
        server = self._server
        paused = server.paused_queues
        holders = {
            it for it in server.task_holders.copy() if not it.is_given_up and it.queue not in paused
        }
        # Tasks first, since one may become a job meanwhile.
        is_waiting = any(each.count_unfinished() for each in holders)
        held_up = {stream.blocked_job for stream in server.streams.copy()}
        is_active = False
        for job in self._unfinished():
            can_start = job.queue not in paused
            # One that has had an attempt is waiting for its retry.
            is_under_way = job.state == job_pb2.JOB_STATE_RUNNING or (
                can_start and job.attempts > 0
            )
            if job.id not in server.abandoned_jobs and job.id not in held_up:
                is_waiting |= (is_under_way or can_start) and not _is_lane(job)
                is_active |= is_under_way
            if is_waiting and is_active:
                return True, True
        sessions = {each.session_id for each in holders if each.count_unfinished()}
        running = job_pb2.JOB_STATE_RUNNING
        return is_waiting, any(True for it in sessions if it for _ in server.list_jobs(running, it))

    def _unfinished(self) -> Iterator[job_pb2.Job]:
        """A job may come twice. None is missed that changes state between two requests."""
        session = self._server.session_id
        running, queued = job_pb2.JOB_STATE_RUNNING, job_pb2.JOB_STATE_QUEUED
        # Those of the session first, since their children are durable.
        for owner in [session] * bool(session) + [0] * self.has_all_jobs:
            for state in (running, queued, running):
                yield from self._server.list_jobs(state, owner)


def _is_lane(job: job_pb2.Job) -> bool:
    return job.kind == job_pb2.JOB_KIND_LANE


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=1)


@atexit.register
def _warn_at_exit() -> None:
    for work in list(_OPEN):
        work.warn()

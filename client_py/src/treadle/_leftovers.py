"""The unfinished jobs of a private daemon whose store ends with it."""

import contextlib
import os
import time
import warnings
from collections.abc import Iterator

from ._connection import Connection
from ._errors import TreadleError
from .v1 import job_pb2, service_pb2

_POLL_SECONDS = 0.02
_ANSWER_SECONDS = 5.0
# Queued jobs of which none starts for so long cannot run, as when another client has paused them.
_IDLE_SECONDS = 10.0


class Leftovers:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._owner = os.getpid()

    def wait(self) -> None:
        """Until none is left that can run, apart from those that the user has given up on."""
        active_at = time.monotonic()
        while time.monotonic() - active_at < _IDLE_SECONDS:
            paused, is_waiting = self._connection.paused_queues, False
            for job in self._unfinished():
                if job.id in self._connection.abandoned_jobs:
                    continue
                can_start = job.queue not in paused
                # One that has had an attempt is waiting for its retry.
                if job.state == job_pb2.JOB_STATE_RUNNING or (can_start and job.attempts):
                    is_waiting, active_at = True, time.monotonic()
                    break
                is_waiting |= can_start
            if not is_waiting:
                return
            time.sleep(_POLL_SECONDS)

    def warn(self) -> None:
        if count := len({job.id for job in self._unfinished()}):
            warnings.warn(
                f"treadle.local() has stopped, and dropped {count} unfinished job(s); wait for "
                "their results first, or keep them with data_dir=",
                RuntimeWarning,
                stacklevel=1,
            )

    def _unfinished(self) -> Iterator[job_pb2.Job]:
        """A job may come twice. None is missed that changes state between two requests."""
        if os.getpid() != self._owner or self._connection.gone_for_good():
            return
        running, queued = job_pb2.JOB_STATE_RUNNING, job_pb2.JOB_STATE_QUEUED
        with contextlib.suppress(TreadleError, TimeoutError):
            for state in (running, queued, running):
                yield from self._in_state(state)

    def _in_state(self, state: job_pb2.JobState) -> Iterator[job_pb2.Job]:
        request = service_pb2.ListJobsRequest(state=state, page_size=100)
        while True:
            page = self._connection.transport.call("ListJobs", request, timeout=_ANSWER_SECONDS)
            yield from page.jobs
            request.page_token = page.next_page_token
            if not request.page_token:
                return

"""The calls of `options(durable=False)`, with the interface of any other job."""

import codecs
import dataclasses
import json
import time
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Any, NoReturn

from treadle._api.job import ItemError, Job
from treadle._backends import extension
from treadle._backends.extension import Task
from treadle._backends.options import Options
from treadle._backends.submission import Submission
from treadle._errors import JobCancelled, TreadleError
from treadle._pickling import Nested
from treadle._rpc.connection import Connection, deadline_after, time_left
from treadle._rpc.session import Session
from treadle._status import JobState, JobStatus
from treadle._worker.lane_runner import LaneRunner

from .dispatcher import Front, suits_lane
from .route import Route


class LaneJob(Job):
    """Once it has had to become an ordinary job, that one answers for it."""

    _route: Route
    _retried: Job | None = None
    _cohort = _output = _modules = None

    @property
    def _id(self) -> str:  # type: ignore[override]
        route = self._route
        job_id = route.runner.id_of(route.native.number(self))
        route.job.connection.lane_jobs[job_id] = self
        return job_id

    def _result(self, timeout: float | None = None, *, progress: bool = False) -> Any:
        """The extension's `result` calls it for all but a plain value."""
        deadline = deadline_after(timeout)
        if not self._route.caller.wait(self, timeout, None):
            raise TimeoutError(f"job {self.id} has not finished yet")
        if (job := self._ordinary()) is not None:
            return job.result(time_left(deadline), progress=progress)
        return self._route.value_of(*self._route.native.outcome(self))

    def status(self) -> JobStatus:
        route = self._route
        has_ended = route.caller.wait(self, 0, None)
        submitted, ended, seconds = route.native.times(self)
        has_started = route.caller.has_started(self)
        if (job := self._ordinary()) is not None:
            status = job.status()
            attempts = status.attempts + has_started
            return dataclasses.replace(status, id=self.id, attempts=attempts)
        state, error = JobState.RUNNING if has_started else JobState.QUEUED, None
        if has_ended:
            state, error = self._ending()
        options, finished_at = route.front.options, _to_time(ended) if ended else None
        return JobStatus(
            id=self.id,
            name=options.name or route.native.function(self)[3],
            kind="call",
            state=state,
            queue=options.queue,
            priority=options.priority,
            attempts=int(has_started),
            done=int(state == JobState.SUCCEEDED),
            total=1,
            failed_items=0,
            meta=json.loads(route.job.spec.options.meta_json or "null"),
            deliveries=0,
            submitted_at=_to_time(submitted),
            started_at=finished_at and finished_at - timedelta(seconds=seconds),
            finished_at=finished_at,
            error=error,
            warning=None,
        )

    def stream_logs(self, *, follow: bool = True) -> Iterator[str]:
        for piece in self._read_output(follow):
            if isinstance(piece, str):
                yield piece
            else:
                self._route.caller.wait(self, None, piece)
        if (job := self._ordinary()) is not None:
            yield from job.stream_logs(follow=follow)

    def cancel(self) -> bool:
        caller = self._route.caller
        caller.cancel(self)
        caller.wait(self, None, None)
        if (job := self._ordinary()) is not None:
            return job.cancel()
        return self._route.native.fate(self) == "cancelled"

    def retry(self) -> Job:
        if (job := self._ordinary()) is not None:
            job.retry()
        elif (state := self.status().state) == JobState.SUCCEEDED:
            raise TreadleError("the job succeeded, so there is nothing to retry")
        elif state in (JobState.FAILED, JobState.CANCELLED):
            self._retried = _submit_ordinarily(self._route, self)
        return self

    def errors(self) -> Iterator[ItemError]:
        return iter(())

    def profile(self) -> None:
        """The timeline has the lane's spans, not each task's."""

    def ack(self) -> bool:
        """It is on no result queue."""
        return True

    def nack(self, delay: float = 0) -> bool:
        """It is on no result queue."""
        return True

    def _has_no_rows(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("a call has one value, and so no rows or items; use result()")

    __iter__ = save = top = to_arrow = finished = _has_no_rows

    def _read_output(self, follow: bool) -> Iterator[str | int]:
        """Never waits: in place of that it yields how many bytes it has seen."""
        caller, seen = self._route.caller, 0
        decoder = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace")
        while True:
            is_last = caller.wait(self, 0, None) or not follow
            offset, text = caller.output(self)
            if offset > seen:
                yield f"[{offset - seen} bytes dropped]\n"
            if piece := decoder.decode(text[max(seen - offset, 0) :], is_last):
                yield piece
            if is_last:
                return
            yield (seen := offset + len(text))

    def _ordinary(self) -> Job | None:
        job = self._retried or self._route.elsewhere(self)
        return job if isinstance(job, Job) else None

    def _ending(self) -> tuple[JobState, str | None]:
        route = self._route
        if route.native.fate(self) not in ("value", "pickle"):
            try:
                route.value_of(*route.native.outcome(self))
            except JobCancelled as error:
                return JobState.CANCELLED, str(error)
            except Exception as error:
                return JobState.FAILED, f"{type(error).__name__}: {error}".partition("\n")[0]
        return JobState.SUCCEEDED, None


class JobFront(Front):
    task_methods = LaneJob

    def session(self) -> Session:
        return self.connection.session()

    def divert(self, route: Route, tasks: list[Task]) -> None:
        for task in tasks:
            route.caller.divert(task, _submit_ordinarily(route, task))


def front_for(connection: Connection, options: Options) -> Front | None:
    """Views with the same options share one, so that their tasks keep their order."""
    if not suits_lane(options) or (native := extension.find(connection)) is None:
        return None
    key = repr(options)
    return connection.fronts.get(key) or connection.fronts.setdefault(
        key, JobFront(connection, options, native)
    )


def _submit_ordinarily(route: Route, task: Task) -> Job:
    _, data, _, name = route.native.function(task)
    connection, options = route.job.connection, route.front.options
    options = dataclasses.replace(options, name=options.name or name)
    job = Submission(connection, options, LaneRunner, state=route.job.state)
    job.needs.add(route.job.needs)
    job.pack(job.spec.call.function, job.prepared(Nested(data)), "the function")
    job.pack(job.spec.call.arguments, route.arguments_of(task), "the arguments")
    return Job(connection, job.submit())


def _to_time(monotonic_ns: int) -> datetime:
    ago = (time.monotonic_ns() - monotonic_ns) / 1e9
    return datetime.now(timezone.utc) - timedelta(seconds=ago)

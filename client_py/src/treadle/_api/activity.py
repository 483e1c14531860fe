"""What the workers have been doing."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from treadle._rpc import methods
from treadle._rpc.connection import Connection
from treadle.v1 import activity_pb2, service_pb2


class Span(NamedTuple):
    """A stretch of time in which one worker did one thing."""

    worker: int
    """The worker's number, from 0."""
    state: str
    """One of "running", "waiting", "blocked" and "io_wait"."""
    start: float
    """In seconds since 1970, as from `time.time()` on the daemon's host."""
    end: float
    """By the same clock."""
    job_id: str | None
    """None while waiting, and once the job has expired."""
    job_name: str | None
    """That job's name."""
    phase: str | None
    """It is "load", "map", "merge", "reduce" or "encode"; None while waiting."""
    cause: str | None
    """It is "lock", "gil", "collection" or "stall" if blocked; "sleep" or "io" in I/O."""
    cpu: float
    """Seconds on a core. Less than a running span's length if it had to share one."""
    open: bool
    """It was not settled yet, so a later look may show it longer, or divided."""


class Window(NamedTuple):
    start: float
    end: float
    spans: list[Span]
    """Of all jobs, cut to the window, in order of worker and time."""

    def narrowed(self, start: float, end: float) -> "Window":
        inside = (span for span in self.spans if span.start < end and span.end > start)
        return Window(start, end, [_cut(span, start, end) for span in inside])


def names_of(enum: Any, prefix: str) -> dict[int, str]:
    return {number: name.removeprefix(prefix).lower() for name, number in enum.items() if number}


STATES = names_of(activity_pb2.WorkerState, "WORKER_STATE_")
PHASES = names_of(activity_pb2.Phase, "PHASE_")
CAUSES = names_of(activity_pb2.Cause, "CAUSE_")


class Recording:
    """The last `seconds`, or one job's time. Each fetch asks only for what is new."""

    def __init__(self, connection: Connection, seconds: float | None, job_id: str | None) -> None:
        if seconds is not None and not (seconds >= 0 and math.isfinite(seconds)):
            raise ValueError(f"seconds must be a number that is not negative, not {seconds!r}")
        if job_id == "":
            raise ValueError("a job's id cannot be empty")
        self._connection = connection
        self._request = service_pb2.GetActivityRequest(seconds=seconds, job_id=job_id)
        self._origin = 0.0
        self._ended: list[Span] = []

    def fetch(self) -> Window:
        while True:
            page = self._connection.call(methods.GET_ACTIVITY, self._request)
            if page.restarted or not self._request.cursor:
                self._origin, self._ended = page.origin.ToNanoseconds() / 1e9, []
            self._request.cursor = page.cursor
            self._ended += self._decode(page, is_open=False)
            if not page.more:
                break
        start, end = self._origin + page.start, self._origin + page.end
        self._ended = [span for span in self._ended if span.end > start]
        spans = [*self._ended, *self._decode(page, is_open=True)]
        spans.sort(key=lambda span: span.worker)
        return Window(start, end, spans).narrowed(start, end)

    def _decode(self, page: service_pb2.GetActivityResponse, *, is_open: bool) -> Iterator[Span]:
        jobs = [(None, None), *((job.id or None, job.name or None) for job in page.jobs)]
        it, origin = page.open_spans if is_open else page.spans, self._origin
        columns = (it.workers, it.states, it.starts, it.ends, it.jobs, it.phases, it.causes)
        for worker, state, start, end, job, phase, cause, cpu in zip(
            *columns, it.cpu_seconds, strict=True
        ):
            job_id, name = jobs[job]
            what = (job_id, name, PHASES.get(phase), CAUSES.get(cause))
            yield Span(worker, STATES[state], origin + start, origin + end, *what, cpu, is_open)


def _cut(span: Span, start: float, end: float) -> Span:
    if span.start >= start and span.end <= end:
        return span
    start, end = max(start, span.start), min(end, span.end)
    return span._replace(
        start=start, end=end, cpu=span.cpu * (end - start) / (span.end - span.start)
    )

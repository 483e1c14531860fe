"""Chooses the stretch of time that a timeline shows."""

import math

from treadle._api.activity import Recording, Window
from treadle._api.job import Job
from treadle._backends.daemon.handle import DaemonHandle
from treadle._backends.daemon.server import Daemon
from treadle._status import JobState, JobStatus

from .axis import duration
from .timeline import Timeline

_DEFAULT_SECONDS = 10.0
# Work that ended longer ago than this takes a search of all that the daemon has kept.
_RECENT = 5.0


class Viewer:
    """Follows a job, or the daemon's latest work. Each look fetches only what is new."""

    def __init__(
        self, daemon: Daemon, job_id: str | None, seconds: float | None, since: float | None
    ) -> None:
        if seconds is not None and not (seconds >= 0.001 and math.isfinite(seconds)):
            raise ValueError(f"seconds must be a positive number, from 0.001 on, not {seconds!r}")
        if since is not None and not math.isfinite(since):
            raise ValueError(f"since must be a time, not {since!r}")
        self._daemon = daemon
        self._job = None if job_id is None else Job(DaemonHandle(daemon, job_id))
        self._seconds = seconds or (math.inf if self._job else _DEFAULT_SECONDS)
        self._since = -math.inf if since is None else since
        reach = None if self._job else self._seconds + _RECENT
        self._recording = Recording(daemon.connection, reach, job_id)
        self._latest: Window | None = None
        self._searched = False
        self.finished = False
        """Whether the job was final at the last look."""

    @property
    def is_recording(self) -> bool:
        return self._daemon.info.max_spans > 0

    def look(self) -> Timeline:
        if not self.is_recording:
            return Timeline(missing="The daemon records no activity: it has --max-spans 0.")
        return self._look_at_daemon() if self._job is None else self._look_at(self._job)

    def _look_at(self, job: Job) -> Timeline:
        status = job.status()  # First, so that a final job's spans are all there.
        self.finished = status.state not in (JobState.QUEUED, JobState.RUNNING)
        window = self._recording.fetch()
        window = window.narrowed(self._start_for(window.end, window), window.end)
        if window.end <= window.start or not window.spans:
            return Timeline(job_id=job.id, missing=_why_no_spans(status))
        return self._timeline(f"{status.name}, job {job.id}, {status.state}", window, job)

    def _look_at_daemon(self) -> Timeline:
        recent = self._recording.fetch()
        found = self._latest_work(recent)
        if found is not None and recent.end - found.end <= _RECENT:
            self._latest = found
        elif not self._searched and self._latest is None:
            self._latest = self._latest_work(Recording(self._daemon.connection, None, None).fetch())
        elif found is not None and (self._latest is None or found.end > self._latest.end):
            self._latest = found
        self._searched = True
        if self._latest is None:
            return Timeline(
                missing="No work has been recorded yet. "
                "Submit a job, as with `treadle mapreduce`, and look again."
            )
        idle = recent.end - self._latest.end
        ago = f", {duration(round(idle))} ago" if idle >= 1 else ""
        return self._timeline(f"The latest work{ago}", self._latest, None)

    def _latest_work(self, window: Window) -> Window | None:
        work = [span for span in window.spans if span.state != "waiting"]
        end = max((span.end for span in work), default=window.start)
        earliest = self._start_for(end, window)
        start = max(earliest, min((it.start for it in work if it.end > earliest), default=end))
        return window.narrowed(start, end) if start < end else None

    def _start_for(self, end: float, window: Window) -> float:
        return max(window.start, end - self._seconds, self._since)

    def _timeline(self, what: str, window: Window, job: Job | None) -> Timeline:
        server = self._daemon.info
        workers = f"{server.workers} worker{'s' * (server.workers != 1)}"
        gil = server.gil or any(span.cause == "gil" for span in window.spans)
        return Timeline(
            title=f"{what}: {workers}, GIL {'on' if gil else 'off'}",
            workers=server.workers,
            start=window.start,
            end=window.end,
            spans=window.spans,
            job_id=job.id if job else None,
            profile=job.profile() if job else None,
        )


def _why_no_spans(job: JobStatus) -> str:
    if job.state in (JobState.QUEUED, JobState.RUNNING):
        return f"Job {job.id} is {job.state}, and no worker has had it yet."
    if job.started_at is None:
        return f"Job {job.id} never ran; its state is {job.state}."
    return (
        f"Job {job.id} has no recorded activity. The daemon keeps only its latest spans "
        "(--max-spans), and none from before it started."
    )

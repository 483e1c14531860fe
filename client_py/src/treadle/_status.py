"""A job's status, as users see it."""

import dataclasses
import enum
import json
from datetime import datetime, timezone
from typing import Any, Literal, NamedTuple

from .v1 import job_pb2

DEFAULT_REASON = "that is the default"


class JobState(str, enum.Enum):
    """Where a job is in its life. Each state equals its name in lower case, such as "queued"."""

    QUEUED = "queued"
    """It waits for a worker, or for a retry."""
    RUNNING = "running"
    """A worker has started it."""
    SUCCEEDED = "succeeded"
    """It has a result."""
    FAILED = "failed"
    """It has an error."""
    CANCELLED = "cancelled"
    """It was stopped by `cancel()`, or with its parent or its client."""

    def __str__(self) -> str:
        return self.value


@dataclasses.dataclass(frozen=True)
class JobStatus:
    """What `Job.status()` gives: the job as it was at that moment."""

    id: str
    """The job's id."""
    name: str
    """The option `name`, or else the function's name."""
    kind: str
    """One of "call", "map" and "map_reduce"."""
    state: JobState
    """Whether it waits, runs or has ended."""
    queue: str
    """Its result queue."""
    priority: int
    """The option `priority`."""
    attempts: int
    """How often it has started, reruns after a restart or a crash included."""
    done: int
    """Items finished. A call is one item."""
    total: int | None
    """Items in all; None until a file source has been counted."""
    failed_items: int
    """Items that were skipped, or stand as their exception. `errors()` yields them."""
    meta: Any
    """The option `meta`."""
    deliveries: int
    """How often a result queue has handed it out."""
    submitted_at: datetime
    """When it was stored. The three times are in UTC."""
    started_at: datetime | None
    """When it began to run, if it has."""
    finished_at: datetime | None
    """When it ended, if it has."""
    error: str | None
    """Why it failed or was cancelled, in one line."""
    warning: str | None
    """What `result()` warns of, such as an import that has turned the GIL on."""
    runtime: str
    """Where it runs: "threads", "client" for its submitter's own Python, or a runtime's name."""
    runtime_reason: str
    """Why it runs there."""


class ItemError(NamedTuple):
    """An item that has failed, from `Job.errors()`."""

    index: int  # type: ignore[assignment]
    """Its position in the input, from 0."""
    item: Any
    """The item; or None, if it could not be loaded or pickled."""
    exception: Exception
    """What its last try raised."""


def is_final(job: job_pb2.Job) -> bool:
    return job.state >= job_pb2.JOB_STATE_SUCCEEDED


def to_status(job: job_pb2.Job) -> JobStatus:
    def time(field: Literal["start_time", "finish_time"]) -> datetime | None:
        return getattr(job, field).ToDatetime(timezone.utc) if job.HasField(field) else None

    return JobStatus(
        id=job.id,
        name=job.name,
        kind=job_pb2.JobKind.Name(job.kind).removeprefix("JOB_KIND_").lower(),
        state=JobState[job_pb2.JobState.Name(job.state).removeprefix("JOB_STATE_")],
        queue=job.queue,
        priority=job.priority,
        attempts=job.attempts,
        done=job.done,
        total=job.total if job.HasField("total") else None,
        failed_items=job.failed_items,
        meta=json.loads(job.meta_json or "null"),
        deliveries=job.deliveries,
        submitted_at=job.submit_time.ToDatetime(timezone.utc),
        started_at=time("start_time"),
        finished_at=time("finish_time"),
        error=": ".join(filter(None, (job.failure.type_name, job.failure.message))) or None,
        warning=job.warning or None,
        runtime=job.runtime or "threads",
        runtime_reason=job.runtime_reason or DEFAULT_REASON,
    )

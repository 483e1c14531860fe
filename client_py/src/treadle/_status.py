"""A job's status, as users see it."""

import dataclasses
import enum
import json
from datetime import datetime, timezone
from typing import Any, Literal

from .v1 import job_pb2


class JobState(str, enum.Enum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    def __str__(self) -> str:
        return self.value


@dataclasses.dataclass(frozen=True)
class JobStatus:
    id: str
    name: str
    kind: str
    """"call", "map" or "map_reduce"."""
    state: JobState
    queue: str
    priority: int
    attempts: int
    """How often it has started, reruns after a restart or a crash included."""
    done: int
    """Items finished. A call is one item."""
    total: int | None
    """Items in all; None until a file source has been counted."""
    failed_items: int
    """Items that were skipped, or stand as their exception. `errors()` yields them."""
    meta: Any
    deliveries: int
    """How often a result queue has handed it out."""
    submitted_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None
    """Why it failed or was cancelled, in one line."""
    warning: str | None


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
    )

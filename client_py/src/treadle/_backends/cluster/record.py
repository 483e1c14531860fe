"""What the client knows of one job on a cluster. Its result stays on the workers."""

import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from treadle._errors import TreadleError
from treadle._rpc.time_limit import time_left
from treadle._status import is_final
from treadle.v1 import job_pb2

_LOG_BYTES = 1 << 20
_LOOK_SECONDS = 1.0


class Part(NamedTuple):
    """Of the result. A MapReduce's take one position each; a map's, one for each item."""

    future: Any
    """Of an Outcome."""
    span: int
    items: int
    is_whole: bool


class Errors(NamedTuple):
    future: Any
    """Of a list of Failures, as bytes."""
    count: int  # type: ignore[assignment]


class Record:
    """Its driver changes it, inside `with record:`. Any thread may read it."""

    def __init__(self, spec: job_pb2.JobSpec, is_connected: Callable[[], bool]) -> None:
        options, kind = spec.options, str(spec.WhichOneof("work"))
        self.id = uuid.uuid4().hex
        self.job = job_pb2.Job(
            id=self.id,
            kind=f"JOB_KIND_{kind.upper()}",
            state=job_pb2.JOB_STATE_QUEUED,
            name=options.name,
            meta_json=options.meta_json,
            queue=options.queue,
            priority=options.priority,
        )
        self.job.submit_time.GetCurrentTime()
        self.parts: dict[int, Part] = {}  # By position.
        self.errors: dict[int, Errors] = {}  # By split.
        self._log = b""
        self._log_end = 0
        self._is_connected = is_connected
        self._changed = threading.Condition()
        self._version = 0

    def __enter__(self) -> job_pb2.Job:
        self._changed.acquire()
        return self.job

    def __exit__(self, *exception: object) -> None:
        self._version += 1
        self._changed.notify_all()
        self._changed.release()

    def write_log(self, text: bytes) -> None:
        self._log = (self._log + text)[-_LOG_BYTES:]
        self._log_end += len(text)

    def read_log(self, offset: int) -> tuple[int, bytes]:
        """It starts later than asked if older text has been dropped."""
        with self._changed:
            kept_from = self._log_end - len(self._log)
            return max(offset, kept_from), self._log[max(offset - kept_from, 0) :]

    def status(self) -> job_pb2.Job:
        job = job_pb2.Job()
        with self._changed:
            job.CopyFrom(self.job)
        return job

    def watch(self, deadline: float | None = None) -> Iterator[job_pb2.Job]:
        """Its status now, and after each change, until it is final."""
        seen = -1
        while True:
            with self._changed:
                while self._version == seen:
                    # A Dask client that closes may stop its loop before the driver has heard.
                    if not self._is_connected():
                        raise TreadleError("the Dask client is closed")
                    if (left := time_left(deadline)) == 0:
                        raise TimeoutError
                    self._changed.wait(min(left or _LOOK_SECONDS, _LOOK_SECONDS))
                seen, job = self._version, self.status()
            yield job
            if is_final(job):
                return

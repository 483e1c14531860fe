"""Waits for many calls on one stream, so that their results do not cost a request each."""

import contextlib
import itertools
import threading

from treadle._errors import TreadleError
from treadle._rpc import methods
from treadle._rpc.time_limit import time_left
from treadle._status import is_final
from treadle.v1 import payload_pb2, service_pb2

from .server import Daemon

SIZE = 1000
# With fewer, a request for each is quicker than a thread.
_WORTH_WATCHING = 8
_LONG_WAIT = 0.2

Value = tuple[bytes, str] | payload_pb2.Payload
"""The first is a pickle, and the version of the Python that made it."""


class BatchWatcher:
    """Up to SIZE calls that were submitted together. Watching starts with the first wait."""

    def __init__(self, daemon: Daemon, ids: list[str]) -> None:
        self._daemon = daemon
        self._changed = threading.Condition()
        self._started = self._is_watching = False
        self._pending = set(ids)
        self._values: dict[str, Value] = {}

    def add(self, job_id: str) -> bool:
        """Returns False if it is full, or a wait has begun."""
        with self._changed:
            if is_open := not self._started and len(self._pending) < SIZE:
                self._pending.add(job_id)
            return is_open

    def is_watching(self) -> bool:
        """Begins to watch, if that is worth it. If not, each job must be waited for by itself."""
        if not self._started:
            with self._changed:
                if not self._started and len(self._pending) >= _WORTH_WATCHING:
                    threading.Thread(target=self._watch, name="treadle-watch", daemon=True).start()
                    self._is_watching = True
                self._started = True
        return self._is_watching

    def take_value(self, job_id: str, deadline: float | None) -> Value | None:
        """Once it `is_watching`. Waits; without a value, the caller must ask the daemon why."""
        if job_id in self._pending:
            self._await(job_id, deadline)
        if (value := self._values.pop(job_id, None)) is not None:
            self._daemon.unmarked_reads.append(job_id)
        if not (self._pending or self._values) or len(self._daemon.unmarked_reads) >= SIZE:
            self._daemon.mark_read()
        return value

    def _await(self, job_id: str, deadline: float | None) -> None:
        def has_ended() -> bool:
            return job_id not in self._pending

        with self._changed:
            left = time_left(deadline)
            if self._changed.wait_for(
                has_ended, _LONG_WAIT if left is None else min(left, _LONG_WAIT)
            ):
                return None
        self._daemon.mark_read()  # The job may be waiting for the room that those take.
        with self._changed:
            self._changed.wait_for(has_ended, time_left(deadline))
        return None

    def _watch(self) -> None:
        def request() -> service_pb2.WatchJobsRequest:
            return service_pb2.WatchJobsRequest(
                job_ids=self._pending, include_values=True, final_only=True, bare_values=True
            )

        try:
            with contextlib.suppress(TreadleError):
                for response in self._daemon.connection.stream(methods.WATCH_JOBS, request):
                    self._note(response)
        finally:
            with self._changed:
                self._pending.clear()
                self._changed.notify_all()

    def _note(self, response: service_pb2.WatchJobsResponse) -> None:
        with self._changed:
            for values in response.values:
                ids, version = values.job_ids[:], itertools.repeat(values.python_version)
                self._values.update(
                    zip(ids, zip(values.pickles[:], version, strict=False), strict=True)
                )
                self._pending.difference_update(ids)
            for update in response.updates:
                job = update.job
                if is_final(job):
                    if update.HasField("value") and not job.warning:
                        self._values[job.id] = update.value
                    self._pending.discard(job.id)
            self._changed.notify_all()

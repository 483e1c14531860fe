"""A handle on one job."""

import heapq
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from treadle._backends import failures, payloads
from treadle._backends.daemon.batch_watcher import Cohort, Value
from treadle._backends.reading import LogReader, WholeResult, advance, grace_after
from treadle._errors import JobNotFound, Unavailable
from treadle._files.output import Output
from treadle._files.output.batch import Batch, Rerun
from treadle._files.sources import StrPath
from treadle._pickling import Pickled, json_codec
from treadle._rpc.connection import Connection, deadline_after
from treadle._rpc.time_limit import TimeLimit
from treadle._status import JobStatus, is_final, to_status
from treadle._worker import columns
from treadle.v1 import job_pb2, payload_pb2, service_pb2

from .profile import Profile, to_profile
from .progress import progress_bar


class ItemError(NamedTuple):
    index: int  # type: ignore[assignment]
    item: Any
    """None if it could not be loaded or pickled."""
    exception: Exception


class Job:
    """A stored job. It lives on in the daemon whatever becomes of this object. Thread-safe."""

    def __init__(
        self,
        connection: Connection,
        job_id: str,
        cohort: Cohort | None = None,
        output: Output | None = None,
        modules: set[str] | None = None,
    ) -> None:
        """`modules` are those that it was submitted with, if this client did that."""
        self._connection = connection
        self._id = job_id
        self._cohort = cohort
        self._output = output
        self._modules = modules

    @property
    def id(self) -> str:
        return self._id

    def __repr__(self) -> str:
        return f"<treadle.Job {self._id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other._id == self._id

    def __hash__(self) -> int:
        return hash(self._id)

    def status(self) -> JobStatus:
        return to_status(self._get())

    def result(self, timeout: float | None = None, *, progress: bool = False) -> Any:
        """Waits for a call's value, a map's list or a MapReduce's dict; or raises the job's error.

        Raises TimeoutError if the job has not finished within `timeout` seconds; it goes on
        running. This does not acknowledge the job. With the option `output`, it writes that file
        and returns its path.
        """
        deadline = deadline_after(timeout)
        if self._output is not None:
            return self._save(self._output, deadline, progress)
        if self._cohort is not None and not progress:
            self._connection.transport.check_usable()
            if self._cohort.is_watched():
                value = self._cohort.take_value(self._id, deadline)
            else:
                value = self._watch_alone(deadline)
            if isinstance(value, tuple):
                payloads.check_trust(self._connection, "the result")
                return Pickled(value[0], (), "the result", value[1]).load()
            if value is not None:
                return payloads.unpack(self._connection, value, "the result")

        whole = WholeResult(self)
        with TimeLimit(deadline):
            with progress_bar(progress) as show, closing(self._read(deadline)) as responses:
                for response in responses:
                    job = response.job
                    show(job)
                    if not whole.add(response):
                        break
            self._raise_unless_succeeded(job)
        if whole.must_be_marked:
            self._mark_read()
        return whole.value(job)

    def __iter__(self) -> Iterator[Any]:
        """Streams a map's values as they come, or a MapReduce's pairs once it has succeeded.

        If the job fails, its error is raised after the values that came before the first gap.
        """
        job = self._get()
        if job.kind == job_pb2.JOB_KIND_CALL:
            raise TypeError("a call has one value, so it cannot be iterated; use result()")
        # A MapReduce that is interrupted starts afresh, and pairs cannot be taken back.
        if job.kind == job_pb2.JOB_KIND_MAP_REDUCE and not is_final(job):
            job = self._wait()
        if job.kind == job_pb2.JOB_KIND_MAP or job.state == job_pb2.JOB_STATE_SUCCEEDED:
            for response in self._read(None):
                job = response.job
                for batch in response.batches:
                    yield from self._decode(job, batch)
        self._raise_unless_succeeded(job)
        self._mark_read()

    def save(
        self, path: StrPath, timeout: float | None = None, *, progress: bool = False
    ) -> StrPath:
        """Waits as `result` does, and writes JSON Lines, CSV or Parquet, by the path's ending.

        The file appears whole, or not at all. The result is never all in memory. Returns `path`.
        """
        return self._save(Output(path), deadline_after(timeout), progress)

    def top(self, k: int, *, key: Callable[[Any], Any] = lambda value: value) -> list[Any]:
        """A MapReduce's `k` pairs with the largest values, or a map's values; largest first."""
        has_pairs = self._get().kind == job_pb2.JOB_KIND_MAP_REDUCE

        def rank(row: Any) -> tuple[Any, ...]:
            value = key(row[1] if has_pairs else row)
            # NaN is neither more nor less than a number, and would leave the others out of order.
            return (value,) if value == value else ()

        return heapq.nlargest(k, self, key=rank)

    def to_arrow(self) -> Any:
        """Waits for the result, and returns it as a pyarrow.Table with the columns of `save`."""
        from treadle._files.output.parquet import to_table

        self._wait()
        table = to_table(lambda: self._batches(None, progress=False))
        self._mark_read()
        return table

    def finished(self) -> Iterator[tuple[int, Any]]:
        """Yields (index, value) for each item of a map that has its value now, in any state."""
        for response in self._read(None, stored_only=True):
            if response.job.kind != job_pb2.JOB_KIND_MAP:
                raise TypeError("only a map has values for its items")
            for batch in response.batches:
                if batch.HasField("payload"):
                    yield from enumerate(self._decode(response.job, batch), batch.position)

    def errors(self) -> Iterator[ItemError]:
        """Yields the items that have failed so far: in input order, then one that ended the job."""
        request = service_pb2.ReadErrorsRequest(job_id=self._id)
        for response in self._connection.stream("ReadErrors", lambda: request):
            for failure in response.failures:
                request.first_item_index = failure.item_index + 1
                yield self._item_error(failure)
        if (fatal := self._get().failure).HasField("item_index"):
            yield self._item_error(fatal)

    def logs(self) -> str:
        """What the job has printed or logged so far; of a long log, the last megabyte."""
        return "".join(self.stream_logs(follow=False))

    def stream_logs(self, *, follow: bool = True) -> Iterator[str]:
        """Yields the log in pieces; with `follow`, until the job has finished."""
        reader = LogReader(self._id, follow)
        for response in self._connection.stream("ReadLog", lambda: reader.request):
            yield from reader.add(response)
        if rest := reader.rest():
            yield rest

    def profile(self) -> Profile | None:
        """How parallel the job has been, and why not more. None if it has no recorded activity."""
        request = service_pb2.ExplainJobRequest(job_id=self._id)
        response = self._connection.call("ExplainJob", lambda: request)
        return to_profile(response.profile) if response.HasField("profile") else None

    def cancel(self) -> bool:
        """Stops the job and waits for that. Returns False if it had succeeded or failed already."""
        self._request_cancel()
        return self._wait().state == job_pb2.JOB_STATE_CANCELLED

    def retry(self) -> "Job":
        """Queues a finished job again, under the same id, for the items that have no value."""
        self._connection.call("RetryJob", lambda: service_pb2.RetryJobRequest(job_id=self._id))
        return self

    def ack(self) -> bool:
        """Takes the finished job off its result queue. It stays readable by id.

        For a job from `results()`, this and the next two concern that delivery alone. They change
        nothing, and return False, if the job has been delivered again or retried since.
        """
        self._connection.call("AckJob", lambda: service_pb2.AckJobRequest(job_id=self._id))
        return True

    def nack(self, delay: float = 0) -> bool:
        """Puts the job back on its result queue, to be delivered again after `delay` seconds."""
        request = service_pb2.NackJobRequest(job_id=self._id, delay_seconds=delay)
        self._connection.call("NackJob", lambda: request)
        return True

    def renew(self, lease: float | None = None) -> bool:
        """Makes its lease end so many seconds from now; by default, as many as at first.

        Returns False if the lease has ended.
        """
        raise TypeError("only a job from results() has a lease")

    def _request_cancel(self) -> None:
        """Does not wait for the job to stop."""
        self._connection.unwritten_outputs.pop(self._id, None)
        self._connection.call("CancelJob", lambda: service_pb2.CancelJobRequest(job_id=self._id))

    def _mark_read(self) -> None:
        self._connection.mark_read([self._id])

    def _save(self, output: Output, deadline: float | None, progress: bool) -> StrPath:
        unwritten = self._connection.unwritten_outputs
        owed = unwritten.pop(self._id, None) if output is self._output else None
        try:
            with TimeLimit(deadline):
                output.write(lambda: self._batches(deadline, progress))
        except TimeoutError:
            if owed is not None:
                unwritten[self._id] = owed
            raise
        self._mark_read()
        return output.given

    def _batches(self, deadline: float | None, progress: bool) -> Generator[Batch, None, None]:
        """At least one; and none that is empty, but for that of an empty result."""
        generation = None  # That of the batches so far.
        with progress_bar(progress) as show, closing(self._read(deadline)) as responses:
            for response in responses:
                show(job := response.job)
                if job.kind == job_pb2.JOB_KIND_CALL:
                    raise TypeError("a call has one value, and so no rows; use result()")
                if is_final(job) and job.state != job_pb2.JOB_STATE_SUCCEEDED:
                    break
                if generation not in (None, response.generation):
                    raise Rerun
                for batch in response.batches:
                    if batch.WhichOneof("content"):
                        generation = response.generation
                        yield self._tabulate(job, batch)
        self._raise_unless_succeeded(job)
        if generation is None:
            is_map = job.kind == job_pb2.JOB_KIND_MAP
            yield Batch({"value": []} if is_map else {"key": [], "value": []})

    def _tabulate(self, job: job_pb2.Job, batch: job_pb2.ResultBatch) -> Batch:
        if job.kind == job_pb2.JOB_KIND_MAP:
            return Batch.of_values(self._decode(job, batch))
        if batch.payload.codec != payload_pb2.CODEC_PAIRS:
            return Batch.of_pairs(self._decode(job, batch))
        layout, fields, values = columns.decode_columns(*self._fetch_pairs(batch.payload))
        if layout == "pickled":
            return Batch.of_pairs(zip(fields[0], values, strict=True))
        if layout == "tuples":
            return Batch.of_fields(fields, values)
        return Batch({"key": fields[0], "value": values})

    def _fetch_pairs(self, payload: payload_pb2.Payload) -> tuple[bytes, str]:
        payloads.check_trust(self._connection, "the result")
        return self._unless_dropped(payloads.fetch, payload.data), payload.python_version

    def _unless_dropped(self, fetch: Callable[..., Any], *arguments: Any) -> Any:
        """A job that turns out too large for the store loses its values as they are read."""
        try:
            return fetch(self._connection, *arguments)
        except JobNotFound:
            if (job := self._get()).state != job_pb2.JOB_STATE_FAILED:
                raise
        raise failures.to_exception(self._connection, job.failure)

    def _get(self) -> job_pb2.Job:
        request = service_pb2.GetJobRequest(job_id=self._id)
        job: job_pb2.Job = self._connection.call("GetJob", lambda: request).job
        return job

    def _wait(self) -> job_pb2.Job:
        request = service_pb2.WatchJobsRequest(job_ids=[self._id])
        for response in self._connection.stream("WatchJobs", lambda: request):
            job: job_pb2.Job = response.updates[0].job
        return job

    def _watch_alone(self, deadline: float | None) -> Value | None:
        """Waits for a call. Without a value, the caller must ask the daemon what happened."""
        request = service_pb2.WatchJobsRequest(
            job_ids=[self._id], final_only=True, bare_values=True, mark_read=True
        )
        began, value = time.monotonic(), None
        try:
            for response in self._connection.stream("WatchJobs", lambda: request, deadline):
                for values in response.values:
                    value = values.pickles[0], values.python_version
        except TimeoutError:
            self._require_final(began)
        except KeyboardInterrupt:
            self._connection.abandoned_jobs.add(self._id)
            raise
        return value

    def _read(
        self, deadline: float | None, *, stored_only: bool = False
    ) -> Generator[service_pb2.ReadResultResponse, None, None]:
        request = service_pb2.ReadResultRequest(job_id=self._id, stored_only=stored_only)
        began, has_ended = time.monotonic(), False
        try:
            with closing(self._read_from(request, deadline)) as responses:
                for response in responses:
                    has_ended = is_final(response.job)
                    yield response
        except TimeoutError:
            if not has_ended:
                self._require_final(began)
            yield from self._read_from(request, None)
        except KeyboardInterrupt:
            self._connection.abandoned_jobs.add(self._id)
            raise

    def _read_from(
        self, request: service_pb2.ReadResultRequest, deadline: float | None
    ) -> Generator[service_pb2.ReadResultResponse, None, None]:
        with closing(self._connection.stream("ReadResult", lambda: request, deadline)) as responses:
            for response in responses:
                advance(request, response)
                yield response

    def _require_final(self, began: float) -> None:
        """For a wait that has timed out. The timeout is on the job, not on fetching its result."""
        if not self._is_final_within(grace_after(began)):
            raise TimeoutError(f"job {self._id} has not finished yet") from None

    def _is_final_within(self, seconds: float) -> bool:
        request = service_pb2.GetJobRequest(job_id=self._id)
        try:
            return is_final(self._connection.transport.call("GetJob", request, timeout=seconds).job)
        except (Unavailable, TimeoutError):
            return False

    def _decode(self, job: job_pb2.Job, batch: job_pb2.ResultBatch) -> Any:
        """The batch's values or pairs, as an iterable."""
        if batch.HasField("failure"):
            return [failures.to_exception(self._connection, batch.failure)]
        if not batch.HasField("payload"):
            return []
        if batch.payload.codec == payload_pb2.CODEC_PAIRS:
            return columns.decode_pairs(*self._fetch_pairs(batch.payload))
        value = self._unless_dropped(payloads.unpack, batch.payload, "the result")
        if job.kind == job_pb2.JOB_KIND_MAP_REDUCE:
            return json_codec.as_pairs(value)
        return [value] if job.kind == job_pb2.JOB_KIND_CALL else value

    def _item_error(self, failure: job_pb2.Failure) -> ItemError:
        item = failures.item_of(self._connection, failure)
        return ItemError(failure.item_index, item, failures.to_exception(self._connection, failure))

    def _raise_unless_succeeded(self, job: job_pb2.Job) -> None:
        if job.warning:
            warnings.warn(f"job {job.id}: {job.warning}", RuntimeWarning, stacklevel=3)
        if job.state != job_pb2.JOB_STATE_SUCCEEDED:
            raise failures.to_exception(self._connection, job.failure)

"""Answers for a Dask cluster as a daemon would, so that `Client` and `Job` serve it unchanged."""

import asyncio
import contextlib
import hashlib
import itertools
import threading
import uuid
import weakref
from collections import Counter
from collections.abc import Generator, Iterator
from typing import Any

from treadle._backends.submission import function_of, source_of
from treadle._errors import JobNotFound, TreadleError, Unavailable, UploadGone
from treadle._rpc.connection import deadline_after, time_left
from treadle._rpc.transport import Request
from treadle._status import is_final
from treadle._version import __version__
from treadle.v1 import job_pb2, service_pb2

from .broadcasts import Parcels
from .driver import Driver, failure_of
from .messages import data_in
from .record import Part, Record
from .shuffle import require_success
from .worker_plugin import ENVOY

# Of a function and what it captures, into the task of each share.
_MAX_COPIED_BYTES = 64 << 10
_REFUSED = {
    "AckJob": "ack(): it is in no result queue",
    "NackJob": "nack(): it is in no result queue",
    "RetryJob": "retry(): submit it again",
    "ExplainJob": "profile(): see the cluster's trace()",
}


class ClusterTransport:
    """Thread-safe. It never raises Unavailable, since Dask rides out what can be."""

    # Files are read where they lie. The daemons' extension serves here too, if it is on this host.
    same_host = is_local = True
    in_job = False

    def __init__(self, dask: Any, server: service_pb2.GetServerInfoResponse) -> None:
        self.address: str = dask.scheduler.address
        self._dask = dask
        self._server = server
        self._name = f"treadle-{dask.id}-{uuid.uuid4().hex}"  # See the envoy's Sweeper.
        self._lock = threading.Lock()
        self._is_closed = False
        self._uploads: dict[str, bytes] = {}
        self._claims: Counter[str] = Counter()  # Two threads may upload the same bytes.
        self._parcels = Parcels(dask, self._name)
        self._unstarted: dict[str, tuple[Driver, Driver | None]] = {}
        self._drivers: weakref.WeakValueDictionary[str, Driver] = weakref.WeakValueDictionary()
        self._running: set[Driver] = set()
        dask.subscribe_topic(self._name, self._on_progress)

    def start(self, job_id: str, shares: int | None) -> Driver:
        """Follows SubmitJobs. Once the job has ended, it lasts as long as what this returns."""
        driver, source = self._unstarted.pop(job_id)
        self._running.add(driver)
        running = weakref.ref(driver)
        driver.ended.add_done_callback(lambda _: self._running.discard(running()))
        driver.start(self._server.workers, shares, source)
        return driver

    def call(
        self, method: str, request: Request, *, timeout: float | None = None, patient: bool = False
    ) -> Any:
        (response,) = self.stream(method, request, timeout=timeout)
        return response

    def stream(
        self, method: str, request: Any, *, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        self.check_usable()
        if method in _REFUSED:
            raise TreadleError(f"a job on a Dask cluster has no {_REFUSED[method]}")
        match method:
            case "GetServerInfo":
                yield self._server
            case "UploadBlob":
                yield self._upload(b"".join(each.data for each in request))
            case "FindFiles":
                yield self._find_files(request)
            case "SubmitJobs":
                ids = [self._prepare(each.spec) for each in request.submissions]
                yield service_pb2.SubmitJobsResponse(job_ids=ids)
            case "GetJob":
                yield service_pb2.GetJobResponse(job=self._find(request.job_id).record.status())
            case "ListJobs":
                yield service_pb2.ListJobsResponse(jobs=self._unfinished(request.state))
            case "CancelJob":
                self._find(request.job_id).cancel()
                yield service_pb2.CancelJobResponse()
            case "WatchJobs":
                for job in self._find(*request.job_ids).record.watch():
                    yield service_pb2.WatchJobsResponse(updates=[{"job": job}])
            case "ReadResult":
                record = self._find(request.job_id).record
                yield from _read_result(record, request, deadline_after(timeout))
            case "ReadErrors":
                yield from _read_errors(self._find(request.job_id).record)
            case "ReadLog":
                yield from _read_log(self._find(request.job_id).record, request)
            case _:
                raise TreadleError(f"a Dask cluster does not serve {method}")

    def check_usable(self) -> None:
        if self._is_closed:
            raise TreadleError("the client is closed")

    def close(self) -> None:
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if was_closed or self._dask.status != "running":
            return
        for driver in (running := self._running.copy()):
            driver.cancel()
        for driver in running:
            with contextlib.suppress(TreadleError):
                list(driver.record.watch())
        for driver in list(self._drivers.values()):
            driver.record.parts, driver.record.errors = {}, {}
            driver.parcels[0].close()
        self._dask.unsubscribe_topic(self._name)
        self._parcels.close()

    def _on_progress(self, event: tuple[float, tuple[str, int | None, int]]) -> None:
        job_id, share, done = event[1]
        if driver := self._drivers.get(job_id):
            driver.note_progress(share, done)

    def _unfinished(self, state: int) -> list[job_pb2.Job]:
        """Each counts as running, since it may wait long for a host."""
        if state != job_pb2.JOB_STATE_RUNNING or self._dask.status != "running":
            return []
        jobs = (driver.record.status() for driver in self._running.copy())
        return [
            job_pb2.Job(id=job.id, state=job_pb2.JOB_STATE_RUNNING)
            for job in jobs
            if not is_final(job)
        ]

    def _find(self, job_id: str) -> Driver:
        if (driver := self._drivers.get(job_id)) is None:
            raise JobNotFound(f"job {job_id} was not submitted to this cluster by this client")
        return driver

    def _upload(self, data: bytes) -> service_pb2.UploadBlobResponse:
        blob_id = _id_of(data)
        with self._lock:
            self._uploads[blob_id] = data
            self._claims[blob_id] += 1
        return service_pb2.UploadBlobResponse(blob_id=blob_id)

    def _release(self, blob_id: str) -> None:
        self._claims[blob_id] -= 1
        if not self._claims[blob_id]:
            del self._claims[blob_id], self._uploads[blob_id]

    def _find_files(self, request: service_pb2.FindFilesRequest) -> service_pb2.FindFilesResponse:
        question = (__version__, "find_files", request.SerializeToString())
        try:
            answer = self._dask.submit(ENVOY.perform, *question, pure=False).result()
        except (ImportError, Unavailable) as error:
            raise TreadleError(str(error)) from None
        return service_pb2.FindFilesResponse.FromString(answer)

    def _prepare(self, submitted: job_pb2.JobSpec) -> str:
        spec = job_pb2.JobSpec()
        spec.CopyFrom(submitted)
        source = self._find(source_id) if (source_id := source_of(spec).job_id) else None
        if source is not None and source.record.job.kind == job_pb2.JOB_KIND_CALL:
            raise ValueError("a call has one value, so it cannot be a source of items")
        with self._lock:
            for blob_id in {function_of(spec).bundle, *function_of(spec).shared_blob_ids} - {""}:
                self._send_parcel(blob_id)
            used = set()
            for data in data_in(spec):
                if data.HasField("blob"):
                    used.add(blob_id := data.blob.blob_id)
                    data.embedded = self._uploads[blob_id][
                        data.blob.offset : data.blob.offset + data.blob.size
                    ]
            for blob_id in used:
                self._release(blob_id)
        driver = Driver(self._dask, self._name, spec)
        driver.parcels.append(own := Parcels(self._dask, f"{self._name}-{driver.record.id}"))
        driver.parcels += source.parcels if source else []
        for data in () if spec.HasField("call") else data_in(function_of(spec)):
            if len(content := data.embedded) > _MAX_COPIED_BYTES:
                data.blob.blob_id, data.blob.size = _id_of(content), len(content)
                own.send(data.blob.blob_id, content)
        self._drivers[driver.record.id] = driver
        self._unstarted[driver.record.id] = driver, source
        return driver.record.id

    def _send_parcel(self, blob_id: str) -> None:
        if blob_id in self._parcels:
            return
        if blob_id not in self._uploads:
            raise UploadGone(f"there is no blob '{blob_id}'", blob_id)
        self._parcels.send(blob_id, self._uploads[blob_id])
        self._release(blob_id)


def _id_of(blob: bytes) -> str:
    return hashlib.sha256(blob).hexdigest()


def _read_result(
    record: Record, request: service_pb2.ReadResultRequest, deadline: float | None
) -> Iterator[service_pb2.ReadResultResponse]:
    position = request.position
    yield service_pb2.ReadResultResponse(job=record.status())  # Before any wait for a part.
    for job in record.watch(deadline):
        stored = sorted(record.parts.copy().items()) if request.stored_only else []
        while stored or (not request.stored_only and position in record.parts):
            start, part = stored.pop(0) if stored else (position, record.parts[position])
            response = _fetch(job, start, part, deadline)
            if not request.stored_only:
                del response.batches[_until_gap(job, start, response) :]
            yield response
            if response.job.failure != job.failure:
                return
            position = start + part.span if part.is_whole else -1
        yield service_pb2.ReadResultResponse(job=job)
        if request.stored_only:
            return


def _fetch(
    job: job_pb2.Job, start: int, part: Part, deadline: float | None
) -> service_pb2.ReadResultResponse:
    """If the part has been lost and cannot be made again, the response has the job as failed."""
    response = service_pb2.ReadResultResponse(job=job)
    try:
        outcome = part.future.result(time_left(deadline))
        if part.is_whole:
            require_success(outcome)
    except asyncio.TimeoutError:
        raise TimeoutError from None
    except Exception as error:
        response.job.state = job_pb2.JOB_STATE_FAILED
        response.job.failure.CopyFrom(failure_of(error))
        return response
    for data in outcome["batches"]:
        batch = response.batches.add()
        batch.ParseFromString(data)
        if job.kind == job_pb2.JOB_KIND_MAP_REDUCE:
            batch.position = start
    return response


def _until_gap(job: job_pb2.Job, start: int, response: service_pb2.ReadResultResponse) -> int:
    """How many of its batches follow each other from `start`."""
    if job.kind != job_pb2.JOB_KIND_MAP:
        return len(response.batches)
    for number, batch in enumerate(response.batches):
        if batch.position != start:
            return number
        start += batch.span
    return len(response.batches)


def _read_errors(record: Record) -> Iterator[service_pb2.ReadErrorsResponse]:
    for _, errors in sorted(record.errors.copy().items()):
        failures = map(job_pb2.Failure.FromString, errors.future.result())
        yield service_pb2.ReadErrorsResponse(failures=itertools.islice(failures, errors.count))


def _read_log(
    record: Record, request: service_pb2.ReadLogRequest
) -> Iterator[service_pb2.ReadLogResponse]:
    offset = request.offset
    for job in record.watch():
        offset, text = record.read_log(offset)
        if text:
            yield service_pb2.ReadLogResponse(offset=offset, text=text)
        offset += len(text)
        if is_final(job) or not request.follow:
            return

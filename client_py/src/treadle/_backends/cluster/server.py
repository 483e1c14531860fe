"""A Dask cluster, as one client sees it."""

import contextlib
import threading
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from treadle._backends.payloads import blob_id_of
from treadle._backends.protocol import Server
from treadle._backends.submission import function_of, source_of
from treadle._bundles.bundler import Bundler
from treadle._errors import JobNotFound, TreadleError, Unavailable, UploadGone
from treadle._status import is_final
from treadle._version import __version__
from treadle.v1 import job_pb2, service_pb2

from .broadcasts import Broadcasts
from .driver import Driver
from .messages import data_in
from .worker_plugin import PLUGINS

# Of a function and what it captures, into the task of each input split.
_MAX_COPIED_BYTES = 64 << 10


class ClusterServer(Server):
    """It never raises Unavailable, since Dask waits out what can be. Files are read where they
    lie, and the daemons' extension serves here too, if it is on this host."""

    def __init__(
        self, dask: Any, info: service_pb2.GetServerInfoResponse, bundler: Bundler
    ) -> None:
        super().__init__(dask.scheduler.address, bundler)
        self.unpickles = not info.registered_only
        self.dask = dask
        self._info = info
        self._name = f"treadle-{dask.id}-{uuid.uuid4().hex}"  # See the Sweeper of worker_plugin.py.
        self._lock = threading.Lock()
        self._is_closed = False
        self._uploads: dict[str, bytes] = {}
        self._claims: Counter[str] = Counter()  # Two threads may upload the same bytes.
        self._broadcasts = Broadcasts(dask, self._name)
        self._unstarted: dict[str, tuple[Driver, Driver | None]] = {}
        self._drivers: weakref.WeakValueDictionary[str, Driver] = weakref.WeakValueDictionary()
        self._running: set[Driver] = set()
        dask.subscribe_topic(self._name, self._on_progress)

    def start(self, job_id: str, splits: int | None) -> Driver:
        """Follows `store`. Once the job has ended, it lasts as long as what this returns."""
        driver, source = self._unstarted.pop(job_id)
        self._running.add(driver)
        running = weakref.ref(driver)
        driver.ended.add_done_callback(lambda _: self._running.discard(running()))
        driver.start(self._info.workers, splits, source)
        return driver

    @property
    def info(self) -> service_pb2.GetServerInfoResponse:
        return self._info

    def upload(self, make_pieces: Callable[[], Iterable[bytes]]) -> str:
        self.check_usable()
        blob_id = blob_id_of([data := b"".join(make_pieces())])
        with self._lock:
            self._uploads[blob_id] = data
            self._claims[blob_id] += 1
        return blob_id

    def download(self, request: service_pb2.DownloadBlobRequest) -> bytes:
        raise TreadleError("a Dask cluster keeps no blobs: its results carry all their data")

    def find_files(self, request: service_pb2.FindFilesRequest) -> Iterable[job_pb2.File]:
        self.check_usable()
        question = (__version__, "find_files", request.SerializeToString())
        try:
            answer = self.dask.submit(PLUGINS.perform, *question, pure=False).result()
        except (ImportError, Unavailable) as error:
            raise TreadleError(str(error)) from None
        return service_pb2.FindFilesResponse.FromString(answer).files

    def store(self, request: service_pb2.SubmitJobsRequest, durable: bool) -> list[str]:
        """Each job then waits for `start`."""
        self.check_usable()
        return [self._prepare(each.spec) for each in request.submissions]

    def bundle_of(self, job_id: str) -> str:
        return self._find(job_id).record.job.bundle

    def list_jobs(self, state: job_pb2.JobState, session: int) -> Iterator[job_pb2.Job]:
        """Each that is unfinished counts as running, since it may wait long for a host."""
        if state == job_pb2.JOB_STATE_RUNNING and self.dask.status == "running":
            for driver in () if self._is_closed else self._running.copy():
                if not is_final(driver.record.status()):
                    yield job_pb2.Job(id=driver.record.id, state=state)

    def check_usable(self) -> None:
        if self._is_closed:
            raise TreadleError("the client is closed")

    def close(self) -> None:
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if was_closed or self.dask.status != "running":
            return
        for driver in (running := self._running.copy()):
            driver.cancel()
        for driver in running:
            with contextlib.suppress(TreadleError):
                list(driver.record.watch())
        for driver in list(self._drivers.values()):
            driver.record.parts, driver.record.errors = {}, {}
            driver.broadcasts[0].close()
        self.dask.unsubscribe_topic(self._name)
        self._broadcasts.close()

    def _on_progress(self, event: tuple[float, tuple[str, int | None, int]]) -> None:
        job_id, split, done = event[1]
        if driver := self._drivers.get(job_id):
            driver.note_progress(split, done)

    def _find(self, job_id: str) -> Driver:
        if (driver := self._drivers.get(job_id)) is None:
            raise JobNotFound(f"job {job_id} was not submitted to this cluster by this client")
        return driver

    def _release(self, blob_id: str) -> None:
        self._claims[blob_id] -= 1
        if not self._claims[blob_id]:
            del self._claims[blob_id], self._uploads[blob_id]

    def _prepare(self, submitted: job_pb2.JobSpec) -> str:
        spec = job_pb2.JobSpec()
        spec.CopyFrom(submitted)
        source = self._find(source_id) if (source_id := source_of(spec).job_id) else None
        if source is not None and source.record.job.kind == job_pb2.JOB_KIND_CALL:
            raise ValueError("a call has one value, so it cannot be a source of items")
        with self._lock:
            for blob_id in {function_of(spec).bundle, *function_of(spec).shared_blob_ids} - {""}:
                self._send_broadcast(blob_id)
            used = set()
            for data in data_in(spec):
                if data.HasField("blob"):
                    used.add(blob_id := data.blob.blob_id)
                    data.embedded = self._uploads[blob_id][
                        data.blob.offset : data.blob.offset + data.blob.size
                    ]
            for blob_id in used:
                self._release(blob_id)
        driver = Driver(self.dask, self._name, spec)
        driver.broadcasts.append(own := Broadcasts(self.dask, f"{self._name}-{driver.record.id}"))
        driver.broadcasts += source.broadcasts if source else []
        for data in () if spec.HasField("call") else data_in(function_of(spec)):
            if len(content := data.embedded) > _MAX_COPIED_BYTES:
                data.blob.blob_id, data.blob.size = blob_id_of([content]), len(content)
                own.send(data.blob.blob_id, content)
        self._drivers[driver.record.id] = driver
        self._unstarted[driver.record.id] = driver, source
        return driver.record.id

    def _send_broadcast(self, blob_id: str) -> None:
        if blob_id in self._broadcasts:
            return
        if blob_id not in self._uploads:
            raise UploadGone(f"there is no blob '{blob_id}'", blob_id)
        self._broadcasts.send(blob_id, self._uploads[blob_id])
        self._release(blob_id)

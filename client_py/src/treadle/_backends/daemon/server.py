"""A daemon, as one client sees it."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol
from weakref import WeakValueDictionary

from treadle._backends.payloads import blob_id_of
from treadle._backends.protocol import Server
from treadle._backends.runtimes import THREADS
from treadle._bundles.bundler import Bundler
from treadle._errors import JobNotFound, LimitExceeded, TreadleError
from treadle._rpc import methods
from treadle._rpc.connection import Connection
from treadle._rpc.session import Session
from treadle._rpc.waiter import THREAD, block_on
from treadle.v1 import job_pb2, service_pb2

_LISTING_SECONDS = 5.0


class Lane(Protocol):
    """Sends calls through shared memory."""

    def leave_if_in(self, queue: str) -> None: ...

    def close(self) -> None: ...


class Daemon(Server):
    def __init__(self, connection: Connection, bundler: Bundler, *, unpickles: bool = True) -> None:
        transport = connection.transport
        super().__init__(transport.address, bundler)
        self.connection = connection
        self.same_host, self.in_job = transport.same_host, transport.in_job
        self.allows_extension = transport.is_local and not transport.in_job
        self.unpickles = unpickles and not connection.info.registered_only
        self.dashboard: str | None = None
        self.unmarked_reads: list[str] = []
        """The jobs that have been read, of which the daemon is still to be told."""
        self.lanes: WeakValueDictionary[str, Lane] = WeakValueDictionary()
        """Those of the client's views, by their options."""
        self.lane_threads: dict[object, Lane] = {}
        """The I/O threads that are running, of executors' lanes too."""
        self.lane_tasks: WeakValueDictionary[str, Any] = WeakValueDictionary()
        """The calls in lanes whose ids have been asked for."""
        self._session: Session | None = None
        self._session_lock = threading.Lock()

    @property
    def info(self) -> service_pb2.GetServerInfoResponse:
        return self.connection.info

    def session(self) -> Session:
        """The one that lasts as long as this client, or its daemon."""
        with self._session_lock:
            if self._session is None or self._session.has_ended:
                self._session = self.connection.open_session()
            return self._session

    @property
    def session_id(self) -> int:
        return 0 if self._session is None or self._session.has_ended else self._session.id

    def environment(self, runtime: str = THREADS) -> service_pb2.Environment:
        with contextlib.suppress(TreadleError):
            return super().environment(runtime)
        # The daemon may have been restarted with other flags.
        request = service_pb2.GetServerInfoRequest()
        self.connection.info = self.connection.call(methods.GET_SERVER_INFO, request)
        return super().environment(runtime)

    def upload(self, make_pieces: Callable[[], Iterable[bytes]]) -> str:
        def requests() -> Iterator[service_pb2.UploadBlobRequest]:
            pieces = (service_pb2.UploadBlobRequest(data=piece) for piece in make_pieces())
            return itertools.chain(pieces, [service_pb2.UploadBlobRequest(last=True)])

        try:
            return self.connection.call(methods.UPLOAD_BLOB, requests).blob_id
        except LimitExceeded:
            # It may belong to a job that is stored already, and is only being sent again.
            if not self._reuse(blob_id := blob_id_of(make_pieces())):
                raise
        return blob_id

    def _reuse(self, blob_id: str) -> bool:
        only = [service_pb2.UploadBlobRequest(stored_blob_id=blob_id, last=True)]
        try:
            return self.connection.call(methods.UPLOAD_BLOB, only.__iter__).blob_id == blob_id
        except (JobNotFound, LimitExceeded):
            return False

    def download(self, request: service_pb2.DownloadBlobRequest) -> bytes:
        pieces: list[bytes] = []

        def start() -> service_pb2.DownloadBlobRequest:
            pieces.clear()
            return request

        for response in self.connection.stream(methods.DOWNLOAD_BLOB, start):
            pieces.append(response.data)
        return b"".join(pieces)

    def find_files(self, request: service_pb2.FindFilesRequest) -> Iterable[job_pb2.File]:
        return self.connection.call(methods.FIND_FILES, request).files

    def store(self, request: service_pb2.SubmitJobsRequest, durable: bool) -> list[str]:
        def in_session() -> service_pb2.SubmitJobsRequest:
            request.session_id = self.session().id
            return request

        if self.unmarked_reads:  # The new jobs may need their room.
            self.mark_read()
        response = self.connection.call(methods.SUBMIT_JOBS, request if durable else in_session)
        return response.job_ids[:]

    def bundle_of(self, job_id: str) -> str:
        request = service_pb2.GetJobRequest(job_id=job_id)
        return self.connection.call(methods.GET_JOB, request).job.bundle

    def list_jobs(self, state: job_pb2.JobState, session: int) -> Iterator[job_pb2.Job]:
        request = service_pb2.ListJobsRequest(state=state, page_size=100, session_id=session)
        while not self.connection.gone_for_good():
            page = self._call_once(methods.LIST_JOBS, request, _LISTING_SECONDS)
            if page is None:
                return
            yield from page.jobs
            request.page_token = page.next_page_token
            if not request.page_token:
                return

    def mark_read(self, job_ids: Sequence[str] = ()) -> None:
        """Lets these and `unmarked_reads` go early if the store fills. It may fail quietly."""
        earlier, self.unmarked_reads = self.unmarked_reads, []
        if job_ids or earlier:
            request = service_pb2.MarkReadRequest(job_ids=[*job_ids, *earlier])
            self._call_once(methods.MARK_READ, request, 1)

    def set_paused(self, queue: str, paused: bool) -> None:
        request = service_pb2.SetQueuePausedRequest(queue=queue, paused=paused)
        self.connection.call(methods.SET_QUEUE_PAUSED, request)
        (self.paused_queues.add if paused else self.paused_queues.discard)(queue)
        for lane in list(self.lane_threads.values()) if paused else ():
            lane.leave_if_in(queue)

    def close_lanes(self) -> None:
        for lane in list(self.lanes.values()):
            lane.close()

    def _call_once(
        self,
        method: methods.Method[methods.Request, methods.Response],
        request: methods.Request,
        seconds: float,
    ) -> methods.Response | None:
        with contextlib.suppress(TreadleError, TimeoutError):
            return block_on(self.connection.call_once(THREAD, method, request, seconds))
        return None

"""Takes one task through a host's daemon, as a job that is not durable."""

import contextlib
import threading
from typing import Any, TypeVar

from google.protobuf.message import Message

from treadle._backends import payloads
from treadle._backends.cluster.messages import (
    Outcome,
    Pieces,
    Summary,
    TaskSpec,
    broadcast_name,
    data_in,
)
from treadle._backends.daemon.server import Daemon
from treadle._backends.submission import function_of
from treadle._errors import JobNotFound, TreadleError, Unavailable, UploadGone
from treadle._rpc import methods
from treadle._rpc.session import Session
from treadle.v1 import job_pb2, payload_pb2, service_pb2

_PROGRESS_SECONDS = 0.25
# An upload is synced, which takes longer than storing this much with the job.
_MAX_EMBEDDED = 1 << 20

AnyMessage = TypeVar("AnyMessage", bound=Message)


class Lost(Exception):
    """The daemon has gone, or has dropped the job."""


class TaskRun:
    """Any thread may abandon it."""

    def __init__(self, worker: Any, task: TaskSpec, spec: job_pb2.JobSpec) -> None:
        self.task = task
        self.is_abandoned = False
        self.over = threading.Event()
        self._worker = worker
        self._spec = spec
        self._session: Session | None = None
        self._done: int | None = None  # Until it has started.

    def abandon(self) -> None:
        self.is_abandoned = True
        if session := self._session:
            session.close()

    def run(self, daemon: Daemon) -> Outcome:
        """The session takes the job with it, should this process die."""
        session = None
        try:
            self._session = session = daemon.connection.open_session()
            if self.is_abandoned:
                raise Lost("it is no longer wanted")
            job = self._watch(daemon, self._submit(daemon, session))
            if job.state == job_pb2.JOB_STATE_CANCELLED:
                raise Lost("the daemon has cancelled the job")
            return self._collect(daemon, job)
        except TreadleError as error:
            is_lost = isinstance(error, Unavailable | JobNotFound) or self.is_abandoned
            if is_lost or (session is not None and session.has_ended):
                raise Lost(str(error)) from None
            raise
        finally:
            if session is not None:
                session.close()

    def _submit(self, daemon: Daemon, session: Session) -> str:
        request = service_pb2.SubmitJobsRequest(session_id=session.id)
        spec = request.submissions.add(spec=self._spec).spec
        client, function = self.task["client"], function_of(spec)
        unsent = {it: client for it in (function.bundle, *function.shared_blob_ids) if it}
        for data in data_in(function):
            if data.HasField("blob"):
                unsent[data.blob.blob_id] = f"{client}-{self.task['job_id']}"
        held = [(data, data.embedded) for data in data_in(spec) if not data.HasField("blob")]
        if sum(len(content) for _, content in held) > _MAX_EMBEDDED:
            blob_id = payloads.upload_bytes(daemon, b"".join(content for _, content in held))
            offset = 0
            for data, content in held:
                data.blob.blob_id, data.blob.offset, data.blob.size = blob_id, offset, len(content)
                offset += len(content)
        while True:
            try:
                return daemon.connection.call(methods.SUBMIT_JOBS, request).job_ids[0]
            except UploadGone as error:
                if (missing := error.blob_id) not in unsent:
                    raise
                broadcast = self._worker.plugins[broadcast_name(unsent.pop(missing), missing)]
                payloads.upload_bytes(daemon, broadcast.data)

    def _watch(self, daemon: Daemon, job_id: str) -> job_pb2.Job:
        request = service_pb2.WatchJobsRequest(job_ids=[job_id])
        for response in daemon.connection.stream(methods.WATCH_JOBS, request):
            job = response.updates[0].job
            if job.state == job_pb2.JOB_STATE_RUNNING:
                is_first, self._done = self._done is None, job.done
                if is_first:
                    self._worker.loop.add_callback(self._tell, None)
        return job

    def _tell(self, told: int | None) -> None:
        """On the worker's loop, so often, for as long as the run lasts."""
        if (done := self._done) != told:
            share = self._spec.share.number if self._spec.HasField("share") else None
            self._worker.log_event(self.task["client"], [self.task["job_id"], share, done])
        if not self.over.is_set():
            self._worker.loop.call_later(_PROGRESS_SECONDS, self._tell, done)

    def _collect(self, daemon: Daemon, job: job_pb2.Job) -> Outcome:
        first_item = self._spec.share.first_item

        def detached(message: AnyMessage, failure: job_pb2.Failure) -> AnyMessage:
            """So that it makes sense away from this daemon. `failure` is the one in it."""
            if failure.HasField("item_index"):
                failure.item_index += first_item
            for data in data_in(message):
                if data.HasField("blob"):
                    data.embedded = payloads.fetch(daemon, data)
            return message

        def read(method: methods.Method[AnyMessage, Any], request: AnyMessage) -> Any:
            return contextlib.closing(daemon.connection.stream(method, request))

        with read(methods.READ_LOG, service_pb2.ReadLogRequest(job_id=job.id)) as responses:
            log = b"".join(response.text for response in responses)
        status = detached(job, job.failure).SerializeToString()
        summary = Summary(job=status, log=log, items=0, sizes={}, unplaced_type="")
        outcome = Outcome(summary=summary, batches=[], errors=[], pieces={})
        if job.failed_items:
            with read(
                methods.READ_ERRORS, service_pb2.ReadErrorsRequest(job_id=job.id)
            ) as responses:
                failures = (it for response in responses for it in response.failures)
                outcome["errors"] = [detached(it, it).SerializeToString() for it in failures]
        if job.state != job_pb2.JOB_STATE_SUCCEEDED and job.kind != job_pb2.JOB_KIND_MAP:
            return outcome

        request = service_pb2.ReadResultRequest(job_id=job.id, stored_only=True)
        with read(methods.READ_RESULT, request) as responses:
            for batch in (it for response in responses for it in response.batches):
                if batch.payload.codec == payload_pb2.CODEC_PARTITIONS:
                    data = payloads.fetch(daemon, batch.payload.data)
                    _add_pieces(payload_pb2.Partitions.FromString(data), outcome["pieces"], summary)
                    continue
                if batch.WhichOneof("content"):
                    summary["items"] += batch.pairs or batch.span
                batch.position += first_item
                outcome["batches"].append(detached(batch, batch.failure).SerializeToString())
        return outcome


def _add_pieces(partitions: payload_pb2.Partitions, pieces: Pieces, summary: Summary) -> None:
    summary["unplaced_type"] = summary["unplaced_type"] or partitions.unplaced_type
    for partition, piece in partitions.pieces.items():
        pieces.setdefault(partition, []).append(piece)
        summary["sizes"][partition] = summary["sizes"].get(partition, 0) + len(piece)

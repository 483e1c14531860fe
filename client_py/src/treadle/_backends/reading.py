"""Keeps track of a job's streams. It does no waiting, so it serves asyncio's client too."""

import codecs
import functools
import time
from typing import TYPE_CHECKING, Any

from treadle._status import is_final
from treadle._worker.columns import PairLoader, load_pairs
from treadle.v1 import job_pb2, payload_pb2, service_pb2

from . import extension

if TYPE_CHECKING:
    from treadle._api.job import Job


def advance(
    request: service_pb2.ReadResultRequest, response: service_pb2.ReadResultResponse
) -> None:
    """Makes `request` ask for what follows `response`, in case the stream breaks."""
    if request.generation != response.generation:
        request.generation, request.position = response.generation, 0
    if response.batches:
        request.position = response.batches[-1].position + response.batches[-1].span


def grace_after(began: float) -> float:
    """How long to ask whether a job has finished, once a wait for it has timed out.

    A short wait may not have been long enough to hear from the daemon at all.
    """
    return max(began + 1 - time.monotonic(), 0.1)


class WholeResult:
    """Gathers a call's value, a map's list or a MapReduce's dict."""

    def __init__(self, job: "Job") -> None:
        self._job = job
        self._values: list[Any] = []
        self._pairs: dict[Any, Any] = {}
        self._generation = 0
        self.must_be_marked = False
        """Whether the daemon cannot tell by itself when all of it has been read."""

    def add(self, response: service_pb2.ReadResultResponse) -> bool:
        """Returns False if the job has ended without a result."""
        job = response.job
        if self._generation != response.generation:
            self._generation = response.generation
            self._pairs.clear()
        if is_final(job) and job.state != job_pb2.JOB_STATE_SUCCEEDED:
            return False
        add = self._pairs.update if job.kind == job_pb2.JOB_KIND_MAP_REDUCE else self._values.extend
        self.must_be_marked |= job.kind != job_pb2.JOB_KIND_CALL
        for batch in response.batches:
            self.must_be_marked |= batch.payload.data.HasField("blob")
            if batch.payload.codec == payload_pb2.CODEC_PAIRS and self._loader is not None:
                load_pairs(self._loader, self._pairs, *self._job._fetch_pairs(batch.payload))
            else:
                add(self._job._decode(job, batch))
        return True

    @functools.cached_property
    def _loader(self) -> PairLoader | None:
        native = extension.find(self._job._connection)
        return None if native is None else native.PairLoader()

    def value(self, job: job_pb2.Job) -> Any:
        if job.kind == job_pb2.JOB_KIND_CALL:
            return self._values[0]
        return self._values if job.kind == job_pb2.JOB_KIND_MAP else self._pairs


class LogReader:
    """Turns a log's responses into text. `request` always asks for what has not come yet."""

    def __init__(self, job_id: str, follow: bool) -> None:
        self.request = service_pb2.ReadLogRequest(job_id=job_id, follow=follow)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="backslashreplace")

    def add(self, response: service_pb2.ReadLogResponse) -> list[str]:
        dropped = response.offset - self.request.offset
        self.request.offset = response.offset + len(response.text)
        text = self._decoder.decode(response.text)
        return [f"[{dropped} bytes dropped]\n", text] if dropped else [text]

    def rest(self) -> str:
        return self._decoder.decode(b"", final=True)

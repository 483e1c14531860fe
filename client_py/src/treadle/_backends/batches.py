"""Decodes the batches in which a job's result comes."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from treadle._errors import JobNotFound
from treadle._files.output.batch import Batch
from treadle._pickling import json_codec
from treadle._worker import columns
from treadle.v1 import job_pb2, payload_pb2, service_pb2

from . import extension, failures, payloads
from .protocol import Server

T = TypeVar("T")


class BatchDecoder:
    """For one job. Its methods block, since they may download blobs."""

    def __init__(self, server: Server, get_job: Callable[[], job_pb2.Job]) -> None:
        self._server = server
        self._get_job = get_job

    def values(self, job: job_pb2.Job, batch: job_pb2.ResultBatch) -> Iterable[Any]:
        """Its values, or a MapReduce's pairs."""
        if batch.HasField("failure"):
            return [failures.to_exception(self._server, batch.failure)]
        if not batch.HasField("payload"):
            return []
        if batch.payload.codec == payload_pb2.CODEC_PAIRS:
            return columns.decode_pairs(*self._fetch_pairs(batch.payload))
        value = self._unless_dropped(payloads.unpack, batch.payload, "the result")
        if job.kind == job_pb2.JOB_KIND_MAP_REDUCE:
            return json_codec.as_pairs(value)
        return [value] if job.kind == job_pb2.JOB_KIND_CALL else value

    def rows(self, job: job_pb2.Job, batch: job_pb2.ResultBatch) -> Batch:
        """The same as columns, for a file or a table."""
        if job.kind == job_pb2.JOB_KIND_MAP:
            return Batch.of_values(self.values(job, batch))
        if batch.payload.codec != payload_pb2.CODEC_PAIRS:
            return Batch.of_pairs(self.values(job, batch))
        layout, fields, values = columns.decode_columns(*self._fetch_pairs(batch.payload))
        if layout == "pickled":
            return Batch.of_pairs(zip(fields[0], values, strict=True))
        if layout == "tuples":
            return Batch.of_fields(fields, values)
        return Batch({"key": fields[0], "value": values})

    def _fetch_pairs(self, payload: payload_pb2.Payload) -> tuple[bytes, str]:
        payloads.check_trust(self._server, "the result")
        return self._unless_dropped(payloads.fetch, payload.data), payload.python_version

    def _unless_dropped(self, fetch: Callable[..., T], *arguments: Any) -> T:
        """A job that turns out too large for the store loses its values as they are read."""
        try:
            return fetch(self._server, *arguments)
        except JobNotFound:
            if (job := self._get_job()).state != job_pb2.JOB_STATE_FAILED:
                raise
        raise failures.to_exception(self._server, job.failure)


class WholeResult(BatchDecoder):
    """Gathers a call's value, a map's list or a MapReduce's dict."""

    def __init__(self, server: Server, get_job: Callable[[], job_pb2.Job]) -> None:
        super().__init__(server, get_job)
        self._values: list[Any] = []
        self._pairs: dict[Any, Any] = {}
        self._generation = 0
        self.must_be_marked = False
        """Whether the daemon cannot tell by itself when all of it has been read."""

    def add(self, response: service_pb2.ReadResultResponse) -> None:
        job = response.job
        if self._generation != response.generation:
            self._generation = response.generation
            self._pairs.clear()
        add = self._pairs.update if job.kind == job_pb2.JOB_KIND_MAP_REDUCE else self._values.extend
        self.must_be_marked |= job.kind != job_pb2.JOB_KIND_CALL
        for batch in response.batches:
            self.must_be_marked |= batch.payload.data.HasField("blob")
            if batch.payload.codec == payload_pb2.CODEC_PAIRS and self._loader is not None:
                columns.load_pairs(self._loader, self._pairs, *self._fetch_pairs(batch.payload))
            else:
                add(self.values(job, batch))

    @functools.cached_property
    def _loader(self) -> columns.PairLoader | None:
        native = extension.find(self._server)
        return None if native is None else native.PairLoader()

    def value(self, job: job_pb2.Job) -> Any:
        if job.kind == job_pb2.JOB_KIND_CALL:
            return self._values[0]
        return self._values if job.kind == job_pb2.JOB_KIND_MAP else self._pairs

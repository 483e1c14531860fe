"""A job that a daemon has stored."""

import time
from collections.abc import Iterator
from contextlib import aclosing
from typing import Any

from treadle._backends import payloads
from treadle._backends.logs import Chunks
from treadle._backends.stored import Responses, StoredHandle
from treadle._errors import Unavailable
from treadle._pickling import Pickled
from treadle._rpc import methods
from treadle._rpc.waiter import Waiter
from treadle._status import is_final
from treadle.v1 import activity_pb2, job_pb2, service_pb2

from .batch_watcher import BatchWatcher, Value
from .server import Daemon


class DaemonHandle(StoredHandle):
    server: Daemon

    def __init__(self, server: Daemon, job_id: str, watcher: BatchWatcher | None = None) -> None:
        """With a `watcher`, the job is known to be a call."""
        self.server = server
        self.id = job_id
        self._watcher = watcher

    async def result(self, waiter: Waiter, deadline: float | None, progress: bool) -> Any:
        if self._watcher is not None and waiter.blocks and not progress:
            self.server.connection.transport.check_usable()
            if self._watcher.is_watching():
                value = self._watcher.take_value(self.id, deadline)
            else:
                value = await self._watch_alone(waiter, deadline)
            if isinstance(value, tuple):
                payloads.check_trust(self.server, "the result")
                return Pickled(value[0], (), "the result", value[1]).load()
            if value is not None:
                return payloads.unpack(self.server, value, "the result")
        return await super().result(waiter, deadline, progress)

    async def get(self, waiter: Waiter) -> job_pb2.Job:
        request = service_pb2.GetJobRequest(job_id=self.id)
        return (await self.server.connection.call_with(waiter, methods.GET_JOB, request)).job

    async def wait(self, waiter: Waiter) -> job_pb2.Job:
        request = service_pb2.WatchJobsRequest(job_ids=[self.id])
        async for news in self.server.connection.stream_with(waiter, methods.WATCH_JOBS, request):
            job = news.updates[0].job
        return job

    def profile(self) -> activity_pb2.Profile | None:
        request = service_pb2.ExplainJobRequest(job_id=self.id)
        response = self.server.connection.call(methods.EXPLAIN_JOB, request)
        return response.profile if response.HasField("profile") else None

    def retry(self) -> None:
        self.server.connection.call(methods.RETRY_JOB, service_pb2.RetryJobRequest(job_id=self.id))

    def ack(self) -> bool:
        self.server.connection.call(methods.ACK_JOB, service_pb2.AckJobRequest(job_id=self.id))
        return True

    def nack(self, delay: float) -> bool:
        request = service_pb2.NackJobRequest(job_id=self.id, delay_seconds=delay)
        self.server.connection.call(methods.NACK_JOB, request)
        return True

    async def _watch_alone(self, waiter: Waiter, deadline: float | None) -> Value | None:
        """Waits for a call. Without a value, the caller must ask the daemon what happened."""
        request = service_pb2.WatchJobsRequest(
            job_ids=[self.id], final_only=True, bare_values=True, mark_read=True
        )
        began, value = time.monotonic(), None
        stream = self.server.connection.stream_with(waiter, methods.WATCH_JOBS, request, deadline)
        try:
            async for response in stream:
                for values in response.values:
                    value = values.pickles[0], values.python_version
        except TimeoutError:
            await self._require_final(waiter, began)
        except KeyboardInterrupt:
            self.server.abandoned_jobs.add(self.id)
            raise
        return value

    async def _is_final_within(self, waiter: Waiter, seconds: float) -> bool:
        request, connection = service_pb2.GetJobRequest(job_id=self.id), self.server.connection
        try:
            response = await connection.call_once(waiter, methods.GET_JOB, request, seconds)
        except (Unavailable, TimeoutError):
            return False
        return is_final(response.job)

    async def _request_cancel(self, waiter: Waiter) -> None:
        request = service_pb2.CancelJobRequest(job_id=self.id)
        await self.server.connection.call_with(waiter, methods.CANCEL_JOB, request)

    def _read_batches(
        self, waiter: Waiter, request: service_pb2.ReadResultRequest, deadline: float | None
    ) -> Responses:
        return self.server.connection.stream_with(waiter, methods.READ_RESULT, request, deadline)

    def _read_failures(self) -> Iterator[job_pb2.Failure]:
        request = service_pb2.ReadErrorsRequest(job_id=self.id)
        for response in self.server.connection.stream(methods.READ_ERRORS, request):
            for failure in response.failures:
                request.first_item_index = failure.item_index + 1
                yield failure

    async def _read_log(self, waiter: Waiter, follow: bool) -> Chunks:
        request = service_pb2.ReadLogRequest(job_id=self.id, follow=follow)
        responses = self.server.connection.stream_with(waiter, methods.READ_LOG, request)
        async with aclosing(responses):
            async for response in responses:
                request.offset = response.offset + len(response.text)
                yield response.offset, response.text

    def _mark_read(self) -> None:
        self.server.mark_read([self.id])

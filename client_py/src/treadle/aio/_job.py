"""An awaitable handle on one job."""

import importlib
import time
import warnings
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager, aclosing
from typing import Any

from treadle._api import job as sync
from treadle._api.profile import Profile
from treadle._api.progress import progress_bar
from treadle._backends import failures
from treadle._backends.reading import LogReader, WholeResult, advance, grace_after
from treadle._errors import Unavailable
from treadle._files.output import Output
from treadle._files.sources import StrPath
from treadle._rpc.aio.waiter import AsyncConnection
from treadle._rpc.connection import deadline_after
from treadle._rpc.time_limit import TimeLimit
from treadle._status import JobStatus, is_final, to_status
from treadle.v1 import job_pb2, service_pb2


class Job:
    """A `treadle.Job` for asyncio. Cancelling a task that waits for it leaves it running."""

    def __init__(self, connection: AsyncConnection, twin: sync.Job) -> None:
        self._connection = connection
        self._twin = twin
        self._run = connection.errands.run

    @property
    def id(self) -> str:
        return self._twin.id

    def __repr__(self) -> str:
        return f"<treadle.aio.Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __await__(self) -> Generator[Any, None, Any]:
        return self.result().__await__()

    async def status(self) -> JobStatus:
        return to_status(await self._get())

    async def result(self, timeout: float | None = None, *, progress: bool = False) -> Any:
        """Waits for a call's value, a map's list or a MapReduce's dict; or raises the job's error.

        Raises the built-in TimeoutError if the job has not finished within `timeout` seconds.
        """
        deadline = deadline_after(timeout)
        if self._twin._output is not None:
            return await self._save(self._twin._output, deadline, progress)
        responses = self._read(deadline)
        whole = WholeResult(self._twin)
        with TimeLimit(deadline):
            with await self._progress_bar(progress) as show:
                async with aclosing(responses):
                    async for response in responses:
                        job = response.job
                        show(job)
                        if response.batches:
                            goes_on = await self._run(whole.add, response)
                        else:
                            goes_on = whole.add(response)
                        if not goes_on:
                            break
            await self._raise_unless_succeeded(job)
        if whole.must_be_marked:
            await self._run(self._twin._mark_read)
        return whole.value(job)

    async def __aiter__(self) -> AsyncGenerator[Any, None]:
        """Streams a map's values as they come, or a MapReduce's pairs once it has succeeded."""
        job = await self._get()
        if job.kind == job_pb2.JOB_KIND_CALL:
            raise TypeError("a call has one value, so it cannot be iterated; await it")
        # A MapReduce that is interrupted starts afresh, and pairs cannot be taken back.
        if job.kind == job_pb2.JOB_KIND_MAP_REDUCE and not is_final(job):
            job = await self._wait()
        if job.kind == job_pb2.JOB_KIND_MAP or job.state == job_pb2.JOB_STATE_SUCCEEDED:
            async with aclosing(self._read(None)) as responses:
                async for response in responses:
                    job = response.job
                    for batch in response.batches:
                        for value in await self._run(self._decode, job, batch):
                            yield value
        await self._raise_unless_succeeded(job)
        await self._run(self._twin._mark_read)

    async def save(
        self, path: StrPath, timeout: float | None = None, *, progress: bool = False
    ) -> StrPath:
        """Waits as `result` does, and writes JSON Lines, CSV or Parquet, by the path's ending."""
        deadline = deadline_after(timeout)
        with TimeLimit(deadline):
            output = await self._connection.unless_overdue(self._run(Output, path))
            job = await self._connection.unless_overdue(self._get())
        if job.kind == job_pb2.JOB_KIND_CALL:
            raise TypeError("a call has one value, and so no rows; await it")
        return await self._save(output, deadline, progress)

    async def top(self, k: int, *, key: Callable[[Any], Any] = lambda value: value) -> list[Any]:
        await self._wait()
        return await self._run(self._twin.top, k, key=key)

    async def to_arrow(self) -> Any:
        await self._wait()
        return await self._run(self._twin.to_arrow)

    def finished(self) -> AsyncGenerator[tuple[int, Any], None]:
        """Yields (index, value) for each item of a map that has its value now, in any state."""
        return self._connection.errands.iterate(self._twin.finished())

    def errors(self) -> AsyncGenerator[sync.ItemError, None]:
        """Yields the items that have failed so far: in input order, then one that ended the job."""
        return self._connection.errands.iterate(self._twin.errors())

    async def logs(self) -> str:
        """What the job has printed or logged so far; of a long log, the last megabyte."""
        return "".join([piece async for piece in self.stream_logs(follow=False)])

    async def stream_logs(self, *, follow: bool = True) -> AsyncGenerator[str, None]:
        """Yields the log in pieces; with `follow`, until the job has finished."""
        reader = LogReader(self.id, follow)
        async with aclosing(self._connection.stream("ReadLog", lambda: reader.request)) as stream:
            async for response in stream:
                for piece in reader.add(response):
                    yield piece
        if rest := reader.rest():
            yield rest

    async def profile(self) -> Profile | None:
        return await self._run(self._twin.profile)

    async def cancel(self) -> bool:
        """Stops the job and waits for that. Returns False if it had succeeded or failed already."""
        self._twin._connection.unwritten_outputs.pop(self.id, None)
        await self._connection.call("CancelJob", service_pb2.CancelJobRequest(job_id=self.id))
        return (await self._wait()).state == job_pb2.JOB_STATE_CANCELLED

    async def retry(self) -> "Job":
        """Queues a finished job again, under the same id, for the items that have no value."""
        await self._run(self._twin.retry)
        return self

    async def ack(self) -> bool:
        """Takes the finished job off its result queue. It stays readable by id."""
        return await self._run(self._twin.ack)

    async def nack(self, delay: float = 0) -> bool:
        """Puts the job back on its result queue, to be delivered again after `delay` seconds."""
        return await self._run(self._twin.nack, delay)

    async def renew(self, lease: float | None = None) -> bool:
        """Makes its lease end so many seconds from now; by default, as many as at first."""
        return await self._run(self._twin.renew, lease)

    async def _save(self, output: Output, deadline: float | None, progress: bool) -> StrPath:
        """It waits on the loop, where it can be cancelled, and only then takes a thread."""
        with TimeLimit(deadline):
            with await self._progress_bar(progress) as show:
                async with aclosing(self._read(deadline)) as responses:
                    async for response in responses:
                        show(response.job)
                        if is_final(response.job):
                            break
            return await self._run(self._twin._save, output, deadline, False)

    async def _progress_bar(
        self, progress: bool
    ) -> AbstractContextManager[Callable[[job_pb2.Job], None]]:
        if progress:  # It is slow to import.
            await self._connection.unless_overdue(
                self._run(importlib.import_module, "rich.progress")
            )
        return progress_bar(progress)

    async def _get(self) -> job_pb2.Job:
        request = service_pb2.GetJobRequest(job_id=self.id)
        job: job_pb2.Job = (await self._connection.call("GetJob", request)).job
        return job

    async def _wait(self) -> job_pb2.Job:
        request = service_pb2.WatchJobsRequest(job_ids=[self.id])
        async for response in self._connection.stream("WatchJobs", lambda: request):
            job: job_pb2.Job = response.updates[0].job
        return job

    async def _read(
        self, deadline: float | None
    ) -> AsyncGenerator[service_pb2.ReadResultResponse, None]:
        request = service_pb2.ReadResultRequest(job_id=self.id)
        began, has_ended = time.monotonic(), False
        while True:
            responses = self._connection.stream("ReadResult", lambda: request, deadline)
            try:
                async with aclosing(responses):
                    async for response in responses:
                        advance(request, response)
                        has_ended = is_final(response.job)
                        yield response
            except TimeoutError:
                # The timeout is on the job, not on fetching what it has made.
                if not (has_ended or await self._is_final_within(grace_after(began))):
                    raise TimeoutError(f"job {self.id} has not finished yet") from None
                deadline = None
            else:
                return

    async def _is_final_within(self, seconds: float) -> bool:
        request = service_pb2.GetJobRequest(job_id=self.id)
        try:
            response = await self._connection.transport.call("GetJob", request, timeout=seconds)
        except (Unavailable, TimeoutError):
            return False
        return is_final(response.job)

    def _decode(self, job: job_pb2.Job, batch: job_pb2.ResultBatch) -> list[Any]:
        return list(self._twin._decode(job, batch))

    async def _raise_unless_succeeded(self, job: job_pb2.Job) -> None:
        if job.warning:
            warnings.warn(f"job {job.id}: {job.warning}", RuntimeWarning, stacklevel=3)
        if job.state != job_pb2.JOB_STATE_SUCCEEDED:
            raise await self._run(failures.to_exception, self._twin._connection, job.failure)

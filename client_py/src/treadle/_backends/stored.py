"""A job whose result a server holds in batches: a daemon's, or a cluster's."""

import abc
import importlib
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, aclosing, closing
from typing import Any

from treadle._errors import warn
from treadle._files.output import Output
from treadle._files.output.batch import Batch, Rerun
from treadle._rpc.time_limit import TimeLimit
from treadle._rpc.waiter import THREAD, Waiter, block_on, iterate
from treadle._status import ItemError, JobStatus, is_final, to_status
from treadle._typing import StrPath
from treadle.v1 import job_pb2
from treadle.v1.service_pb2 import ReadResultRequest, ReadResultResponse

from . import failures
from .batches import BatchDecoder, WholeResult
from .logs import Chunks, decode_log
from .progress import progress_bar
from .protocol import JobHandle, Server

NO_ROWS = "a call has one value, and so no rows to iterate or save; use its result()"

Responses = AsyncGenerator[ReadResultResponse, None]


class StoredHandle(JobHandle):
    server: Server
    output: Output | None = None
    """The file that `result` writes."""
    modules: set[str] | None = None
    """Those that it was submitted with, if this client did that."""

    @abc.abstractmethod
    async def get(self, waiter: Waiter) -> job_pb2.Job: ...

    @abc.abstractmethod
    async def wait(self, waiter: Waiter) -> job_pb2.Job:
        """Until it is final."""

    @abc.abstractmethod
    async def _is_final_within(self, waiter: Waiter, seconds: float) -> bool:
        """False also if the server takes longer to answer."""

    @abc.abstractmethod
    async def _request_cancel(self, waiter: Waiter) -> None: ...

    @abc.abstractmethod
    def _read_batches(
        self, waiter: Waiter, request: ReadResultRequest, deadline: float | None
    ) -> Responses:
        """The caller keeps `request` asking for what has not come yet."""

    @abc.abstractmethod
    def _read_failures(self) -> Iterator[job_pb2.Failure]: ...

    @abc.abstractmethod
    def _read_log(self, waiter: Waiter, follow: bool) -> Chunks: ...

    def _mark_read(self) -> None:
        """All of the result has been read."""

    async def status(self, waiter: Waiter) -> JobStatus:
        return to_status(await self.get(waiter))

    async def result(self, waiter: Waiter, deadline: float | None, progress: bool) -> Any:
        if self.output is not None:
            return await self._save(waiter, self.output, deadline, progress)
        whole = WholeResult(self.server, self.get_now)
        with TimeLimit(deadline):
            with await _progress_bar(waiter, progress) as show:
                async with aclosing(self._read(waiter, deadline)) as responses:
                    async for response in responses:
                        show(job := response.job)
                        if _has_no_result(job):
                            break
                        await (waiter if response.batches else THREAD).run(whole.add, response)
            await self._require_success(waiter, job)
        if whole.must_be_marked:
            await waiter.run(self._mark_read)
        return whole.value(job)

    async def values(self, waiter: Waiter) -> AsyncGenerator[Iterable[Any], None]:
        """Those of each batch in turn."""
        job, decoder = await self.get(waiter), BatchDecoder(self.server, self.get_now)
        if job.kind == job_pb2.JOB_KIND_CALL:
            raise TypeError(NO_ROWS)
        # A MapReduce that is interrupted starts afresh, and pairs cannot be taken back.
        if job.kind == job_pb2.JOB_KIND_MAP_REDUCE and not is_final(job):
            job = await self.wait(waiter)
        if job.kind == job_pb2.JOB_KIND_MAP or job.state == job_pb2.JOB_STATE_SUCCEEDED:
            async with aclosing(self._read(waiter, None)) as responses:
                async for response in responses:
                    job = response.job
                    for batch in response.batches:
                        yield await waiter.run(decoder.values, job, batch)
        await self._require_success(waiter, job)
        await waiter.run(self._mark_read)

    async def save(
        self, waiter: Waiter, path: StrPath, deadline: float | None, progress: bool
    ) -> StrPath:
        with TimeLimit(deadline):
            output = await waiter.unless_overdue(waiter.run(Output, path))
        return await self._save(waiter, output, deadline, progress)

    async def to_arrow(self, waiter: Waiter) -> Any:
        parquet = await waiter.run(importlib.import_module, "treadle._files.output.parquet")
        await self.wait(waiter)
        table = await waiter.run(parquet.to_table, lambda: self._rows(None, progress=False))
        await waiter.run(self._mark_read)
        return table

    def finished(self) -> Iterator[tuple[int, Any]]:
        decoder = BatchDecoder(self.server, self.get_now)
        for response in iterate(self._read(THREAD, None, stored_only=True)):
            if response.job.kind != job_pb2.JOB_KIND_MAP:
                raise TypeError("only a map has values for its items")
            for batch in response.batches:
                if batch.HasField("payload"):
                    yield from enumerate(decoder.values(response.job, batch), batch.position)

    def errors(self) -> Iterator[ItemError]:
        for failure in self._read_failures():
            yield failures.to_item_error(self.server, failure)
        if (fatal := self.get_now().failure).HasField("item_index"):
            yield failures.to_item_error(self.server, fatal)

    def logs(self, waiter: Waiter, follow: bool) -> AsyncGenerator[str, None]:
        return decode_log(self._read_log(waiter, follow))

    async def cancel(self, waiter: Waiter, *, wait: bool = True) -> bool:
        self.server.unwritten_outputs.pop(self.id, None)
        await self._request_cancel(waiter)
        return not wait or (await self.wait(waiter)).state == job_pb2.JOB_STATE_CANCELLED

    def get_now(self) -> job_pb2.Job:
        return block_on(self.get(THREAD))

    async def _read(
        self, waiter: Waiter, deadline: float | None, *, stored_only: bool = False
    ) -> Responses:
        request = ReadResultRequest(job_id=self.id, stored_only=stored_only)
        began, has_ended = time.monotonic(), False
        while True:
            try:
                async with aclosing(self._read_batches(waiter, request, deadline)) as responses:
                    async for response in responses:
                        _advance(request, response)
                        has_ended = is_final(response.job)
                        yield response
                return
            except TimeoutError:
                if deadline is None:
                    raise
                if not has_ended:
                    await self._require_final(waiter, began)
                deadline = None  # The timeout is on the job, not on fetching its result.
            except KeyboardInterrupt:
                self.server.abandoned_jobs.add(self.id)
                raise

    async def _require_final(self, waiter: Waiter, began: float) -> None:
        """After a wait has timed out. A short one may not have heard from the server at all."""
        if not await self._is_final_within(waiter, max(began + 1 - time.monotonic(), 0.1)):
            raise TimeoutError(f"job {self.id} has not finished yet") from None

    async def _require_success(self, waiter: Waiter, job: job_pb2.Job) -> None:
        if job.warning:
            warn(f"job {job.id}: {job.warning}")
        if job.state != job_pb2.JOB_STATE_SUCCEEDED:
            raise await waiter.run(failures.to_exception, self.server, job.failure)

    async def _save(
        self, waiter: Waiter, output: Output, deadline: float | None, progress: bool
    ) -> StrPath:
        if not waiter.blocks:  # It waits where it can be cancelled, and only then takes a thread.
            with TimeLimit(deadline), await _progress_bar(waiter, progress) as show:
                async with aclosing(self._read(waiter, deadline)) as responses:
                    async for response in responses:
                        show(response.job)
                        if is_final(response.job) or response.job.kind == job_pb2.JOB_KIND_CALL:
                            break
        await waiter.run(self._write, output, deadline, progress and waiter.blocks)
        return output.given

    def _write(self, output: Output, deadline: float | None, progress: bool) -> None:
        unwritten = self.server.unwritten_outputs
        owed = unwritten.pop(self.id, None) if output is self.output else None
        try:
            with TimeLimit(deadline):
                output.write(lambda: self._rows(deadline, progress))
        except TimeoutError:
            if owed is not None:
                unwritten[self.id] = owed
            raise
        self._mark_read()

    def _rows(self, deadline: float | None, progress: bool) -> Generator[Batch, None, None]:
        """At least one batch; and none that is empty, but for that of an empty result."""
        decoder = BatchDecoder(self.server, self.get_now)
        generation = None  # That of the batches so far.
        with progress_bar(progress) as show, closing(iterate(self._read(THREAD, deadline))) as read:
            for response in read:
                show(job := response.job)
                if job.kind == job_pb2.JOB_KIND_CALL:
                    raise TypeError(NO_ROWS)
                if _has_no_result(job):
                    break
                if generation not in (None, response.generation):
                    raise Rerun
                for batch in response.batches:
                    if batch.WhichOneof("content"):
                        generation = response.generation
                        yield decoder.rows(job, batch)
        block_on(self._require_success(THREAD, job))
        if generation is None:
            is_map = job.kind == job_pb2.JOB_KIND_MAP
            yield Batch({"value": []} if is_map else {"key": [], "value": []})


def _has_no_result(job: job_pb2.Job) -> bool:
    return is_final(job) and job.state != job_pb2.JOB_STATE_SUCCEEDED


def _advance(request: ReadResultRequest, response: ReadResultResponse) -> None:
    """Makes `request` ask for what follows `response`, in case the stream breaks."""
    if request.generation != response.generation:
        request.generation, request.position = response.generation, 0
    if response.batches:
        request.position = response.batches[-1].position + response.batches[-1].span


async def _progress_bar(
    waiter: Waiter, shown: bool
) -> AbstractContextManager[Callable[[job_pb2.Job], None]]:
    if shown:  # It is slow to import.
        await waiter.unless_overdue(waiter.run(importlib.import_module, "rich.progress"))
    return progress_bar(shown)

"""A job on a cluster. There is no asyncio client for one, so these coroutines simply block."""

import asyncio
import itertools
from collections.abc import Iterator
from typing import NoReturn

from treadle._backends.logs import Chunks
from treadle._backends.stored import Responses, StoredHandle
from treadle._errors import TreadleError
from treadle._rpc.time_limit import time_left
from treadle._rpc.waiter import Waiter
from treadle._status import is_final
from treadle.v1 import job_pb2, service_pb2

from .driver import Driver, failure_of
from .record import Part, Record
from .server import ClusterServer
from .shuffle import require_success


class ClusterHandle(StoredHandle):
    """Once the job has ended, its result stays on the workers for as long as this is held."""

    server: ClusterServer

    def __init__(self, server: ClusterServer, driver: Driver) -> None:
        self.server = server
        self.id = driver.record.id
        self._driver = driver

    @property
    def record(self) -> Record:
        self.server.check_usable()
        return self._driver.record

    async def get(self, waiter: Waiter) -> job_pb2.Job:
        return self.record.status()

    async def wait(self, waiter: Waiter) -> job_pb2.Job:
        return next(filter(is_final, self.record.watch()))

    def profile(self) -> NoReturn:
        _refuse("profile(): see the cluster's trace()")

    def retry(self) -> NoReturn:
        _refuse("retry(): submit it again")

    def ack(self) -> NoReturn:
        _refuse("ack(): it is in no result queue")

    def nack(self, delay: float) -> NoReturn:
        _refuse("nack(): it is in no result queue")

    async def _is_final_within(self, waiter: Waiter, seconds: float) -> bool:
        return is_final(self.record.status())

    async def _request_cancel(self, waiter: Waiter) -> None:
        self.server.check_usable()
        self._driver.cancel()

    async def _read_batches(
        self, waiter: Waiter, request: service_pb2.ReadResultRequest, deadline: float | None
    ) -> Responses:
        record, position = self.record, request.position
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

    def _read_failures(self) -> Iterator[job_pb2.Failure]:
        for _, errors in sorted(self.record.errors.copy().items()):
            failures = map(job_pb2.Failure.FromString, errors.future.result())
            yield from itertools.islice(failures, errors.count)

    async def _read_log(self, waiter: Waiter, follow: bool) -> Chunks:
        record, offset = self.record, 0
        for _ in record.watch():
            offset, text = record.read_log(offset)
            yield offset, text
            offset += len(text)
            if not follow:
                return


def _refuse(what: str) -> NoReturn:
    raise TreadleError(f"a job on a Dask cluster has no {what}")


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

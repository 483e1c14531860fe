"""Takes finished jobs from a result queue, on an event loop."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from treadle._api import results
from treadle._rpc.aio.waiter import AsyncConnection
from treadle.v1 import service_pb2

from ._job import Job

_Asks = asyncio.Queue[service_pb2.TakeResultsRequest | None]


class DeliveredJob(Job):
    _twin: results.DeliveredJob

    async def result(self, timeout: float | None = None, *, progress: bool = False) -> Any:
        if self._twin._has_value():
            return self._twin.result()  # It is small.
        return await super().result(timeout, progress=progress)


class Batch(list[Job]):
    """A `treadle.Batch` for asyncio."""

    async def ack(self) -> bool:
        return not self or await self[0]._run(self._twin().ack)

    async def nack(self, delay: float = 0) -> bool:
        return not self or await self[0]._run(self._twin().nack, delay)

    async def renew(self, lease: float | None = None) -> bool:
        return not self or await self[0]._run(self._twin().renew, lease)

    def _twin(self) -> results.Batch:
        return results.Batch(job._twin for job in self)


class Results(AsyncGenerator[Job, None]):
    """A `treadle.Results` for asyncio."""

    def __init__(self, connection: AsyncConnection, asker: results.Asker) -> None:
        self._connection = connection
        self._asker = asker
        self._jobs = _each_job(connection, asker)
        self._batches: weakref.WeakSet[AsyncGenerator[Batch, None]] = weakref.WeakSet()

    def batches(self, size: int) -> AsyncGenerator[Batch, None]:
        """Yields lists of up to `size` jobs: as many as have finished, and at least one."""
        batches = _take(self._connection, self._asker, results.check_size(size))
        self._batches.add(batches)
        return batches

    async def asend(self, value: None) -> Job:
        return await self._jobs.asend(value)

    async def athrow(self, *exception: Any) -> Job:
        return await self._jobs.athrow(*exception)

    async def aclose(self) -> None:
        for each in (self._jobs, *self._batches):
            await each.aclose()


async def _each_job(connection: AsyncConnection, asker: results.Asker) -> AsyncGenerator[Job, None]:
    async with aclosing(_take(connection, asker, 1)) as batches:
        async for (job,) in batches:
            yield job


async def _take(
    connection: AsyncConnection, asker: results.Asker, size: int
) -> AsyncGenerator[Batch, None]:
    asks = _Asks()

    def open_stream() -> AsyncIterator[Any]:
        nonlocal asks
        asks.put_nowait(None)
        asks = _Asks()
        asks.put_nowait(asker.request(size))
        return _until_none(asks)

    asker.start_wait()
    try:
        async with aclosing(connection.stream("TakeResults", open_stream)) as stream:
            while True:
                with asker.waiting():
                    response = await anext(stream, None)
                if response is None or not response.batch:
                    return
                yield Batch(DeliveredJob(connection, job) for job in asker.jobs_in(response))
                asker.start_wait()
                asks.put_nowait(asker.request(size))
    finally:
        asks.put_nowait(None)


async def _until_none(asks: _Asks) -> AsyncIterator[Any]:
    while (request := await asks.get()) is not None:
        yield request

"""The jobs of a result queue, on an event loop."""

import weakref
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from treadle._backends.daemon.consumer import ACK, NACK, RENEW, Consumer, settle
from treadle._backends.protocol import JobHandle
from treadle._rpc.aio.loop_waiter import LoopWaiter

from ._job import Job

_Handles = AsyncGenerator[list[JobHandle], None]


class Batch(list[Job]):
    """A `treadle.Batch` for asyncio."""

    async def ack(self) -> bool:
        """Takes the jobs off their queue."""
        return await self._settle(ACK, None)

    async def nack(self, delay: float = 0) -> bool:
        """Has the jobs delivered again after `delay` seconds."""
        return await self._settle(NACK, delay)

    async def renew(self, lease: float | None = None) -> bool:
        """Makes their leases end so many seconds from now; by default, as many as at first."""
        return await self._settle(RENEW, lease)

    async def _settle(self, action: int, seconds: float | None) -> bool:
        handles = [job._handle for job in self]
        return not self or await self[0]._waiter.run(settle, handles, action, seconds)


class Results(AsyncGenerator[Job, None]):
    """A `treadle.Results` for asyncio."""

    def __init__(self, waiter: LoopWaiter, consumer: Consumer) -> None:
        self._waiter = waiter
        self._consumer = consumer
        self._jobs = _each_job(waiter, consumer.batches(waiter, 1))
        self._batches: weakref.WeakSet[AsyncGenerator[Batch, None]] = weakref.WeakSet()

    def batches(self, size: int) -> AsyncGenerator[Batch, None]:
        """Yields lists of up to `size` jobs: as many as have finished, and at least one."""
        batches = _each_batch(self._waiter, self._consumer.batches(self._waiter, size))
        self._batches.add(batches)
        return batches

    async def asend(self, value: None) -> Job:
        """As for any asynchronous generator."""
        return await self._jobs.asend(value)

    async def athrow(self, *exception: Any) -> Job:
        """As for any asynchronous generator."""
        return await self._jobs.athrow(*exception)

    async def aclose(self) -> None:
        """Puts back the jobs that it has yielded, unless they are acknowledged."""
        for each in (self._jobs, *self._batches):
            await each.aclose()


async def _each_job(waiter: LoopWaiter, batches: _Handles) -> AsyncGenerator[Job, None]:
    async with aclosing(batches):
        async for (handle,) in batches:
            yield Job(waiter, handle)


async def _each_batch(waiter: LoopWaiter, batches: _Handles) -> AsyncGenerator[Batch, None]:
    async with aclosing(batches):
        async for handles in batches:
            yield Batch(Job(waiter, handle) for handle in handles)

"""The jobs of a result queue, one by one or in batches."""

import contextlib
import weakref
from collections.abc import Generator
from typing import Any

from treadle._backends.daemon.consumer import ACK, NACK, RENEW, Consumer, settle
from treadle._backends.protocol import JobHandle
from treadle._rpc.waiter import THREAD, iterate

from .job import Job


class Batch(list[Job]):
    """A list of jobs from a result queue. Each method is as for one job, but takes one request.

    It covers the jobs that are in the list at that moment, and returns whether it was in time for
    every one.
    """

    def ack(self) -> bool:
        """Takes the jobs off their queue."""
        return settle([job._handle for job in self], ACK)

    def nack(self, delay: float = 0) -> bool:
        """Has the jobs delivered again after `delay` seconds."""
        return settle([job._handle for job in self], NACK, delay)

    def renew(self, lease: float | None = None) -> bool:
        """Makes their leases end so many seconds from now; by default, as many as at first."""
        return settle([job._handle for job in self], RENEW, lease)


class Results(Generator[Job, None, None]):
    """What `Client.results()` gives: an iterator over jobs, or with `batches` over lists."""

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._jobs = _each_job(iterate(consumer.batches(THREAD, 1)))
        self._batches: weakref.WeakSet[Generator[Batch, None, None]] = weakref.WeakSet()

    def batches(self, size: int) -> Generator[Batch, None, None]:
        """Yields lists of up to `size` jobs: as many as have finished, and at least one."""
        self._batches.add(batches := _each_batch(iterate(self._consumer.batches(THREAD, size))))
        return batches

    def send(self, value: None) -> Job:
        """As for any generator."""
        return self._jobs.send(value)

    def throw(self, *exception: Any) -> Job:
        """As for any generator."""
        return self._jobs.throw(*exception)

    def close(self) -> None:
        """Puts back the jobs that it has yielded, unless they are acknowledged."""
        for each in (self._jobs, *self._batches):
            each.close()


def _each_job(batches: Generator[list[JobHandle], None, None]) -> Generator[Job, None, None]:
    with contextlib.closing(batches):
        for (handle,) in batches:
            yield Job(handle)


def _each_batch(batches: Generator[list[JobHandle], None, None]) -> Generator[Batch, None, None]:
    with contextlib.closing(batches):
        for handles in batches:
            yield Batch(map(Job, handles))

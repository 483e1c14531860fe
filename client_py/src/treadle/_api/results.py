"""Takes finished jobs from a result queue, one by one or in batches."""

import contextlib
import math
import queue as queues
import weakref
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from treadle._backends import payloads
from treadle._errors import Unavailable
from treadle._rpc.connection import Connection, deadline_after, time_left
from treadle._rpc.time_limit import TimeLimit
from treadle.v1 import service_pb2

from .job import Job

_Settle = service_pb2.SettleDeliveriesRequest
_Update = service_pb2.WatchJobsResponse.Update
_MAX_BATCH = 10_000


class Asker:
    """Words one consumer's requests. It does no waiting, so it serves asyncio's client too."""

    def __init__(
        self, connection: Connection, queue: str, timeout: float | None, lease: float | None
    ) -> None:
        self.connection = connection
        self.lease = lease
        self._queue = queue
        self._timeout = timeout
        self.deadline: float | None = None

    def start_wait(self) -> None:
        self.deadline = deadline_after(self._timeout)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """In an outage the iterator must not just end, which would pass for an empty queue."""
        try:
            with TimeLimit(self.deadline):
                yield
        except TimeoutError as error:
            raise Unavailable(str(error)) from None

    def request(self, size: int) -> service_pb2.TakeResultsRequest:
        return service_pb2.TakeResultsRequest(
            queue=self._queue,
            wait_seconds=time_left(self.deadline),
            lease_seconds=self.lease,
            batch_size=min(size, _MAX_BATCH),
        )

    def jobs_in(self, response: service_pb2.TakeResultsResponse) -> "Batch":
        return Batch(DeliveredJob(self, update) for update in response.batch)


def check_size(size: int) -> int:
    if not isinstance(size, int) or size < 1:
        raise ValueError(f"a batch's size must be a whole number from 1, not {size!r}")
    return size


class DeliveredJob(Job):
    """Its `ack`, `nack` and `renew` concern this delivery alone."""

    def __init__(self, asker: Asker, update: _Update) -> None:
        super().__init__(asker.connection, update.job.id)
        self._asker = asker
        self._update = update

    def result(self, timeout: float | None = None, *, progress: bool = False) -> Any:
        if self._has_value():
            return payloads.unpack(self._connection, self._update.value, "the result")
        return super().result(timeout, progress=progress)

    def ack(self) -> bool:
        return Batch([self]).ack()

    def nack(self, delay: float = 0) -> bool:
        return Batch([self]).nack(delay)

    def renew(self, lease: float | None = None) -> bool:
        return Batch([self]).renew(lease)

    def _has_value(self) -> bool:
        return self._update.HasField("value") and not self._update.job.warning


class Batch(list[Job]):
    """Jobs from a result queue. Each method is as for one job, but takes one request for all.

    It covers the jobs that are in the list at that moment, and returns whether it was in time for
    every one.
    """

    def ack(self) -> bool:
        return _settle(self, _Settle.ACTION_ACK, 0)

    def nack(self, delay: float = 0) -> bool:
        return _settle(self, _Settle.ACTION_NACK, delay)

    def renew(self, lease: float | None = None) -> bool:
        return _settle(self, _Settle.ACTION_RENEW, lease)


def _settle(jobs: Iterable[Job], action: Any, seconds: float | None) -> bool:
    request, asker = _Settle(action=action), None
    for job in jobs:
        if not isinstance(job, DeliveredJob):
            raise TypeError(f"{job!r} has not come from a result queue")
        asker = job._asker
        request.job_ids.append(job.id)
        request.tokens.append(job._update.job.delivery_token)
    if asker is None:
        return True
    if action == _Settle.ACTION_RENEW and seconds is None:
        seconds = math.inf if asker.lease is None else asker.lease
    request.seconds = seconds or 0
    return all(asker.connection.call("SettleDeliveries", lambda: request).settled)


class Results(Generator[Job, None, None]):
    """What `client.results()` gives: an iterator over jobs, or with `batches` over lists."""

    def __init__(self, asker: Asker) -> None:
        self._asker = asker
        self._jobs = _each_job(asker)
        self._batches: weakref.WeakSet[Generator[Batch, None, None]] = weakref.WeakSet()

    def batches(self, size: int) -> Generator[Batch, None, None]:
        """Yields lists of up to `size` jobs: as many as have finished, and at least one."""
        self._batches.add(batches := _take(self._asker, check_size(size)))
        return batches

    def send(self, value: None) -> Job:
        return self._jobs.send(value)

    def throw(self, *exception: Any) -> Job:
        return self._jobs.throw(*exception)

    def close(self) -> None:
        """Puts back the jobs that it has yielded, unless they are acknowledged."""
        for each in (self._jobs, *self._batches):
            each.close()


def _each_job(asker: Asker) -> Generator[Job, None, None]:
    with contextlib.closing(_take(asker, 1)) as batches:
        for (job,) in batches:
            yield job


def _take(asker: Asker, size: int) -> Generator[Batch, None, None]:
    asks: queues.SimpleQueue[service_pb2.TakeResultsRequest | None] = queues.SimpleQueue()

    def open_stream() -> Iterator[Any]:
        nonlocal asks
        asks.put(None)
        asks = queues.SimpleQueue()
        asks.put(asker.request(size))
        return iter(asks.get, None)

    asker.start_wait()
    try:
        with contextlib.closing(asker.connection.stream("TakeResults", open_stream)) as stream:
            while True:
                with asker.waiting():
                    response = next(stream, None)
                if response is None or not response.batch:
                    return
                yield asker.jobs_in(response)
                asker.start_wait()
                asks.put(asker.request(size))
    finally:
        asks.put(None)

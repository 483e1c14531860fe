"""Takes finished jobs from a result queue, and settles their deliveries."""

import math
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any, NamedTuple

from treadle._backends import payloads
from treadle._backends.protocol import JobHandle
from treadle._errors import Unavailable
from treadle._rpc import methods
from treadle._rpc.time_limit import TimeLimit, deadline_after, time_left
from treadle._rpc.waiter import Waiter
from treadle.v1 import service_pb2

from .handle import DaemonHandle
from .server import Daemon

_Settle = service_pb2.SettleDeliveriesRequest
ACK, NACK, RENEW = _Settle.ACTION_ACK, _Settle.ACTION_NACK, _Settle.ACTION_RENEW
_MAX_BATCH = 10_000


class Consumer(NamedTuple):
    server: Daemon
    queue: str
    timeout: float | None
    lease: float | None

    def batches(self, waiter: Waiter, size: int) -> AsyncGenerator[list[JobHandle], None]:
        """Closing it puts back the jobs that have not been settled."""
        if not isinstance(size, int) or size < 1:
            raise ValueError(f"a batch's size must be a whole number from 1, not {size!r}")
        return self._take(waiter, min(size, _MAX_BATCH))

    async def _take(self, waiter: Waiter, size: int) -> AsyncGenerator[list[JobHandle], None]:
        deadline = deadline_after(self.timeout)
        send, _ = waiter.open_requests()

        def ask() -> None:
            request = service_pb2.TakeResultsRequest(
                queue=self.queue,
                wait_seconds=time_left(deadline),
                lease_seconds=self.lease,
                batch_size=size,
            )
            send(request)

        def open_requests() -> Any:
            nonlocal send
            send(None)
            send, requests = waiter.open_requests()
            ask()
            return requests

        responses = self.server.connection.stream_with(waiter, methods.TAKE_RESULTS, open_requests)
        try:
            async with aclosing(responses):
                while True:
                    try:
                        with TimeLimit(deadline):
                            response = await anext(responses, None)
                    except TimeoutError as error:  # To just end would pass for an empty queue.
                        raise Unavailable(str(error)) from None
                    if response is None or not response.batch:
                        return
                    yield [Delivery(self, update) for update in response.batch]
                    deadline = deadline_after(self.timeout)
                    ask()
        finally:
            send(None)


class Delivery(DaemonHandle):
    """A job from a result queue. Its `ack`, `nack` and `renew` concern this delivery alone."""

    def __init__(self, consumer: Consumer, update: service_pb2.WatchJobsResponse.Update) -> None:
        super().__init__(consumer.server, update.job.id)
        self.lease = consumer.lease
        self.update = update

    async def result(self, waiter: Waiter, deadline: float | None, progress: bool) -> Any:
        if self.update.HasField("value") and not self.update.job.warning:  # It is small.
            return payloads.unpack(self.server, self.update.value, "the result")
        return await super().result(waiter, deadline, progress)

    def ack(self) -> bool:
        return settle([self], ACK)

    def nack(self, delay: float) -> bool:
        return settle([self], NACK, delay)

    def renew(self, lease: float | None) -> bool:
        return settle([self], RENEW, lease)


def settle(handles: Iterable[JobHandle], action: Any, seconds: float | None = None) -> bool:
    """In one request. Returns whether it was in time for every one."""
    request, last = _Settle(action=action), None
    for handle in handles:
        if not isinstance(handle, Delivery):
            raise TypeError(f"job {handle.id} has not come from a result queue")
        last = handle
        request.job_ids.append(handle.id)
        request.tokens.append(handle.update.job.delivery_token)
    if last is None:
        return True
    if action == RENEW and seconds is None:
        seconds = math.inf if last.lease is None else last.lease
    request.seconds = seconds or 0
    return all(last.server.connection.call(methods.SETTLE_DELIVERIES, request).settled)

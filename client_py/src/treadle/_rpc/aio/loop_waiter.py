"""The Waiter of a caller on an event loop."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar, cast

from treadle._errors import Unavailable
from treadle._rpc import time_limit
from treadle._rpc.methods import GET_SERVER_INFO
from treadle._rpc.transport import Transport
from treadle.v1 import service_pb2

from .threads import Threads
from .transport import AsyncTransport

T = TypeVar("T")


class LoopWaiter:
    """It belongs to the running loop. Its calls take a second connection, which that loop reads."""

    blocks = False

    def __init__(self, transport: Transport) -> None:
        self.transport = _open_beside(transport)
        self._address = transport.address
        # Apart, so that long uploads hold up no result or acknowledgement.
        self.uploads = Threads("treadle-upload", self.check_usable)
        self.threads = Threads("treadle-request", self.check_usable)

    def check_usable(self) -> None:
        self.transport.check_usable()

    async def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        return await self.threads.run(function, *args, **kwargs)

    async def call(
        self, transport: Transport, method: str, request: Any, timeout: float | None, patient: bool
    ) -> Any:
        return await self.transport.call(method, request, timeout=timeout, patient=patient)

    def stream(
        self, transport: Transport, method: str, request: Any, timeout: float | None
    ) -> AsyncGenerator[Any, None]:
        responses = self.transport.stream(method, request, timeout=timeout)
        is_limited = timeout is None and time_limit.is_set()
        return self._each_unless_overdue(responses) if is_limited else responses

    def open_requests(self) -> tuple[Callable[[Any], None], Any]:
        requests: asyncio.Queue[Any] = asyncio.Queue()

        async def each() -> AsyncIterator[Any]:
            while (request := await requests.get()) is not None:
                yield request

        return requests.put_nowait, each()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def unless_overdue(self, work: Awaitable[T]) -> T:
        if not time_limit.is_set():
            return await work
        task = asyncio.ensure_future(work)
        try:
            while True:
                await asyncio.wait([task], timeout=time_limit.until_probe())
                has_answered = task.done() or await self._answers()
                if task.done():
                    return task.result()
                if not has_answered:
                    raise time_limit.overdue(self._address)
        finally:
            if task.cancel():
                await asyncio.wait([task])

    async def close(self, seconds: float) -> None:
        """Waits so long for the jobs of cancelled submissions to be withdrawn."""
        self.uploads.close()
        self.threads.close()
        await self.transport.close()
        await self.uploads.finish_undoing(seconds)

    async def _each_unless_overdue(
        self, responses: AsyncGenerator[Any, None]
    ) -> AsyncGenerator[Any, None]:
        async def take() -> Any:
            return await anext(responses, None)

        async with aclosing(responses):
            while (response := await self.unless_overdue(take())) is not None:
                yield response

    async def _answers(self) -> bool:
        request = service_pb2.GetServerInfoRequest()
        try:
            await self.transport.call(GET_SERVER_INFO, request, timeout=time_limit.GRACE)
        except (Unavailable, TimeoutError):
            return False
        return True


def _open_beside(transport: Transport) -> AsyncTransport:
    if transport.is_local:
        from .local_transport import AsyncLocalTransport

        return AsyncLocalTransport(cast("Any", transport))
    from .grpc_transport import AsyncGrpcTransport  # By now a thread has imported grpcio.

    return AsyncGrpcTransport(cast("Any", transport))

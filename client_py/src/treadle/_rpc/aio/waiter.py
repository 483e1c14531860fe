"""An asynchronous transport that rides out the daemon's restarts."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar

from treadle._errors import Unavailable
from treadle._rpc import time_limit
from treadle._rpc.connection import Connection, time_left
from treadle._rpc.outages import PAUSE, Outages
from treadle.v1 import service_pb2

from .threads import Threads
from .transport import AsyncTransport

T = TypeVar("T")


class AsyncConnection:
    """Waits on the loop, and has threads for what the synchronous `twin` does."""

    def __init__(self, twin: Connection, transport: AsyncTransport) -> None:
        self.transport = transport
        self._twin = twin
        # Apart, so that long uploads hold up no result or acknowledgement.
        self.uploads = Threads("treadle-upload", transport.check_usable)
        self.errands = Threads("treadle-errand", transport.check_usable)

    async def call(self, method: str, request: object) -> Any:
        outages = None
        while True:
            try:
                return await self.transport.call(method, request)
            except Unavailable as error:
                outages = outages or self._twin.outages(is_stream=False)
                await self._ride_out(outages, error, None)

    async def stream(
        self, method: str, make_request: Callable[[], object], deadline: float | None = None
    ) -> AsyncGenerator[Any, None]:
        """`make_request` is called afresh for each try."""
        outages = None
        while True:
            responses = self.transport.stream(method, make_request(), timeout=time_left(deadline))
            if deadline is None and time_limit.is_set():
                responses = self._each_unless_overdue(responses)
            try:
                async with aclosing(responses):
                    async for response in responses:
                        yield response
            except Unavailable as error:
                outages = outages or self._twin.outages(is_stream=True)
                await self._ride_out(outages, error, deadline)
            else:
                return

    async def unless_overdue(self, work: Awaitable[T]) -> T:
        """Cancels the work if the caller's TimeLimit has passed, and the daemon does not answer."""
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
                    raise time_limit.overdue(self._twin.transport.address)
        finally:
            if task.cancel():
                await asyncio.wait([task])

    async def close(self) -> None:
        self.uploads.close()
        self.errands.close()
        await self.transport.close()
        await self.uploads.finish_undoing(self._twin._outage_limit)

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
            await self.transport.call("GetServerInfo", request, timeout=time_limit.GRACE)
        except (Unavailable, TimeoutError):
            return False
        return True

    async def _ride_out(self, outages: Outages, cause: Unavailable, deadline: float | None) -> None:
        request = service_pb2.GetServerInfoRequest()
        outages.begin(cause)
        is_patient = False  # Only a call that does not wait says what is wrong.
        while not self._twin.gone_for_good():
            await asyncio.sleep(min(PAUSE, outages.next_wait(deadline)))
            seconds = outages.next_wait(deadline)
            try:
                self._twin.server = await self.transport.call(
                    "GetServerInfo", request, timeout=seconds, patient=is_patient
                )
            except Unavailable as error:
                outages.note(error)
            except TimeoutError:
                pass
            else:
                return outages.resume()
            is_patient = True
        raise outages.error() from None

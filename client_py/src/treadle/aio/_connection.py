"""An asynchronous transport that rides out the daemon's restarts."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from .._connection import Connection, deadline_after, time_left
from .._errors import Unavailable
from ..v1 import service_pb2
from ._threads import Threads
from ._transport import AsyncTransport


class AsyncConnection:
    """Waits on the loop, and has threads for what the synchronous `twin` does."""

    def __init__(self, twin: Connection, transport: AsyncTransport) -> None:
        self.transport = transport
        self._twin = twin
        # Apart, so that long uploads hold up no result or acknowledgement.
        self.uploads = Threads("treadle-upload", transport.check_usable)
        self.errands = Threads("treadle-errand", transport.check_usable)

    async def call(self, method: str, request: object) -> Any:
        while True:
            try:
                return await self.transport.call(method, request)
            except Unavailable:
                await self._ride_out(None)

    async def stream(
        self, method: str, make_request: Callable[[], object], deadline: float | None = None
    ) -> AsyncGenerator[Any, None]:
        """`make_request` is called afresh for each try."""
        while True:
            responses = self.transport.stream(method, make_request(), timeout=time_left(deadline))
            try:
                async with aclosing(responses):
                    async for response in responses:
                        yield response
            except Unavailable:
                await self._ride_out(deadline)
            else:
                return

    async def close(self) -> None:
        self.uploads.close()
        self.errands.close()
        await self.transport.close()

    async def _ride_out(self, deadline: float | None) -> None:
        request = service_pb2.GetServerInfoRequest()
        limit = deadline_after(self._twin._outage_limit)
        end = min((each for each in (deadline, limit) if each is not None), default=None)
        while True:
            # A daemon that is stopping still answers for a moment.
            await asyncio.sleep(0.05)
            # Only a call that does not wait says what is wrong.
            is_last = time_left(end) == 0 or self._twin.gone_for_good()
            try:
                self._twin.server = await self.transport.call(
                    "GetServerInfo",
                    request,
                    timeout=0.5 if is_last else time_left(end),
                    patient=not is_last,
                )
            except (Unavailable, TimeoutError) as error:
                if time_left(deadline) == 0:
                    raise TimeoutError from None
                if is_last:
                    address, cause = self._twin.transport.address, str(error)
                    cause = cause.rpartition("last error: ")[2]
                    raise Unavailable(f"no daemon answers at {address} ({cause})") from None
            else:
                return

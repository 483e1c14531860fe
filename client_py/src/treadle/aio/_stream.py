"""The client's end of a stream, for asyncio."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from treadle._api import stream
from treadle._backends.daemon.byte_stream import timed_out
from treadle._backends.daemon.stream_ends import JobEnd
from treadle._errors import ChanClosed
from treadle._rpc.connection import deadline_after, time_left

from ._handover import at_the_call

T = TypeVar("T")


class Stream:
    """A `treadle.Stream` that waits on the event loop. A cancelled wait sends or takes nothing."""

    def __init__(self, twin: stream.Stream) -> None:
        self._twin = twin
        self._line = twin._line

    def receiver(self) -> JobEnd:
        return self._twin.receiver()

    def sender(self) -> JobEnd:
        return self._twin.sender()

    @at_the_call
    def send(self, value: Any, timeout: float | None = None) -> Callable[[], Awaitable[None]]:
        data = self._twin._encode(value)

        async def offer() -> None:
            await self._wait(lambda: self._line.offer(data), timeout)

        return offer

    def try_send(self, value: Any) -> bool:
        return self._twin.try_send(value)

    async def recv(self, timeout: float | None = None) -> Any:
        self._twin._prepare_to_receive()
        return self._twin._decode(await self._wait(self._line.take, timeout))

    def try_recv(self) -> tuple[Any, bool]:
        return self._twin.try_recv()

    async def close(self) -> None:
        self._twin.close()

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> Any:
        try:
            return await self.recv()
        except ChanClosed:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> "Stream":
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._twin.__exit__(kind, error, traceback)

    def __repr__(self) -> str:
        return f"<treadle.aio.Stream of capacity {self._line.capacity}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._twin.__reduce__()

    async def _wait(self, attempt: Callable[[], T | None], timeout: float | None) -> T:
        if outcome := attempt():
            return outcome
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(changed.set)

        deadline = deadline_after(timeout)
        self._line.listeners.add(wake)
        try:
            while not (outcome := attempt()):
                if (left := time_left(deadline)) == 0:
                    raise timed_out(timeout)
                timer = None if left is None else loop.call_later(left, changed.set)
                try:
                    await changed.wait()
                finally:
                    if timer is not None:
                        timer.cancel()
                changed.clear()
            return outcome
        finally:
            self._line.listeners.discard(wake)

"""The client's end of a stream, for asyncio."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from treadle._api import stream
from treadle._backends.daemon.byte_stream import timed_out
from treadle._backends.daemon.stream_ends import JobEnd
from treadle._errors import ChanClosed
from treadle._rpc.time_limit import deadline_after, time_left

from ._handover import at_the_call

T = TypeVar("T")


class Stream:
    """A `treadle.Stream` that waits on the event loop. A cancelled wait sends or takes nothing."""

    def __init__(self, sync: stream.Stream) -> None:
        self._sync = sync
        self._bytes = sync._bytes

    def receiver(self) -> JobEnd:
        """For a job, which receives what this sends."""
        return self._sync.receiver()

    def sender(self) -> JobEnd:
        """For a job, which sends what this receives."""
        return self._sync.sender()

    @at_the_call
    def send(self, value: Any, timeout: float | None = None) -> Callable[[], Awaitable[None]]:
        """As `treadle.Stream.send`."""
        data = self._sync._encode(value)

        async def offer() -> None:
            await self._wait(lambda: self._bytes.offer(data), timeout)

        return offer

    def try_send(self, value: Any) -> bool:
        """Returns False, having sent nothing, if there is no room."""
        return self._sync.try_send(value)

    async def recv(self, timeout: float | None = None) -> Any:
        """As `treadle.Stream.recv`."""
        self._sync._prepare_to_receive()
        return self._sync._decode(await self._wait(self._bytes.take, timeout))

    def try_recv(self) -> tuple[Any, bool]:
        """Returns (value, True), or (None, False) if none has arrived."""
        return self._sync.try_recv()

    async def close(self) -> None:
        """The job still gets what has been sent."""
        self._sync.close()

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
        self._sync.__exit__(kind, error, traceback)

    def __repr__(self) -> str:
        return f"<treadle.aio.Stream of capacity {self._bytes.capacity}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._sync.__reduce__()

    async def _wait(self, attempt: Callable[[], T | None], timeout: float | None) -> T:
        if outcome := attempt():
            return outcome
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(changed.set)

        deadline = deadline_after(timeout)
        self._bytes.listeners.add(wake)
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
            self._bytes.listeners.discard(wake)

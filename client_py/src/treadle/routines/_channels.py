"""Channels, and their one-way views."""

import operator
import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Generic, TypeVar

from treadle._errors import ChanClosed

from . import _job, _native
from ._awaiting import perform
from ._groups import WaitGroup
from ._spawning import go

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
T_contra = TypeVar("T_contra", contravariant=True)


class AsyncReceiving(Generic[T_co]):
    """For a native source of values."""

    __slots__ = ()

    async def recv_async(self, timeout: float | None = None) -> T_co:
        """As `recv`, for a coroutine."""
        chosen: tuple[int, T_co] | None = await perform(((self,),), timeout)
        if chosen is None:
            raise TimeoutError("the channel had no value in time")
        return chosen[1]

    def __aiter__(self) -> AsyncIterator[T_co]:
        return self

    async def __anext__(self) -> T_co:
        try:
            return await self.recv_async()
        except ChanClosed:
            raise StopAsyncIteration from None


class Chan(_native.Chan[T], AsyncReceiving[T]):
    """Passes objects, not copies, in order. With no capacity, each send waits for its receiver.

    Iterating receives until it is closed and drained. Its length is that of its buffer.
    """

    __slots__ = ("_capacity",)

    def __init__(self, capacity: int = 0) -> None:
        if operator.index(capacity) < 0:
            raise ValueError(f"a channel's capacity cannot be negative, and {capacity} is")
        self._capacity = operator.index(capacity)
        self._set_capacity(self._capacity)

    @property
    def capacity(self) -> int:
        """How many values its buffer holds."""
        return self._capacity

    @property
    def closed(self) -> bool:
        """Whether it has been closed. It may still hold values."""
        return self._is_closed()

    async def send_async(self, value: T, timeout: float | None = None) -> None:
        """As `send`, for a coroutine."""
        if await perform(((self, value),), timeout) is None:
            raise TimeoutError("the channel had no room in time")

    def close(self) -> None:
        """Fails all sends, waiting or future. Buffered values can still be received."""
        _job.note_closing(sys.exc_info()[1], leaves_with=False)
        super().close()

    def sender(self) -> "Sender[T]":
        """A view that can only send and close."""
        return Sender(self)

    def receiver(self) -> "Receiver[T]":
        """A view that can only receive."""
        return Receiver(self)

    def __enter__(self) -> "Chan[T]":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _job.note_closing(error, leaves_with=True)
        super().close()

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<Chan {len(self)}/{self._capacity}{', closed' if self.closed else ''}>"


class Sender(Generic[T_contra]):
    """A view of a channel that can only send and close."""

    __slots__ = ("_chan",)

    def __init__(self, chan: Chan[Any]) -> None:
        self._chan = chan

    def send(self, value: T_contra, timeout: float | None = None) -> None:
        """As `Chan.send`."""
        self._chan.send(self._as_sent(value), timeout)

    def try_send(self, value: T_contra) -> bool:
        """As `Chan.try_send`."""
        return self._chan.try_send(self._as_sent(value))

    async def send_async(self, value: T_contra, timeout: float | None = None) -> None:
        """As `Chan.send_async`."""
        await self._chan.send_async(self._as_sent(value), timeout)

    def close(self) -> None:
        """As `Chan.close`."""
        self._chan.close()

    def __enter__(self) -> "Sender[T_contra]":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._chan.__exit__(kind, error, traceback)

    def _as_sent(self, value: T_contra) -> object:
        """What the channel carries for it."""
        return value


class Receiver(Generic[T_co]):
    """A view of a channel that can only receive."""

    __slots__ = ("_chan",)

    def __init__(self, chan: Chan[T_co]) -> None:
        self._chan = chan

    def recv(self, timeout: float | None = None) -> T_co:
        """As `Chan.recv`."""
        return self._chan.recv(timeout)

    def try_recv(self) -> tuple[T_co | None, bool]:
        """As `Chan.try_recv`."""
        return self._chan.try_recv()

    async def recv_async(self, timeout: float | None = None) -> T_co:
        """As `Chan.recv_async`."""
        return await self._chan.recv_async(timeout)

    def __iter__(self) -> Iterator[T_co]:
        return self._chan

    def __aiter__(self) -> AsyncIterator[T_co]:
        return self._chan


def merge(*sources: Iterable[T], capacity: int = 0) -> Receiver[T]:
    """The values of all `sources`, each one's in order. It closes when they all have."""
    merged: Chan[T] = Chan(capacity)
    movers = WaitGroup()

    def move(values: Iterator[T]) -> None:
        for value in values:
            merged.send(value)

    def close() -> None:
        movers.wait()
        merged.close()

    for values in [iter(source) for source in sources]:
        movers.go(move, values)
    go(close)
    return merged.receiver()

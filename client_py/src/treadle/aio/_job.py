"""A job that can be awaited."""

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing
from typing import Any, Generic, TypeVar, overload

from treadle._api.job import job_for, with_rows
from treadle._api.profile import Profile
from treadle._backends.protocol import JobHandle
from treadle._rpc.aio.loop_waiter import LoopWaiter
from treadle._rpc.time_limit import deadline_after
from treadle._status import ItemError, JobStatus
from treadle._typing import StrPath, T_co

K = TypeVar("K")
V = TypeVar("V")


class Job(Generic[T_co]):
    """A `treadle.Job` for asyncio. Awaiting it gives its result.

    Cancelling a task that waits for it leaves the job running.
    """

    def __init__(self, waiter: LoopWaiter, handle: JobHandle) -> None:
        self._waiter = waiter
        self._handle = handle

    @property
    def id(self) -> str:
        """What `Client.job()` takes to find it again, in any process."""
        return self._handle.id

    def __repr__(self) -> str:
        return f"<treadle.aio.Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __await__(self) -> Generator[Any, None, T_co]:
        return self.result().__await__()

    async def status(self) -> JobStatus:
        """Its state, progress and labels now."""
        return await self._handle.status(self._waiter)

    async def result(self, timeout: float | None = None, *, progress: bool = False) -> T_co:
        """As `treadle.Job.result`. Its `TimeoutError` is the built-in one."""
        value: T_co = await self._handle.result(self._waiter, deadline_after(timeout), progress)
        return value

    @overload
    def __aiter__(self: "Job[list[V]]") -> AsyncGenerator[V, None]: ...
    @overload
    def __aiter__(self: "Job[dict[K, V]]") -> AsyncGenerator[tuple[K, V], None]: ...
    async def __aiter__(self) -> AsyncGenerator[Any, None]:
        """Streams a map's values as they come, or a MapReduce's pairs once it has succeeded."""
        async with aclosing(with_rows(self._handle).values(self._waiter)) as batches:
            async for values in batches:
                for value in values:
                    yield value

    async def save(
        self, path: StrPath, timeout: float | None = None, *, progress: bool = False
    ) -> StrPath:
        """As `treadle.Job.save`."""
        deadline = deadline_after(timeout)
        return await with_rows(self._handle).save(self._waiter, path, deadline, progress)

    @overload
    async def top(self: "Job[list[V]]", k: int, *, key: Callable[[V], Any] = ...) -> list[V]: ...
    @overload
    async def top(
        self: "Job[dict[K, V]]", k: int, *, key: Callable[[V], Any] = ...
    ) -> list[tuple[K, V]]: ...
    async def top(self, k: int, *, key: Callable[[Any], Any] = lambda value: value) -> list[Any]:
        """As `treadle.Job.top`."""
        await with_rows(self._handle).wait(self._waiter)
        return await self._waiter.run(lambda: job_for(self._handle).top(k, key=key))

    async def to_arrow(self) -> Any:
        """Waits for the result, and returns it as a `pyarrow.Table`."""
        return await with_rows(self._handle).to_arrow(self._waiter)

    def finished(self: "Job[list[V]]") -> AsyncGenerator[tuple[int, V], None]:
        """Yields `(index, value)` for each item of a map that has its value now, in any state."""
        return self._waiter.threads.iterate(with_rows(self._handle).finished())

    def errors(self) -> AsyncGenerator[ItemError, None]:
        """Yields the items that have failed so far: in input order, then one that ended the job."""
        return self._waiter.threads.iterate(self._handle.errors())

    async def logs(self) -> str:
        """What the job has printed or logged so far; of a long log, the last megabyte."""
        return "".join([piece async for piece in self.stream_logs(follow=False)])

    def stream_logs(self, *, follow: bool = True) -> AsyncGenerator[str, None]:
        """Yields the log in pieces: with `follow`, until the job has finished."""
        return self._handle.logs(self._waiter, follow)

    async def profile(self) -> Profile | None:
        """As `treadle.Job.profile`."""
        return await self._waiter.run(job_for(self._handle).profile)

    async def cancel(self) -> bool:
        """Stops the job and waits for that. Returns False if it had succeeded or failed already."""
        return await self._handle.cancel(self._waiter)

    async def retry(self) -> "Job[T_co]":
        """Queues a finished job again, under the same id, for the items that have no value."""
        await self._waiter.run(self._handle.retry)
        return self

    async def ack(self) -> bool:
        """As `treadle.Job.ack`."""
        return await self._waiter.run(self._handle.ack)

    async def nack(self, delay: float = 0) -> bool:
        """Puts the job back on its result queue, to be delivered again after `delay` seconds."""
        return await self._waiter.run(self._handle.nack, delay)

    async def renew(self, lease: float | None = None) -> bool:
        """Makes its lease end so many seconds from now; by default, as many as at first."""
        return await self._waiter.run(self._handle.renew, lease)

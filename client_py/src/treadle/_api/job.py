"""A job, wherever it runs."""

import heapq
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar, overload

from treadle._backends.protocol import JobHandle
from treadle._backends.stored import NO_ROWS, StoredHandle
from treadle._rpc.time_limit import deadline_after
from treadle._rpc.waiter import THREAD, block_on, iterate
from treadle._status import ItemError, JobStatus
from treadle._typing import StrPath, T_co
from treadle.v1 import job_pb2

from .profile import Profile, to_profile

K = TypeVar("K")
V = TypeVar("V")


class Job(Generic[T_co]):
    """Work that has been submitted. It goes on whatever becomes of this object. Thread-safe.

    A `Job[T]` has a result of type `T`. Two objects for the same job are equal.
    """

    def __init__(self, handle: JobHandle) -> None:
        self._handle = handle

    @property
    def id(self) -> str:
        """What `Client.job()` takes to find it again, in any process."""
        return self._handle.id

    def __repr__(self) -> str:
        return f"<treadle.Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def status(self) -> JobStatus:
        """Its state, progress and labels now. It does not wait for the job."""
        return block_on(self._handle.status(THREAD))

    def result(self, timeout: float | None = None, *, progress: bool = False) -> T_co:
        """Waits for a call's value, a map's list or a MapReduce's dict; or raises the job's error.

        This does not acknowledge the job. With the option `output`, it writes that file and
        returns its path.

        Args:
            timeout: Seconds after which it raises `TimeoutError`, while the job goes on. By default
                it waits for as long as the job takes.
            progress: Whether to draw a progress bar on standard error.
        """
        value: T_co = block_on(self._handle.result(THREAD, deadline_after(timeout), progress))
        return value

    @overload
    def __iter__(self: "Job[list[V]]") -> Iterator[V]: ...
    @overload
    def __iter__(self: "Job[dict[K, V]]") -> Iterator[tuple[K, V]]: ...
    def __iter__(self) -> Iterator[Any]:
        """Streams a map's values as they come, or a MapReduce's pairs once it has succeeded.

        If the job fails, its error is raised after the values that came before the first gap.
        """
        batches = with_rows(self._handle).values(THREAD)
        return (value for values in iterate(batches) for value in values)

    def save(
        self, path: StrPath, timeout: float | None = None, *, progress: bool = False
    ) -> StrPath:
        """Waits as `result` does, and writes JSON Lines, CSV or Parquet, by the path's ending.

        The file appears whole, or not at all. The result is never all in memory. Returns `path`.
        """
        deadline = deadline_after(timeout)
        return block_on(with_rows(self._handle).save(THREAD, path, deadline, progress))

    @overload
    def top(self: "Job[list[V]]", k: int, *, key: Callable[[V], Any] = ...) -> list[V]: ...
    @overload
    def top(
        self: "Job[dict[K, V]]", k: int, *, key: Callable[[V], Any] = ...
    ) -> list[tuple[K, V]]: ...
    def top(self, k: int, *, key: Callable[[Any], Any] = lambda value: value) -> list[Any]:
        """A MapReduce's `k` pairs with the largest values, or a map's values; largest first.

        Values are compared by `key(value)`, which is by default the value itself.
        """
        has_pairs = with_rows(self._handle).get_now().kind == job_pb2.JOB_KIND_MAP_REDUCE

        def rank(row: Any) -> tuple[Any, ...]:
            value = key(row[1] if has_pairs else row)
            # NaN is neither more nor less than a number, and would leave the others out of order.
            return (value,) if value == value else ()

        rows: Any = self
        return heapq.nlargest(k, rows, key=rank)

    def to_arrow(self) -> Any:
        """Waits for the result, and returns it as a `pyarrow.Table` with the columns of `save`."""
        return block_on(with_rows(self._handle).to_arrow(THREAD))

    def finished(self: "Job[list[V]]") -> Iterator[tuple[int, V]]:
        """Yields `(index, value)` for each item of a map that has its value now, in any state."""
        return with_rows(self._handle).finished()

    def errors(self) -> Iterator[ItemError]:
        """Yields the items that have failed so far: in input order, then one that ended the job."""
        return self._handle.errors()

    def logs(self) -> str:
        """What the job has printed or logged so far; of a long log, the last megabyte."""
        return "".join(self.stream_logs(follow=False))

    def stream_logs(self, *, follow: bool = True) -> Iterator[str]:
        """Yields the log in pieces: with `follow`, until the job has finished."""
        return iterate(self._handle.logs(THREAD, follow))

    def profile(self) -> Profile | None:
        """How parallel the job has been, and why not more. None if it has no recorded activity."""
        profile = self._handle.profile()
        return None if profile is None else to_profile(profile)

    def cancel(self) -> bool:
        """Stops the job and waits for that. Returns False if it had succeeded or failed already."""
        return block_on(self._handle.cancel(THREAD))

    def retry(self) -> "Job[T_co]":
        """Queues a finished job again, under the same id, for the items that have no value."""
        self._handle.retry()
        return self

    def ack(self) -> bool:
        """Takes the finished job off its result queue. It stays readable by id.

        For a job from `Client.results()`, `ack`, `nack` and `renew` concern that delivery alone.
        They change nothing, and return False, if the job has been delivered again or retried since.
        """
        return self._handle.ack()

    def nack(self, delay: float = 0) -> bool:
        """Puts the job back on its result queue, to be delivered again after `delay` seconds."""
        return self._handle.nack(delay)

    def renew(self, lease: float | None = None) -> bool:
        """Makes its lease end so many seconds from now; by default, as many as at first.

        Returns False if the lease has ended.
        """
        return self._handle.renew(lease)


def job_for(handle: JobHandle) -> Job:
    return handle.task or Job(handle)


def with_rows(handle: JobHandle) -> StoredHandle:
    if not isinstance(handle, StoredHandle):
        raise TypeError(NO_ROWS)
    return handle

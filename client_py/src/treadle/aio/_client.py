"""The client for asyncio: submits jobs, finds them, and takes them from result queues."""

import asyncio
import contextlib
import functools
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from treadle._api import client
from treadle._api import job as sync
from treadle._api.activity import Span
from treadle._api.results import Asker
from treadle._backends import inputs, payloads
from treadle._backends.options import OptionValues
from treadle._backends.submission import Function, Submission
from treadle._files.sources import Files
from treadle._pickling import Shared
from treadle._rpc.aio.waiter import AsyncConnection
from treadle._status import JobState, JobStatus

from ._handover import at_the_call
from ._job import Job
from ._lane_job import LaneJob
from ._results import Results
from ._stream import Stream
from ._withdrawal import until_withdrawn, withdraw

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from treadle._api.timeline.timeline import Timeline
    from treadle._backends.lane.dispatcher import Front

T = TypeVar("T")
_Rest = Callable[[], Awaitable[T]]


class Client:
    """A `treadle.Client` for the event loop that opened it. Each method means the same as there."""

    def __init__(
        self,
        connection: AsyncConnection,
        twin: client.Client,
        on_close: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._connection = connection
        self._twin = twin
        self._on_close = on_close
        self._upload = connection.uploads.run_or_undo
        # With a request id the caller can find the job, which may also be an earlier call's.
        self._withdraw = withdraw if twin._options.request_id is None else None
        self._run = connection.errands.run

    @property
    def address(self) -> str:
        return self._twin.address

    @property
    def workers(self) -> int:
        return self._twin.workers

    @property
    def gil(self) -> bool:
        return self._twin.gil

    @property
    def dashboard(self) -> str | None:
        return self._twin.dashboard

    def __repr__(self) -> str:
        return f"<treadle.aio.Client {self.address}>"

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, kind: object = None, *exception: object) -> None:
        try:
            if kind is None and self._twin._leftovers is not None:
                await self._run(self._twin._leftovers.finish)
        finally:
            await self.close()

    async def close(self) -> None:
        """Disconnects, its views too. Jobs go on, unless the daemon is from `local()`."""
        on_close, self._on_close = self._on_close, None
        if on_close is not None:
            await asyncio.shield(on_close())

    def options(self, **options: "Unpack[OptionValues]") -> "Client":
        """A view of this client whose jobs take these options. Closing it does nothing."""
        return Client(self._connection, self._twin.options(**options))

    @at_the_call
    def submit(self, fn: Function, /, *args: Any, **kwargs: Any) -> _Rest[Job]:
        """Returns as soon as the job is safely stored. Await that for its result."""
        if front := self._twin._front:
            task = front.quickly(fn, args, kwargs) or client.offer_to_lane(front, fn, args, kwargs)
            if task is not None:
                return functools.partial(self._give, task)
        return functools.partial(self._store, self._twin._prepare_call(fn, args, kwargs))

    @at_the_call
    def submit_many(self, fn: Callable[[Any], Any] | str, items: Iterable[Any]) -> _Rest[list[Job]]:
        """If it raises, the exception's `submitted` holds the jobs that had been stored."""
        twin, withdrawn = self._twin, threading.Event()
        with self._wrapping_submitted():
            inputs.refuse_path(items)
            if twin._front is not None and callable(fn) and inputs.are_in_memory(items):
                submit = _begin_in_lane(twin, twin._front, fn, items)
            else:
                job = twin._prepare_calls(fn)
                taken = until_withdrawn(inputs.take_now(items, job), withdrawn)
                submit = functools.partial(twin._store_calls, job, taken)

        async def store() -> list[Job]:
            try:
                with self._wrapping_submitted():
                    return list(map(self._wrap, await self._upload(submit, self._withdraw)))
            finally:
                withdrawn.set()

        return store

    @at_the_call
    def map(self, fn: Callable[[Any], Any] | str, items: Iterable[Any] | Files | Job) -> _Rest[Job]:
        return self._take_items(self._twin._prepare_map(fn), items)

    @at_the_call
    def map_reduce(
        self,
        items: Iterable[Any] | Files | Job,
        mapper: Callable[[Any], Iterable[tuple[Any, Any]]] | str,
        *,
        combine: Callable[[Any, Any], Any] | str | None = None,
        reduce: Callable[[Any, list[Any]], Any] | str | None = None,
    ) -> _Rest[Job]:
        return self._take_items(self._twin._prepare_map_reduce(mapper, combine, reduce), items)

    @at_the_call
    def put(self, value: Any) -> _Rest[Shared]:
        send = payloads.prepare_put(self._twin._connection, value, copies=True)
        return functools.partial(self._upload, send, None)

    async def stream(self, capacity: int = 64) -> Stream:
        return Stream(await self._run(self._twin.stream, capacity))

    async def job(self, id: str) -> Job:
        return self._wrap(await self._run(self._twin.job, id))

    async def jobs(
        self,
        *,
        state: JobState | str | None = None,
        queue: str | None = None,
        name: str | None = None,
    ) -> list[Job]:
        jobs = await self._run(self._twin.jobs, state=state, queue=queue, name=name)
        return list(map(self._wrap, jobs))

    def statuses(
        self,
        *,
        state: JobState | str | None = None,
        queue: str | None = None,
        name: str | None = None,
    ) -> AsyncGenerator[JobStatus, None]:
        statuses = self._twin.statuses(state=state, queue=queue, name=name)
        return self._connection.errands.iterate(statuses)

    def results(
        self, queue: str = "default", *, timeout: float | None = None, lease: float | None = None
    ) -> Results:
        """Yields a queue's jobs as they finish, until `timeout` seconds pass with none.

        Await `ack()` on each once it is dealt with. Otherwise it is delivered again when this
        iterator is closed or cancelled, its process ends, or `lease` seconds have passed.
        """
        return Results(self._connection, Asker(self._twin._connection, queue, timeout, lease))

    async def activity(
        self, seconds: float | None = None, *, job: Job | str | None = None
    ) -> list[Span]:
        return await self._run(self._twin.activity, seconds, job=_id_of(job))

    async def timeline(
        self,
        job: Job | str | None = None,
        *,
        seconds: float | None = None,
        since: float | None = None,
    ) -> "Timeline":
        return await self._run(self._twin.timeline, _id_of(job), seconds=seconds, since=since)

    async def pause(self, queue: str = "default") -> None:
        await self._run(self._twin.pause, queue)

    async def resume(self, queue: str = "default") -> None:
        await self._run(self._twin.resume, queue)

    def _take_items(self, job: Submission, items: Iterable[Any] | Files | Job) -> _Rest[Job]:
        taken = inputs.take_now(_unwrap(items), job)
        return functools.partial(self._store, lambda: self._twin._store_wide_job(job, taken))

    async def _store(self, store: Callable[[], sync.Job]) -> Job:
        return self._wrap(await self._upload(store, self._withdraw))

    async def _give(self, task: sync.Job) -> Job:
        self._connection.transport.check_usable()
        return LaneJob(self._connection, task)

    @contextlib.contextmanager
    def _wrapping_submitted(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            vars(error)["submitted"] = list(map(self._wrap, vars(error).get("submitted", ())))
            raise

    def _wrap(self, job: sync.Job) -> Job:
        return (Job if type(job) is sync.Job else LaneJob)(self._connection, job)


def _begin_in_lane(
    twin: client.Client, front: "Front", fn: Callable[[Any], Any], items: Iterable[Any]
) -> Callable[[], list[sync.Job]]:
    """Returns what stores the calls that the lane has not taken, and gives all the jobs."""
    begun: list[sync.Job | Callable[[], sync.Job] | Exception] = []
    try:
        for args in zip(items):
            task = front.quickly(fn, args, {}) or front.submit(fn, args, {})
            begun.append(task or twin._prepare_call(fn, args, {}))
    except Exception as error:
        begun.append(error)

    def finish(step: sync.Job | Callable[[], sync.Job] | Exception) -> sync.Job:
        if isinstance(step, Exception):
            raise step
        return step if isinstance(step, sync.Job) else step()

    return functools.partial(client.submit_each, finish, begun)


def _id_of(job: Job | str | None) -> str | None:
    return job.id if isinstance(job, Job) else job


def _unwrap(items: Iterable[Any] | Files | Job) -> Iterable[Any] | Files:
    return items._twin if isinstance(items, Job) else items

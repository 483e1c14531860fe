"""The client for asyncio.

It pickles on the loop, waits for jobs there, and leaves the synchronous client's short requests and
uploads to a few threads.
"""

from __future__ import annotations

import asyncio
import functools
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar, overload

from treadle._api import client as sync_client
from treadle._api import job as sync_job
from treadle._api.activity import Span
from treadle._api.submitter import A, AsyncFunction, Combine, K, Mapper, P, R, V
from treadle._backends import inputs, payloads
from treadle._backends.backend import wrapping_submitted
from treadle._backends.daemon.consumer import Consumer
from treadle._backends.options import Options, PlainOptions
from treadle._backends.protocol import JobHandle
from treadle._backends.submission import Function, Submission
from treadle._files.sources import Files
from treadle._pickling import Shared
from treadle._rpc.aio.loop_waiter import LoopWaiter
from treadle._status import JobState, JobStatus

from ._handover import Rest, at_the_call
from ._job import Job
from ._results import Results
from ._stream import Stream
from ._withdrawal import until_withdrawn, withdraw

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from treadle._api.timeline.timeline import Timeline

A_co = TypeVar("A_co", covariant=True)


class _JobOf(Protocol[A_co]):
    """A Job, by the type of its rows."""

    _handle: JobHandle

    def __aiter__(self) -> AsyncGenerator[A_co, None]: ...


Items: TypeAlias = "Iterable[A] | Files[A] | _JobOf[A]"


class Client:
    """A `treadle.Client` for the event loop that opened it. Each method means the same as there.

    The ways to submit take their arguments when they are called, even if they are awaited later.
    """

    def __init__(
        self,
        waiter: LoopWaiter,
        sync: sync_client.Client,
        on_close: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self._waiter = waiter
        self._sync = sync
        self._backend = sync._backend
        self._on_close = on_close
        self._job: Callable[[JobHandle], Job] = functools.partial(Job, waiter)
        self._upload = waiter.uploads.run_or_undo
        # With a request id the caller can find the job, which may also be an earlier call's.
        self._withdraw = withdraw if sync._options.request_id is None else None

    @property
    def address(self) -> str:
        """What to give `connect()` to reach the same daemon."""
        return self._sync.address

    @property
    def workers(self) -> int:
        """How many workers the daemon has."""
        return self._sync.workers

    @property
    def gil(self) -> bool:
        """Whether the daemon's engines start with the GIL on."""
        return self._sync.gil

    @property
    def dashboard(self) -> str | None:
        """The link that signs in to the dashboard, if this is a client from `local(http=...)`."""
        return self._sync.dashboard

    def __repr__(self) -> str:
        return f"<treadle.aio.Client {self.address}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object = None, *exception: object) -> None:
        try:
            if kind is None and self._sync._unfinished is not None:
                await self._waiter.run(self._sync._unfinished.finish)
        finally:
            await self.close()

    async def close(self) -> None:
        """Disconnects, its views too. Jobs go on, unless the daemon is from `local()`."""
        on_close, self._on_close = self._on_close, None
        if on_close is not None:
            await asyncio.shield(on_close())

    @overload
    def options(
        self, *, on_error: Literal["raise", "skip"] = ..., **options: Unpack[PlainOptions]
    ) -> Self: ...
    @overload
    def options(self, **options: Unpack[Options]) -> UntypedClient: ...
    def options(self, **options: Unpack[Options]) -> Client:
        """A view of this client whose jobs take these `treadle.Options`."""
        return Client(self._waiter, self._sync.options(**options))

    @overload
    async def submit(
        self, fn: AsyncFunction[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Job[R]: ...
    @overload
    async def submit(self, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Job[R]: ...
    @overload
    async def submit(self, fn: str, /, *args: Any, **kwargs: Any) -> Job: ...
    @at_the_call
    def submit(self, fn: Function, /, *args: Any, **kwargs: Any) -> Rest[Job]:
        """Returns as soon as the job is safely stored. Await that for its result."""
        if (handle := self._backend.offer(fn, args, kwargs)) is not None:
            return functools.partial(self._give, handle)
        return functools.partial(self._store, self._backend.prepare_call(fn, args, kwargs))

    @overload
    async def submit_many(self, fn: AsyncFunction[[A], R], items: Iterable[A]) -> list[Job[R]]: ...
    @overload
    async def submit_many(self, fn: Callable[[A], R], items: Iterable[A]) -> list[Job[R]]: ...
    @overload
    async def submit_many(self, fn: str, items: Iterable[Any]) -> list[Job]: ...
    @at_the_call
    def submit_many(self, fn: Function, items: Iterable[Any]) -> Rest[list[Job]]:
        """A job for each item. If it raises, the exception's `submitted` has those stored."""
        withdrawn = threading.Event()
        with wrapping_submitted(self._job):
            inputs.refuse_path(items)
            submit = self._backend.prepare_many(
                fn, items, lambda *taken: until_withdrawn(inputs.take_now(*taken), withdrawn)
            )

        async def store() -> list[Job]:
            try:
                with wrapping_submitted(self._job):
                    return list(map(self._job, await self._upload(submit, self._withdraw)))
            finally:
                withdrawn.set()

        return store

    @overload
    async def map(self, fn: AsyncFunction[[A], R], items: Items[A]) -> Job[list[R]]: ...
    @overload
    async def map(self, fn: Callable[[A], R], items: Items[A]) -> Job[list[R]]: ...
    @overload
    async def map(self, fn: str, items: Items[Any]) -> Job[list[Any]]: ...
    @at_the_call
    def map(self, fn: Function, items: Items[Any]) -> Rest[Job]:
        """One job, whose result is `[fn(item) for item in items]`."""
        return self._take_items(self._backend.prepare_map(fn), items)

    @overload
    async def map_reduce(
        self, items: Items[A], mapper: Mapper[A, K, V], *, combine: None = None, reduce: None = None
    ) -> Job[dict[K, list[V]]]: ...
    @overload
    async def map_reduce(
        self, items: Items[A], mapper: Mapper[A, K, V], *, combine: Combine[V], reduce: None = None
    ) -> Job[dict[K, V]]: ...
    @overload
    async def map_reduce(
        self,
        items: Items[A],
        mapper: Mapper[A, K, V],
        *,
        combine: Combine[V] | None = None,
        reduce: Callable[[K, list[V]], R],
    ) -> Job[dict[K, R]]: ...
    @overload
    async def map_reduce(
        self, items: Items[Any], mapper: str, *, combine: str | None = ..., reduce: str | None = ...
    ) -> Job[dict[Any, Any]]: ...
    @at_the_call
    def map_reduce(
        self,
        items: Items[Any],
        mapper: Function,
        *,
        combine: Function | None = None,
        reduce: Function | None = None,
    ) -> Rest[Job]:
        """As `treadle.Client.map_reduce`."""
        return self._take_items(self._backend.prepare_map_reduce(mapper, combine, reduce), items)

    @at_the_call
    def put(self, value: V) -> Rest[Shared[V]]:
        """As `treadle.Client.put`."""
        send = payloads.prepare_put(self._backend.server, value, copies=True)
        return functools.partial(self._upload, send, None)

    async def stream(self, capacity: int = 64) -> Stream:
        """As `treadle.Client.stream`."""
        return Stream(await self._waiter.run(self._sync.stream, capacity))

    async def job(self, id: str) -> Job:
        """The job with this id, whoever submitted it. Raises `JobNotFound`."""
        return self._job((await self._waiter.run(self._sync.job, id))._handle)

    async def jobs(
        self,
        *,
        state: JobState | str | None = None,
        queue: str | None = None,
        name: str | None = None,
    ) -> list[Job]:
        """The stored jobs that match each filter given, newest first."""
        jobs = await self._waiter.run(self._sync.jobs, state=state, queue=queue, name=name)
        return [self._job(job._handle) for job in jobs]

    def statuses(
        self,
        *,
        state: JobState | str | None = None,
        queue: str | None = None,
        name: str | None = None,
    ) -> AsyncGenerator[JobStatus, None]:
        """The statuses of the same jobs, fetched a page at a time."""
        statuses = self._sync.statuses(state=state, queue=queue, name=name)
        return self._waiter.threads.iterate(statuses)

    def results(
        self, queue: str = "default", *, timeout: float | None = None, lease: float | None = None
    ) -> Results:
        """As `treadle.Client.results`. Cancelling a wait in it closes it."""
        return Results(self._waiter, Consumer(self._sync._server, queue, timeout, lease))

    async def activity(
        self, seconds: float | None = None, *, job: Job | str | None = None
    ) -> list[Span]:
        """As `treadle.Client.activity`."""
        return await self._waiter.run(self._sync.activity, seconds, job=_id_of(job))

    async def timeline(
        self,
        job: Job | str | None = None,
        *,
        seconds: float | None = None,
        since: float | None = None,
    ) -> Timeline:
        """As `treadle.Client.timeline`."""
        draw = self._sync.timeline
        return await self._waiter.run(draw, _id_of(job), seconds=seconds, since=since)

    async def pause(self, queue: str = "default") -> None:
        """Starts no more of the queue's jobs until `resume`, even after a restart."""
        await self._waiter.run(self._sync.pause, queue)

    async def resume(self, queue: str = "default") -> None:
        """Lets a paused queue's jobs start again."""
        await self._waiter.run(self._sync.resume, queue)

    def _take_items(self, job: Submission, items: Any) -> Rest[Job]:
        source = items._handle if isinstance(items, Job | sync_job.Job) else items
        taken = inputs.take_now(source, job)
        return functools.partial(self._store, lambda: self._backend.submit_items(job, taken))

    async def _store(self, store: Callable[[], JobHandle]) -> Job:
        return self._job(await self._upload(store, self._withdraw))

    async def _give(self, handle: JobHandle) -> Job:
        self._waiter.check_usable()
        return self._job(handle)


if TYPE_CHECKING:

    class UntypedClient(Client):
        """With `output=`, or `on_error="return"`, a result is not what its function returns."""

        async def map(self, fn: Callable[[A], object] | str, items: Items[A]) -> Job: ...
        async def map_reduce(
            self,
            items: Items[A],
            mapper: Mapper[A, K, V] | str,
            *,
            combine: Function | None = None,
            reduce: Function | None = None,
        ) -> Job: ...


def _id_of(job: Job | str | None) -> str | None:
    return job.id if isinstance(job, Job) else job

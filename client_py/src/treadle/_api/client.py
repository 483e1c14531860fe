"""The client of a daemon: submits jobs, finds them, and takes them from result queues."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from treadle._backends.backend import Backend
from treadle._backends.daemon.backend import DaemonBackend
from treadle._backends.daemon.byte_stream import ByteStream
from treadle._backends.daemon.consumer import Consumer
from treadle._backends.daemon.handle import DaemonHandle
from treadle._backends.daemon.server import Daemon
from treadle._backends.options import JobOptions, Options, PlainOptions
from treadle._backends.unfinished import UnfinishedWork
from treadle._rpc import methods
from treadle._status import JobState, JobStatus, to_status
from treadle.v1 import job_pb2, service_pb2

from .activity import Recording, Span
from .job import Job
from .results import Results
from .stream import Stream
from .submitter import Submitter

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from .executor.daemon_executor import DaemonExecutor
    from .submitter import UntypedSubmitter
    from .timeline.timeline import Timeline


class Client(Submitter):
    """A connection to a daemon, from `treadle.connect()` or `treadle.local()`. Thread-safe.

    Leaving a `with` block closes it.
    """

    def __init__(
        self,
        server: Daemon,
        options: JobOptions,
        resources: contextlib.ExitStack | None = None,
        unfinished: UnfinishedWork | None = None,
    ) -> None:
        super().__init__(_backend_for(server, options), resources, unfinished)
        self._server = server
        self._connection = server.connection
        self._transient: Client | None = None

    @property
    def address(self) -> str:
        """What to give `treadle.connect()` to reach the same daemon."""
        return self._server.address

    @property
    def workers(self) -> int:
        """How many workers the daemon has."""
        return self._server.info.workers

    @property
    def gil(self) -> bool:
        """Whether the daemon's engines start with the GIL on."""
        return self._server.info.gil

    @property
    def dashboard(self) -> str | None:
        """The link that signs in to the dashboard, if this is a client from `local(http=...)`."""
        return self._server.dashboard

    def __repr__(self) -> str:
        return f"<treadle.Client {self.address}>"

    @overload
    def options(
        self, *, on_error: Literal["raise", "skip"] = ..., **options: Unpack[PlainOptions]
    ) -> Self: ...
    @overload
    def options(self, **options: Unpack[Options]) -> UntypedClient: ...
    def options(self, **options: Unpack[Options]) -> Client:
        """A view of this client whose jobs take these `Options`. Closing it does nothing."""
        # Making a view takes longer than a task in a lane, so this one is kept.
        is_transient = len(options) == 1 and options.get("durable") is False
        if is_transient and self._transient is not None:
            return self._transient
        view = Client(self._server, self._options.updated(options))
        if is_transient:
            self._transient = view
        return view

    def stream(self, capacity: int = 64) -> Stream:
        """A channel between this client and one call that is not durable.

        The sender waits while `capacity` values are on their way.
        """
        return Stream(ByteStream(self._server, capacity))

    def executor(
        self,
        initializer: Callable[..., object] | None = None,
        initargs: Sequence[Any] = (),
        *,
        runtime: str | Literal[True] | None = None,
    ) -> DaemonExecutor:
        """A `concurrent.futures.Executor` on this daemon. Shutting it down leaves the client open.

        Each worker calls `initializer(*initargs)`, if given, before its first task. `runtime` is
        as the option, and is by default this client's.
        """
        from .executor.daemon_executor import DaemonExecutor

        options = self._options.updated({"runtime": runtime}) if runtime else self._options
        return DaemonExecutor(self._server, options, initializer, initargs, lambda: None)

    def job(self, id: str) -> Job:
        """The job with this id, whoever submitted it. Raises `JobNotFound`."""
        job: Job = self._server.lane_tasks.get(id) or Job(DaemonHandle(self._server, id))
        job.status()
        return job

    def jobs(
        self,
        *,
        state: JobState | str | None = None,
        queue: str | None = None,
        name: str | None = None,
    ) -> list[Job]:
        """The stored jobs that match each filter given, newest first. By default, all of them."""
        statuses = self.statuses(state=state, queue=queue, name=name)
        return [Job(DaemonHandle(self._server, status.id)) for status in statuses]

    def statuses(
        self,
        *,
        state: JobState | str | None = None,
        queue: str | None = None,
        name: str | None = None,
    ) -> Iterator[JobStatus]:
        """The statuses of the jobs that `jobs` would give, fetched a page at a time."""
        request = service_pb2.ListJobsRequest(queue=queue, name=name, page_size=500)
        if state is not None:
            request.state = getattr(job_pb2, f"JOB_STATE_{JobState(state).name}")
        while True:
            page = self._connection.call(methods.LIST_JOBS, request)
            yield from map(to_status, page.jobs)
            request.page_token = page.next_page_token
            if not request.page_token:
                return

    def results(
        self, queue: str = "default", *, timeout: float | None = None, lease: float | None = None
    ) -> Results:
        """Yields a queue's jobs as they finish. Call `ack()` on each once it is dealt with.

        A job that is not acknowledged is delivered again when this iterator is closed, its process
        ends, or the job's lease ends. `results(...).batches(size)` takes many at once, which is far
        faster.

        Args:
            queue: The result queue.
            timeout: It ends once so many seconds pass with no job; by default, never. If no daemon
                answers at that time, it raises `Unavailable`.
            lease: For how many seconds the caller may hold each job. By default, without limit.
        """
        return Results(Consumer(self._server, queue, timeout, lease))

    def activity(self, seconds: float | None = None, *, job: Job | str | None = None) -> list[Span]:
        """What each worker did in the last `seconds`; by default, all that the daemon remembers.

        With `job`, only that job's spans. They are in order of worker, then of time.
        """
        job_id = job.id if isinstance(job, Job) else job
        spans = Recording(self._connection, seconds, job_id).fetch().spans
        return spans if job_id is None else [span for span in spans if span.job_id == job_id]

    def timeline(
        self,
        job: Job | str | None = None,
        *,
        seconds: float | None = None,
        since: float | None = None,
    ) -> Timeline:
        """A job's time, or the daemon's latest work however long ago that was, to print or `show`.

        It covers at most the last `seconds` of that: by default all of a job, and otherwise 10.
        `since`, a time like a span's, leaves out what came before.
        """
        from .timeline.viewer import Viewer  # Here, since rich is slow to import.

        return Viewer(self._server, job.id if isinstance(job, Job) else job, seconds, since).look()

    def pause(self, queue: str = "default") -> None:
        """Starts no more of the queue's jobs until `resume`, even after a restart."""
        self._server.set_paused(queue, True)

    def resume(self, queue: str = "default") -> None:
        """Lets a paused queue's jobs start again."""
        self._server.set_paused(queue, False)


if TYPE_CHECKING:

    class UntypedClient(UntypedSubmitter, Client): ...


def _backend_for(server: Daemon, options: JobOptions) -> Backend:
    if not options.durable:
        # Here, so that other clients start sooner.
        from treadle._backends.lane.backend import LaneBackend
        from treadle._backends.lane.dispatcher import extension_for

        if (native := extension_for(server, options)) is not None:
            return LaneBackend(server, options, native, Job)
    return DaemonBackend(server, options)

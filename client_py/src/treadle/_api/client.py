"""The client: submits jobs, finds them, and takes them from result queues."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from treadle._backends import inputs, payloads
from treadle._backends.daemon import batch_watcher, stream_ends
from treadle._backends.daemon.byte_stream import Line
from treadle._backends.daemon.repeated_calls import RepeatedCalls
from treadle._backends.options import Options, OptionValues
from treadle._backends.submission import Function, Submission, source_of
from treadle._backends.unfinished import Leftovers
from treadle._bundles.bundler import Bundler
from treadle._errors import SerializationError, TreadleError
from treadle._files.sources import Files, StrPath
from treadle._pickling import Shared
from treadle._pickling.finding import remember_script
from treadle._pickling.fingerprint import Fingerprint
from treadle._rpc.connection import Connection, deadline_after
from treadle._rpc.transport import Transport
from treadle._status import JobState, JobStatus, to_status
from treadle.v1 import job_pb2, service_pb2

from . import activity
from .job import Job
from .results import Asker, Results
from .stream import Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from treadle._backends.lane.dispatcher import Front

    from .executor.executor import Executor
    from .timeline.timeline import Timeline

_OUTAGE_LIMIT = 30.0
_FIRST_WAIT = 2.0


class Client:
    """A connection to a daemon, from `treadle.connect()` or `treadle.local()`. Thread-safe."""

    def __init__(
        self, connection: Connection, options: Options, resources: contextlib.ExitStack
    ) -> None:
        self._connection = connection
        self._options = options
        self._resources = resources
        self._transient: Client | None = None
        self._front: Front | None = None
        self._leftovers: Leftovers | None = None
        self._repeated: RepeatedCalls | None = None
        if connection.is_to_a_daemon and RepeatedCalls.suits(options):
            self._repeated = RepeatedCalls(connection, options)
        if not options.durable:
            from treadle._backends.lane.backend import front_for

            self._front = front_for(connection, options)

    @property
    def address(self) -> str:
        """What to give `treadle.connect()` to reach the same daemon."""
        return self._connection.transport.address

    @property
    def workers(self) -> int:
        return self._connection.server.workers

    @property
    def gil(self) -> bool:
        """Whether the daemon's engines start with the GIL on."""
        return self._connection.server.gil

    @property
    def dashboard(self) -> str | None:
        """The link that signs in to the dashboard, if this is a client from `local(http=...)`."""
        return self._connection.dashboard

    def __repr__(self) -> str:
        return f"<treadle.Client {self.address}>"

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, kind: object = None, *exception: object) -> None:
        try:
            if kind is None and self._leftovers is not None:
                self._leftovers.finish()
            elif kind is BrokenPipeError and self._leftovers is not None:
                self._leftovers.forget()  # A program whose reader has gone ends quietly.
        finally:
            self.close()

    def close(self) -> None:
        """Disconnects, its views too. Jobs go on, unless the daemon is from `local()`."""
        self._resources.close()

    def options(self, **options: "Unpack[OptionValues]") -> "Client":
        """A view of this client whose jobs take these options. Closing it does nothing."""
        # Making a view takes longer than a task in a lane, so this one is kept.
        is_transient = len(options) == 1 and options.get("durable") is False
        if is_transient and self._transient is not None:
            return self._transient
        view = Client(self._connection, self._options.updated(options), contextlib.ExitStack())
        if is_transient:
            self._transient = view
        return view

    def submit(self, fn: Function, /, *args: Any, **kwargs: Any) -> Job:
        """Has `fn(*args, **kwargs)` run. Returns as soon as the job is safely stored.

        Here and below, a function may be the name of one that the daemon has registered.
        """
        if (front := self._front) is not None:
            task: Job | None = front.quickly(fn, args, kwargs) or offer_to_lane(
                front, fn, args, kwargs
            )
            if task is not None:
                return task
        elif self._repeated is not None and (job := self._repeated.submit(fn, args, kwargs)):
            return job
        return self._store_call(fn, args, kwargs)

    def submit_many(self, fn: Callable[[Any], Any] | str, items: Iterable[Any]) -> list[Job]:
        """A job for `fn(item)` for each item, sent in batches.

        If it raises, the exception's `submitted` holds the jobs that had been stored.
        """
        inputs.refuse_path(items)
        if (front := self._front) is not None and callable(fn):

            def submit(args: tuple[Any]) -> Job:
                task = front.quickly(fn, args, {}) or front.submit(fn, args, {})
                return task or self._store_call(fn, args, {})

            return submit_each(submit, zip(items))
        try:
            job = self._prepare_calls(fn)
        except BaseException as error:
            vars(error)["submitted"] = []
            raise
        return self._store_calls(job, items)

    def map(self, fn: Callable[[Any], Any] | str, items: Iterable[Any] | Files) -> Job:
        """One job, whose result is `[fn(item) for item in items]`.

        Here and below, `items` may be files, as from `treadle.csv`; or another job, whose values or
        pairs then stay in the server.
        """
        return self._store_wide_job(self._prepare_map(fn), items)

    def map_reduce(
        self,
        items: Iterable[Any] | Files,
        mapper: Callable[[Any], Iterable[tuple[Any, Any]]] | str,
        *,
        combine: Callable[[Any, Any], Any] | str | None = None,
        reduce: Callable[[Any, list[Any]], Any] | str | None = None,
    ) -> Job:
        """One job, whose result is a dict of the pairs from `mapper(item)`, grouped by key.

        A key's values, in input order, are folded by `combine(a, b)`, which must be associative,
        or else listed. `reduce(key, values)` then gets that list, or `[folded]`.
        """
        return self._store_wide_job(self._prepare_map_reduce(mapper, combine, reduce), items)

    def _prepare_map_reduce(
        self, mapper: Function, combine: Function | None, reduce: Function | None
    ) -> Submission:
        for name, function in (("combine", combine), ("reduce", reduce)):
            fits = isinstance(function, str) if isinstance(mapper, str) else callable(function)
            if function is not None and not fits:
                wanted = "a name, as the mapper is" if isinstance(mapper, str) else "a function"
                raise TypeError(f"{name} must be {wanted}, not {type(function).__name__}")
        if self._options.runtime:
            raise ValueError("a MapReduce needs the engine's threads, so it takes no runtime")
        job = self._new_wide_job(mapper)
        functions = {"mapper": mapper, "combine": combine, "reduce": reduce}
        if job.by_name:
            for field, given in functions.items():
                setattr(job.spec.map_reduce, field, given or "")
        else:
            job.pack(
                job.spec.map_reduce.functions,
                job.prepared((*functions.values(),)),
                "the mapper, combine or reduce",
            )
        return job

    def put(self, value: Any) -> Shared:
        """Uploads a value once, for many jobs. They get the value wherever they get the handle.

        An engine loads it once for all its threads, so jobs must not change it. Nor must the
        caller change an array in it while the handle is in use.
        """
        shared = payloads.put(self._connection, value)
        if self._options.parent is not None:
            (fingerprint := Fingerprint()).add(value)
            shared._fingerprint = fingerprint.digest()
        return shared

    def stream(self, capacity: int = 64) -> Stream:
        """A channel between this client and one call that is not durable.

        The sender waits while `capacity` values are on their way.
        """
        return Stream(Line(self._connection, capacity))

    def executor(
        self,
        initializer: Callable[..., object] | None = None,
        initargs: Sequence[Any] = (),
        *,
        runtime: str | None = None,
    ) -> "Executor":
        """A concurrent.futures.Executor on this daemon. Shutting it down leaves the client open."""
        from .executor.executor import Executor

        executor = Executor.__new__(Executor)
        view = self.options(runtime=runtime) if runtime else self
        executor._start(view, initializer, initargs, lambda: None)
        return executor

    def job(self, id: str) -> Job:
        """The job with this id, whoever submitted it. Raises JobNotFound."""
        job = self._connection.lane_jobs.get(id) or Job(self._connection, id)
        job.status()
        return job

    def jobs(
        self,
        *,
        state: JobState | str | None = None,
        queue: str | None = None,
        name: str | None = None,
    ) -> list[Job]:
        """The stored jobs that match, newest first."""
        statuses = self.statuses(state=state, queue=queue, name=name)
        return [Job(self._connection, status.id) for status in statuses]

    def statuses(
        self,
        *,
        state: JobState | str | None = None,
        queue: str | None = None,
        name: str | None = None,
    ) -> Iterator[JobStatus]:
        """The statuses of the same jobs, fetched a page at a time."""
        request = service_pb2.ListJobsRequest(queue=queue, name=name, page_size=500)
        if state is not None:
            request.state = getattr(job_pb2, f"JOB_STATE_{JobState(state).name}")
        while True:
            page = self._connection.call("ListJobs", lambda: request)
            yield from map(to_status, page.jobs)
            request.page_token = page.next_page_token
            if not request.page_token:
                return

    def results(
        self, queue: str = "default", *, timeout: float | None = None, lease: float | None = None
    ) -> Results:
        """Yields a queue's jobs as they finish, until `timeout` seconds pass with none.

        Call `ack()` on each once it is dealt with. Otherwise it is delivered again when this
        iterator is closed, its process ends, or `lease` seconds have passed.
        If no daemon answers when `timeout` has passed, it raises Unavailable.
        `results(...).batches(size)` takes many at once, which is far faster.
        """
        return Results(Asker(self._connection, queue, timeout, lease))

    def activity(
        self, seconds: float | None = None, *, job: Job | str | None = None
    ) -> list[activity.Span]:
        """What each worker did in the last `seconds`, or for as long as the daemon remembers.

        With `job`, only that job's spans. They are in order of worker, then of time.
        """
        job_id = job.id if isinstance(job, Job) else job
        spans = activity.Recording(self._connection, seconds, job_id).fetch().spans
        return spans if job_id is None else [span for span in spans if span.job_id == job_id]

    def timeline(
        self,
        job: Job | str | None = None,
        *,
        seconds: float | None = None,
        since: float | None = None,
    ) -> "Timeline":
        """A job's time, or the daemon's latest work however long ago that was, to print or `show`.

        It covers at most the last `seconds` of that: by default all of a job, and otherwise 10.
        `since`, a time like a span's, leaves out what came before.
        """
        from .timeline.viewer import Viewer  # Here, since rich is slow to import.

        return Viewer(
            self._connection, job.id if isinstance(job, Job) else job, seconds, since
        ).look()

    def pause(self, queue: str = "default") -> None:
        """Starts no more of the queue's jobs until `resume`, even after a restart."""
        self._set_paused(queue, paused=True)
        for keeper in list(self._connection.keepers):
            keeper.leave_if_in(queue)

    def resume(self, queue: str = "default") -> None:
        self._set_paused(queue, paused=False)

    def _set_paused(self, queue: str, *, paused: bool) -> None:
        request = service_pb2.SetQueuePausedRequest(queue=queue, paused=paused)
        self._connection.call("SetQueuePaused", lambda: request)
        known = self._connection.paused_queues
        (known.add if paused else known.discard)(queue)

    def _store_call(
        self,
        fn: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        imports: Iterable[str] = (),
    ) -> Job:
        """`imports` are modules that it needs, beyond those that its pickles name."""
        return self._prepare_call(fn, args, kwargs, imports)()

    # The `_prepare_` methods pickle, but never wait for the daemon, so an event loop may call them.

    def _prepare_call(
        self,
        fn: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        imports: Iterable[str] = (),
    ) -> Callable[[], Job]:
        """Returns what stores it."""
        job = Submission(self._connection, self._options, fn)
        job.needs.modules.update(imports)
        with stream_ends.Handover(self._connection, self._options) as handover:
            job.pack_function(job.spec.call, fn)
            job.pack_arguments(job.spec.call, args, kwargs, "the arguments")
        return lambda: handover.complete(lambda: Job(self._connection, job.submit()))

    def _prepare_calls(self, fn: Function) -> Submission:
        job = Submission(self._connection, self._options, fn)
        job.pack_repeated_function(fn)
        return job

    def _store_calls(self, job: Submission, items: Iterable[Any]) -> list[Job]:
        ids: list[str] = []
        try:
            job.submit_calls(items, ids)
        except BaseException as error:
            vars(error)["submitted"] = self._in_cohorts(ids)
            raise
        return self._in_cohorts(ids)

    def _prepare_map(self, fn: Function) -> Submission:
        job = self._new_wide_job(fn)
        job.pack_function(job.spec.map, fn)
        return job

    def _store_wide_job(self, job: Submission, items: Iterable[Any] | Files) -> Job:
        inputs.fill_source(job, source_of(job.spec), items)
        modules = job.needs.modules if job.source_bundle is None else None
        stored = Job(self._connection, job.submit(), output=job.output, modules=modules)
        if job.output is not None and not self._connection.transport.in_job:
            self._connection.unwritten_outputs[stored.id] = stored
        return stored

    def _new_wide_job(self, function: object) -> Submission:
        if self._options.max_errors is not None and self._options.on_error == "raise":
            raise ValueError("max_errors needs on_error='skip' or on_error='return'")
        return Submission(self._connection, self._options, function, has_rows=True)

    def _in_cohorts(self, ids: list[str]) -> list[Job]:
        if self._connection.transport.in_job:  # A cohort waits on a thread of its own.
            return [Job(self._connection, job_id) for job_id in ids]
        jobs: list[Job] = []
        for start in range(0, len(ids), batch_watcher.SIZE):
            members = ids[start : start + batch_watcher.SIZE]
            cohort = batch_watcher.Cohort(self._connection, members)
            jobs += (Job(self._connection, job_id, cohort) for job_id in members)
        return jobs


def submit_each(submit: Callable[[Any], Job], items: Iterable[Any]) -> list[Job]:
    """As `Client.submit_many`, but one by one."""
    jobs: list[Job] = []
    try:
        for item in items:
            jobs.append(submit(item))
    except BaseException as error:
        vars(error)["submitted"] = jobs
        raise
    return jobs


def offer_to_lane(front: "Front", fn: Function, args: tuple[Any, ...], kwargs: Any) -> Job | None:
    """None if the call must go through the daemon."""
    try:
        return front.submit(fn, args, kwargs)
    except SerializationError as error:
        # A lane may reuse a pickle, so a stream's end goes the ordinary way.
        if not isinstance(error.__cause__, stream_ends.MisplacedEnd):
            raise
    return None


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    ca_file: StrPath | None = None,
    timeout: float | None = None,
    include: StrPath | Iterable[StrPath] = (),
    exclude: StrPath | Iterable[StrPath] = (),
    unpickle: bool = True,
    transport: Literal["local", "grpc"] | None = None,
) -> Client:
    """Connects to the daemon at "unix:PATH" or "HOST:PORT".

    TCP needs `token`; `ca_file` turns TLS on, and holds the certificates to trust. They default to
    TREADLE_ADDRESS, TREADLE_TOKEN and TREADLE_CA_FILE. Calls wait through an outage of up to
    `timeout` seconds, 30 by default, and then raise Unavailable. Connecting waits as long if
    `timeout` is given, and otherwise for 2 seconds.

    The caller's own modules travel with the jobs that need them. `include` adds installed packages
    by name, and files or folders by path or glob; `exclude` leaves modules or files out.

    Without `unpickle` it reads only JSON results, whatever the daemon says of itself.

    A unix socket needs no gRPC, and has the lane; `transport="grpc"`, or TREADLE_TRANSPORT, does
    without both.
    """
    address = address or os.environ.get("TREADLE_ADDRESS")
    if not address:
        raise TreadleError(
            "no daemon is named: pass its address, set TREADLE_ADDRESS, or use treadle.local()"
        )
    if not address.startswith("unix:") and not address.rpartition(":")[2].isdigit():
        raise ValueError(f"the address {address!r} is neither unix:PATH nor HOST:PORT")
    token = (token or os.environ.get("TREADLE_TOKEN", "")).strip("\ufeff \t\r\n")
    if not (token.isascii() and token.isprintable()):
        raise ValueError("a token has only printable ASCII characters")
    ca_file = ca_file or os.environ.get("TREADLE_CA_FILE")
    deadline_after(timeout)  # It refuses NaN.
    bundler = Bundler(include, exclude)
    remember_script()

    with contextlib.ExitStack() as resources:
        outage_limit = _OUTAGE_LIMIT if timeout is None else timeout
        way = _open_transport(transport, address, token, ca_file, outage_limit)
        resources.callback(way.close)
        connection = Connection(
            way,
            bundler,
            first_wait=_FIRST_WAIT if timeout is None else timeout,
            outage_limit=outage_limit,
            unpickles=unpickle,
        )
        connection.is_to_a_daemon = True
        resources.callback(connection.mark_read)
        resources.callback(connection.close_lanes)
        resources.callback((leftovers := Leftovers(connection)).warn)
        client = Client(connection, Options(), resources.pop_all())
        client._leftovers = leftovers
        return client


def _open_transport(
    kind: str | None, address: str, token: str, ca_file: StrPath | None, outage_limit: float
) -> Transport:
    is_unix = address.startswith("unix:")
    if kind == "local" and not is_unix:
        raise ValueError(f"the local transport needs a unix socket, not {address}")
    kind = kind or os.environ.get("TREADLE_TRANSPORT") or "local"
    if kind not in ("local", "grpc"):
        raise ValueError(f"the transport must be 'local' or 'grpc', not {kind!r}")
    authorities = Path(ca_file).read_bytes() if ca_file else None
    if kind == "local" and is_unix and sys.platform == "linux":
        from treadle._rpc.local_transport import LocalTransport

        return LocalTransport(address, outage_limit=outage_limit)
    try:
        from treadle._rpc.grpc_transport import GrpcTransport
    except ModuleNotFoundError as error:
        raise TreadleError(
            f"this Python cannot use gRPC ({error}), so it can reach only a unix socket"
        ) from None
    return GrpcTransport(address, token, authorities, outage_limit)

"""A client whose jobs run on the workers of a Dask cluster."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from treadle._api.activity import Span
from treadle._api.client import Client, submit_each
from treadle._api.job import Job
from treadle._backends.cluster.driver import Driver
from treadle._backends.cluster.input_splits import MAX_SHARES
from treadle._backends.cluster.server import ClusterTransport
from treadle._backends.cluster.worker_plugin import ENVOY, PLUGIN
from treadle._backends.inputs import refuse_path
from treadle._backends.options import Options, OptionValues
from treadle._backends.unfinished import Leftovers
from treadle._bundles.bundler import Bundler
from treadle._errors import TreadleError, Unavailable
from treadle._files.sources import Files, StrPath
from treadle._pickling import Shared
from treadle._pickling.finding import remember_script
from treadle._rpc.connection import Connection
from treadle._version import __version__
from treadle.v1 import service_pb2

from ._trace import to_trace

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Each option that a cluster refuses: the one value that it takes, and why it takes no other.
_REFUSED = {
    "durable": (False, "its jobs end with their client"),
    "queue": ("default", "it has no result queues"),
    "request_id": (None, "nothing there remembers a job beyond its client"),
}


class ClusterJob(Job):
    """Once the job has ended, its result stays on the workers for as long as this is held."""

    def __init__(self, job: Job, driver: Driver) -> None:
        super().__init__(job._connection, job.id, output=job._output, modules=job._modules)
        self._driver = driver
        if job.id in job._connection.unwritten_outputs:
            job._connection.unwritten_outputs[job.id] = self


class Cluster:
    """From `treadle.dask.connect()`. Its methods are as in `treadle.Client`. Thread-safe."""

    def __init__(
        self, dask: Any, transport: ClusterTransport, client: Client, shares: int | None = None
    ) -> None:
        self._dask = dask
        self._transport = transport
        self._client = client
        self._shares = shares

    def __repr__(self) -> str:
        return f"<treadle.dask.Cluster {self._transport.address}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_") or not hasattr(Client, name):
                raise AttributeError(f"'Cluster' object has no attribute {name!r}")
            raise AttributeError(f"a Dask cluster refuses {name}, which needs one daemon")

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.__exit__(*exception)

    def close(self) -> None:
        """Cancels its jobs and drops their results. The Dask client and the daemons stay."""
        self._client.close()

    def options(self, *, shares: int | None = None, **options: "Unpack[OptionValues]") -> "Cluster":
        """A view whose jobs take these options. Their input is cut in `shares` parts."""
        for name, value in options.items():
            if name in _REFUSED and value != _REFUSED[name][0]:
                raise ValueError(f"a Dask cluster refuses {name}={value!r}: {_REFUSED[name][1]}")
        if shares is not None and not (isinstance(shares, int) and 0 < shares <= MAX_SHARES):
            raise ValueError(f"shares must be from 1 to {MAX_SHARES}, not {shares!r}")
        options.pop("durable", None)  # To a Client it would mean a session, or a lane.
        view = self._client.options(**options)
        return Cluster(self._dask, self._transport, view, shares or self._shares)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Job:
        _refuse_name(fn)
        return self._start(self._client.submit(fn, *args, **kwargs))

    def submit_many(self, fn: Callable[[Any], Any], items: Iterable[Any]) -> list[Job]:
        refuse_path(items)
        return submit_each(functools.partial(self.submit, fn), items)

    def map(self, fn: Callable[[Any], Any], items: Iterable[Any] | Files) -> Job:
        self._check_wide(fn)
        return self._start(self._client.map(fn, items))

    def map_reduce(
        self,
        items: Iterable[Any] | Files,
        mapper: Callable[[Any], Iterable[tuple[Any, Any]]],
        *,
        combine: Callable[[Any, Any], Any] | None = None,
        reduce: Callable[[Any, list[Any]], Any] | None = None,
    ) -> Job:
        self._check_wide(mapper)
        if self._client._options.on_error == "return":
            raise ValueError("on_error='return' is for maps, not for a MapReduce")
        return self._start(self._client.map_reduce(items, mapper, combine=combine, reduce=reduce))

    def put(self, value: Any) -> Shared:
        """It goes to each host once, with the first job that uses it, and stays until `close`."""
        return self._client.put(value)

    def activity(self, seconds: float | None = None) -> dict[str, list[Span]]:
        """Each host's spans, by its Dask worker's address, and by the scheduler's clock."""
        answers = _ask_all(self._dask, "activity", seconds)
        return {host: [Span(*each) for each in spans] for host, spans in sorted(answers.items())}

    def trace(self, path: StrPath, seconds: float | None = None) -> StrPath:
        """Writes the same for Perfetto, with a process for each host. Returns `path`."""
        Path(path).expanduser().write_text(json.dumps(to_trace(self.activity(seconds))))
        return path

    def _check_wide(self, function: object) -> None:
        _refuse_name(function)
        if self._client._options.timeout is not None:
            raise ValueError(
                "a Dask cluster refuses timeout for a map or a MapReduce, which has no one "
                "running time there; use item_timeout, or result(timeout=) and cancel()"
            )

    def _start(self, job: Job) -> Job:
        return ClusterJob(job, self._transport.start(job.id, self._shares))


def connect(
    dask_client: Any,
    *,
    address: str | None = None,
    timeout: float | None = 60,
    include: StrPath | Iterable[StrPath] = (),
    exclude: StrPath | Iterable[StrPath] = (),
    **flags: object,
) -> Cluster:
    """Has a daemon run beside each worker of that `distributed.Client`, later ones included.

    A worker joins the daemon at `address` on its own host, or at its TREADLE_ADDRESS. Otherwise it
    starts one with `flags`, as `treadle.local` does, and with a worker for each of its threads.
    This waits up to `timeout` seconds for a first worker. The rest is as for `treadle.connect`.
    """
    if not hasattr(dask_client, "register_plugin"):
        raise TypeError(f"this needs a distributed.Client, not {type(dask_client).__name__}")
    if dask_client.asynchronous:
        raise TypeError("this needs a Dask client that is not asynchronous")
    if address and flags:
        raise ValueError(f"a daemon that is joined by its address takes no {min(flags)}=")
    if "data_dir" in flags:
        raise ValueError("a Dask cluster refuses data_dir: it keeps nothing; join by address=")
    bundler = Bundler(include, exclude)
    remember_script()

    _require_one_python(dask_client)
    settings = {"address": address, "flags": flags}
    present = list(dask_client.run(ENVOY.settings).values())
    dask_client.register_plugin(ENVOY.sweeper())
    if not present or any(each != settings for each in present):
        if present and None not in present:
            _ask_all(dask_client, "try_settings", settings)
        dask_client.register_plugin(ENVOY.plugin(settings), name=PLUGIN)
    server = next(iter(_ask_all(dask_client, "describe").values()), None)
    if server is None:
        server = _await_worker(dask_client, timeout)
    transport = ClusterTransport(dask_client, service_pb2.GetServerInfoResponse.FromString(server))
    resources = contextlib.ExitStack()
    resources.callback(transport.close)
    connection = Connection(transport, bundler, first_wait=1, outage_limit=0)
    client = Client(connection, Options(), resources)
    client._leftovers = leftovers = Leftovers(connection)
    leftovers.waits = leftovers.has_all_jobs = True
    resources.callback(leftovers.warn)
    return Cluster(dask_client, transport, client)


def _require_one_python(dask: Any) -> None:
    """The envoy travels as bytecode, which would crash another minor version."""

    def python_of(versions: dict[str, Any]) -> str:
        return ".".join(versions["packages"]["python"].split(".")[:2])

    found = dask.get_versions()
    ours = python_of(found["client"])
    hosts = {f"the Dask scheduler {dask.scheduler.address}": found["scheduler"]}
    hosts |= {f"the Dask worker {name}": each for name, each in found["workers"].items()}
    for host, versions in hosts.items():
        if (theirs := python_of(versions)) != ours:
            raise TreadleError(f"{host} runs on Python {theirs}, and this client on {ours}")


def _ask_all(dask: Any, method: str, *args: object) -> dict[str, Any]:
    answers: dict[str, Any] = dask.run(ENVOY.ask, __version__, method, *args, on_error="return")
    faults = [it for _, it in sorted(answers.items()) if isinstance(it, Exception)]
    for fault in faults:
        if not isinstance(fault, ImportError | TreadleError | OSError):
            raise fault
    # An OSError is Dask's, for a worker that has just gone.
    if named := [str(it) for it in faults if not isinstance(it, OSError)]:
        raise TreadleError("\n".join(named))
    return {host: it for host, it in answers.items() if not isinstance(it, Exception)}


def _await_worker(dask: Any, timeout: float | None) -> bytes:
    """With a task, which makes an adaptive cluster start one."""
    try:
        server: bytes = dask.submit(ENVOY.perform, __version__, "describe", pure=False).result(
            timeout
        )
    except asyncio.TimeoutError:
        raise Unavailable(f"no worker has joined the Dask cluster within {timeout} s") from None
    except ImportError as error:
        raise TreadleError(str(error)) from None
    return server


def _refuse_name(function: object) -> None:
    if isinstance(function, str):
        raise TypeError(f"a Dask cluster refuses the registered name {function!r}; pass a function")

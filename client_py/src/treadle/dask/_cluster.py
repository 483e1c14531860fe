"""A client whose jobs run on the workers of a Dask cluster."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

from treadle._api.activity import Span
from treadle._api.client import Client
from treadle._api.submitter import Submitter
from treadle._backends.cluster.backend import ClusterBackend
from treadle._backends.cluster.input_splits import MAX_SPLITS
from treadle._backends.cluster.server import ClusterServer
from treadle._backends.cluster.worker_plugin import PLUGIN, PLUGINS
from treadle._backends.options import JobOptions, Options, PlainOptions
from treadle._backends.unfinished import UnfinishedWork
from treadle._bundles.bundler import Bundler
from treadle._errors import TreadleError, Unavailable
from treadle._pickling.finding import remember_script
from treadle._typing import StrPath
from treadle._version import __version__
from treadle.v1 import service_pb2

from ._trace import to_trace

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

# Each option that a cluster refuses: the one value that it takes, and why it takes no other.
_REFUSED = {
    "durable": (False, "its jobs end with their client"),
    "queue": ("default", "it has no result queues"),
    "request_id": (None, "nothing there remembers a job beyond its client"),
}


class Cluster(Submitter):
    """From `treadle.dask.connect()`. It submits as `treadle.Client` does. Thread-safe."""

    _backend: ClusterBackend

    def __repr__(self) -> str:
        return f"<treadle.dask.Cluster {self._backend.server.address}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("_") or not hasattr(Client, name):
                raise AttributeError(f"'Cluster' object has no attribute {name!r}")
            raise AttributeError(f"a Dask cluster refuses {name}, which needs one daemon")

    @overload
    def options(
        self,
        *,
        shares: int | None = None,
        on_error: Literal["raise", "skip"] = ...,
        **options: Unpack[PlainOptions],
    ) -> Self: ...
    @overload
    def options(
        self, *, shares: int | None = None, **options: Unpack[Options]
    ) -> UntypedCluster: ...
    def options(self, *, shares: int | None = None, **options: Unpack[Options]) -> Cluster:
        """A view whose jobs take these options.

        Their input is cut in `shares` parts: by default, a few for each host.
        """
        for name, value in options.items():
            if name in _REFUSED and value != _REFUSED[name][0]:
                raise ValueError(f"a Dask cluster refuses {name}={value!r}: {_REFUSED[name][1]}")
        if shares is not None and not (isinstance(shares, int) and 0 < shares <= MAX_SPLITS):
            raise ValueError(f"shares must be from 1 to {MAX_SPLITS}, not {shares!r}")
        options.pop("durable", None)  # It would ask a daemon for a session.
        server, splits = self._backend.server, shares or self._backend.splits
        return Cluster(ClusterBackend(server, self._options.updated(options), splits))

    def activity(self, seconds: float | None = None) -> dict[str, list[Span]]:
        """Each host's spans, by its Dask worker's address, and by the scheduler's clock."""
        answers = _ask_all(self._backend.server.dask, "activity", seconds)
        return {host: [Span(*each) for each in spans] for host, spans in sorted(answers.items())}

    def trace(self, path: StrPath, seconds: float | None = None) -> StrPath:
        """Writes the same for Perfetto, with a process for each host. Returns `path`."""
        Path(path).expanduser().write_text(json.dumps(to_trace(self.activity(seconds))))
        return path


if TYPE_CHECKING:
    from treadle._api.submitter import UntypedSubmitter

    class UntypedCluster(UntypedSubmitter, Cluster): ...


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
    present = list(dask_client.run(PLUGINS.settings).values())
    dask_client.register_plugin(PLUGINS.sweeper())
    if not present or any(each != settings for each in present):
        if present and None not in present:
            _ask_all(dask_client, "try_settings", settings)
        dask_client.register_plugin(PLUGINS.plugin(settings), name=PLUGIN)
    server = next(iter(_ask_all(dask_client, "describe").values()), None)
    if server is None:
        server = _await_worker(dask_client, timeout)
    info = service_pb2.GetServerInfoResponse.FromString(server)
    info.allows_client_python = False  # That was for the Dask worker beside the daemon.
    cluster, resources = ClusterServer(dask_client, info, bundler), contextlib.ExitStack()
    unfinished = UnfinishedWork(cluster, waits=True, has_all_jobs=True)
    resources.callback(cluster.close)
    resources.callback(unfinished.warn)
    return Cluster(ClusterBackend(cluster, JobOptions(), None), resources, unfinished)


def _require_one_python(dask: Any) -> None:
    """The worker plugin travels as bytecode, which would crash another minor version."""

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
    answers: dict[str, Any] = dask.run(PLUGINS.ask, __version__, method, *args, on_error="return")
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
        server: bytes = dask.submit(PLUGINS.perform, __version__, "describe", pure=False).result(
            timeout
        )
    except asyncio.TimeoutError:
        raise Unavailable(f"no worker has joined the Dask cluster within {timeout} s") from None
    except ImportError as error:
        raise TreadleError(str(error)) from None
    return server

"""A daemon of one's own."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from treadle._backends.options import JobOptions
from treadle._bundles.client_state import OwnDaemonStateReader
from treadle._typing import StrPath

from .client import Client
from .connecting import connect
from .daemon_process import DaemonProcess


def local(
    workers: int | None = None,
    data_dir: StrPath | None = None,
    *,
    include: StrPath | Iterable[StrPath] = (),
    exclude: StrPath | Iterable[StrPath] = (),
    runtime: str | Literal[True] | Mapping[str, StrPath] | None = None,
    **flags: object,
) -> Client:
    """Starts a daemon and returns its client. Closing that, or exiting, stops the daemon.

    A `with` block that ends normally first waits for the jobs that would end with the daemon. A
    warning counts any that are dropped. The daemon's log goes to the logger "treadle.daemon".

    Args:
        workers: How many workers it has. By default, one for each core.
        data_dir: A folder that keeps its durable jobs, which go on when it is next started there.
            By default they are kept in a temporary folder, and end with the daemon.
        include: As for `connect`.
        exclude: As for `connect`.
        runtime: As the option, for all its jobs. Or a dict such as `{"mine": PYTHON}`, which gives
            the daemon runtimes by those names.
        **flags: Flags of `treadled`, as in `memory_limit="2G"`.
    """
    is_option = runtime is True or (isinstance(runtime, str) and "=" not in runtime)
    flags |= {"workers": workers, "runtime": None if is_option else runtime or None}
    state = OwnDaemonStateReader(jobs_outlast_it=bool(data_dir))
    daemon = DaemonProcess(data_dir, flags)
    with daemon.stopping_on_error():
        client = client_of(daemon, state, include, exclude)
    return with_runtime(client, runtime) if is_option else client


def client_of(
    daemon: DaemonProcess,
    state: OwnDaemonStateReader,
    include: StrPath | Iterable[StrPath],
    exclude: StrPath | Iterable[StrPath],
) -> Client:
    """Closing it stops the daemon."""
    client = connect(daemon.await_address(), include=include, exclude=exclude)
    client._server.state = state
    client._server.dashboard = daemon.dashboard
    client._connection.gone_for_good = daemon.has_ended
    if (unfinished := client._unfinished) is not None:
        unfinished.waits, unfinished.has_all_jobs = True, not daemon.keeps_jobs
        daemon.before_stop = unfinished.warn
    client._resources.callback(daemon.stop)
    return client


def with_runtime(client: Client, runtime: Any) -> Client:
    """It takes the place of `client`."""
    options = JobOptions(runtime=runtime)
    return Client(client._server, options, client._resources.pop_all(), client._unfinished)

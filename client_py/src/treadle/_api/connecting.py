"""Opens a client of a daemon that is running."""

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from treadle._backends.daemon.server import Daemon
from treadle._backends.options import JobOptions
from treadle._backends.unfinished import UnfinishedWork
from treadle._bundles.bundler import Bundler
from treadle._errors import TreadleError
from treadle._pickling.finding import remember_script
from treadle._rpc.connection import Connection
from treadle._rpc.time_limit import deadline_after
from treadle._rpc.transport import Transport
from treadle._typing import StrPath

from .client import Client

_OUTAGE_LIMIT = 30.0
_FIRST_WAIT = 2.0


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
    """Connects to a daemon that is running.

    Args:
        address: "unix:PATH" or "HOST:PORT". By default, `TREADLE_ADDRESS`.
        token: The daemon's token, which TCP needs. By default, `TREADLE_TOKEN`.
        ca_file: The certificates to trust, which turns TLS on. By default, `TREADLE_CA_FILE`.
        timeout: For how many seconds calls wait through an outage before they raise `Unavailable`.
            By default that is 30, and connecting waits for 2.
        include: What is to travel with jobs besides the caller's own modules: installed packages
            by name, and files or folders by path or glob.
        exclude: Modules or files that are not to travel.
        unpickle: If False, it reads only JSON results, whatever the daemon says of itself.
        transport: By default a unix socket needs no gRPC, and has the lane. "grpc", here or in
            `TREADLE_TRANSPORT`, does without both.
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
        first_wait = _FIRST_WAIT if timeout is None else timeout
        connection = Connection(way, first_wait=first_wait, outage_limit=outage_limit)
        daemon = Daemon(connection, bundler, unpickles=unpickle)
        unfinished = UnfinishedWork(daemon, waits=False, has_all_jobs=False)
        resources.callback(daemon.mark_read)
        resources.callback(daemon.close_lanes)
        resources.callback(unfinished.warn)
        return Client(daemon, JobOptions(), resources.pop_all(), unfinished)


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

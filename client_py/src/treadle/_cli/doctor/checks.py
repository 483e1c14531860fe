"""The checks, in the order in which one depends on another."""

import difflib
import itertools
import os
import platform
from collections.abc import Iterator

from treadle._api.client import Client
from treadle._api.connecting import connect
from treadle._api.daemon_process import find_server
from treadle._api.local import local
from treadle._bundles.versions import differences
from treadle._errors import TreadleError, Unauthenticated, Unavailable
from treadle._version import __version__
from treadle.v1.service_pb2 import GetServerInfoResponse

from .finding import Finding
from .reach import explain_outage

_JOB_WAIT = 10.0
_RECENT_JOBS = 200


def examine(address: str | None, token: str | None, ca_file: str | None) -> Iterator[Finding]:
    """With no address, it examines a private daemon."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # It would repeat the findings, at length.
    yield from _misspelt_variables()
    try:
        client = connect(address, token=token, ca_file=ca_file) if address else local()
    except Unauthenticated:
        yield Finding("address", "ok", f"a daemon answers at {address}")
        yield Finding(
            "token",
            "fault",
            "the daemon refuses it" if token else "the daemon needs one",
            "Pass the file that its log names, as --token-file; or set TREADLE_TOKEN.",
        )
    except (OSError, ValueError) as error:
        advice = "Correct --address, --token-file or --ca-file, or the variable that stands for it."
        yield Finding("settings", "fault", str(error), advice)
    except TreadleError as error:
        if address and isinstance(error, Unavailable):
            yield explain_outage(address, ca_file, str(error))
        else:
            advice = "For a daemon that runs elsewhere, pass --address or set TREADLE_ADDRESS."
            yield Finding("address", "fault", str(error), advice)
    else:
        with client:
            where = address or f"a private socket, started from {find_server()}"
            yield Finding("address", "ok", f"a daemon answers at {where}")
            yield _token(client, tls=bool(ca_file))
            yield from _versions(client._server.info)
            yield from _engine(client)
            yield _disk(client._server.info)


def _misspelt_variables() -> Iterator[Finding]:
    known = ("ADDRESS", "TOKEN", "CA_FILE")
    for name in (name for name in os.environ if name.upper().startswith("TREADLE_")):
        for meant in difflib.get_close_matches(name.upper()[8:], known, n=1, cutoff=0.8):
            if name != f"TREADLE_{meant}":
                yield Finding("settings", "fault", f"{name} is no setting", f"Set TREADLE_{meant}.")


def _token(client: Client, *, tls: bool) -> Finding:
    if client.address.startswith("unix:"):
        return Finding("token", "ok", "none is needed on a unix socket")
    return Finding("token", "ok", f"accepted, {'over' if tls else 'without'} TLS")


def _versions(server: GetServerInfoResponse) -> Iterator[Finding]:
    detail = (
        f"client {__version__} on Python {platform.python_version()}; "
        f"daemon {server.version} on {server.python_version}"
    )
    if server.version == __version__:
        yield Finding("versions", "ok", detail)
    else:
        advice = "Upgrade the older one, since it lacks what the newer has added."
        yield Finding("versions", "warning", detail, advice)
    for environment in server.environments:
        for difference in differences(environment):
            if difference.modules.isdisjoint({"pip", "cloudpickle", "tblib", "protobuf"}):
                advice = (
                    "On the daemon's host, jobs that import it run in processes of this Python. "
                    "To keep them on the threads, install the same version on both sides."
                )
                yield Finding("versions", "warning", str(difference), advice)


def _engine(client: Client) -> Iterator[Finding]:
    server = client._server.info
    gil = server.gil
    memory = _size(server.memory_limit_bytes) if server.memory_limit_bytes else "none"
    shape = f"workers: {server.workers}; memory limit: {memory}"
    if server.registered_only:
        yield Finding("jobs", "ok", f"not tried, since it runs only named functions; {shape}")
    else:
        try:
            probe = client.options(durable=False, name="doctor", priority=1000)
            gil = probe.submit(eval, "__import__('treadle_engine').is_gil_enabled()", {}).result(
                _JOB_WAIT
            )
        except TimeoutError:
            detail = f"a trial job has not run in {_JOB_WAIT:g} s; {shape}"
            advice = "See `treadle timeline` for busy workers, or try `treadle resume`."
            yield Finding("jobs", "warning", detail, advice)
        except TreadleError as error:
            yield Finding("jobs", "fault", f"a trial job failed: {error}", "See the daemon's log.")
        else:
            yield Finding("jobs", "ok", f"a trial job ran; {shape}")
    yield _gil(client, on=gil)


def _gil(client: Client, *, on: bool) -> Finding:
    if on:
        advice = "Start the daemon without `--gil on`, and without TREADLE_GIL."
        return Finding("GIL", "fault", "on, so Python runs on one core at a time", advice)
    for job in itertools.islice(client.statuses(), _RECENT_JOBS):
        if job.warning and "GIL" in job.warning:
            advice = "Install a free-threaded build of that module, or run it in a --runtime."
            return Finding("GIL", "warning", f"off, but in job {job.id}: {job.warning}", advice)
    return Finding("GIL", "ok", "off")


def _disk(server: GetServerInfoResponse) -> Finding:
    used, limit, free = server.store_bytes, server.max_store_bytes, server.free_disk_bytes
    detail = f"the store holds {_size(used)} of its {_size(limit)}; {_size(free)} is free"
    if free < 1 << 30:
        advice = "Free some of the data folder's disk, or lower --retention or --max-store-size."
        return Finding("disk", "fault" if free < 32 << 20 else "warning", detail, advice)
    if used > limit * 0.8:
        advice = "Acknowledge or read the results, or raise --max-store-size."
        refuses_jobs = limit - used < min(limit / 8, 1 << 30)
        return Finding("disk", "fault" if refuses_jobs else "warning", detail, advice)
    return Finding("disk", "ok", detail)


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 1 << 30 else f"{count / 2**20:.1f} MiB"

"""The client with which a job submits others."""

import contextlib
import functools
import hashlib
import threading
from collections.abc import Iterable

import _treadle_engine
from treadle._api.client import Client
from treadle._backends.options import Options
from treadle._bundles.bundler import Bundle, Bundler
from treadle._bundles.client_state import ClientState, Process, StateReader
from treadle._errors import TreadleError
from treadle._rpc.connection import Connection
from treadle._rpc.local_transport import LocalTransport
from treadle.v1.service_pb2 import CancelJobRequest, Environment

from ..isolation import module_lock
from ..isolation.environment import own_changes
from .scope import current_scope

_LOCK = threading.Lock()
_COUNTING = threading.Lock()
_connection: Connection | None = None


class _OwnBundle(Bundler):
    """Children have their parent's modules, which the daemon keeps for as long as it has that."""

    def __init__(self, bundle: str) -> None:
        super().__init__((), ())
        self._bundle = Bundle(bundle, b"", frozenset()) if bundle else None

    def ships(self, package: str) -> bool:
        return True  # So no version is compared.

    def bundle_for(
        self,
        packages: Iterable[str],
        environment: Environment,
        process: Process,
        limit: int,
        *,
        exact: bool,
    ) -> Bundle | None:
        return self._bundle


class _ParentsState(StateReader):
    def read(self) -> ClientState:
        process, settings = super().read()
        return ClientState(process, settings._replace(environment=tuple(own_changes().items())))


class _Try:
    """Of a call, or of an item. All of a job's other code, such as its reducers, counts as one."""

    def __init__(self, scope: _treadle_engine.Scope, counts: dict[bytes, int]) -> None:
        index, attempt = scope.index, scope.attempt
        self.has_run_before = attempt > 1
        self._place = f"{scope._job_id}/{index}/".encode()
        self._attempt = b"" if index is None else b"%d" % attempt
        self._counts = counts

    def next_request_id(self, digest: bytes) -> str:
        name = hashlib.sha256(self._place + digest).digest()[:20]
        key = name + self._attempt
        with _COUNTING:
            count = self._counts[key] = self._counts.get(key, 0) + 1
        return f"treadle-child/{name.hex()}/{count}"


def _current_try(first: _treadle_engine.Scope) -> _Try | None:
    """A client may be kept, and used by another item than the `first`, or by another job."""
    scope = current_scope() or first
    # A lane's task has no place in its job by which to know it again.
    if scope.id != first._job_id or (resources := scope._resources()) is None:
        return None
    return _Try(scope, resources.child_counts)


def _await_children(socket: int, seconds: float) -> bool:
    with module_lock.lent_to_children():
        return _treadle_engine.await_socket(socket, seconds)


def client_for(scope: _treadle_engine.Scope, socket_name: str) -> Client:
    global _connection
    with _LOCK:
        if _connection is None:
            transport = LocalTransport(f"@{socket_name}", _await_children)
            bundler = _OwnBundle(scope._bundle)
            _connection = Connection(transport, bundler, first_wait=60, outage_limit=60)
            _connection.state = _ParentsState()
    # The daemon knows a lane, but not its tasks, so it cannot cancel the children of one.
    is_task = scope.id != scope._job_id
    on_stored = functools.partial(_adopt, _connection, scope) if is_task else None
    parent = None if is_task else functools.partial(_current_try, scope)
    options = Options(parent_id=scope._job_id, parent=parent, on_stored=on_stored)
    return Client(_connection, options, contextlib.ExitStack())


def _adopt(connection: Connection, scope: _treadle_engine.Scope, ids: list[str]) -> None:
    if resources := scope._resources():
        resources.child_cancellers += (functools.partial(_cancel, connection, it) for it in ids)


def _cancel(connection: Connection, job_id: str) -> None:
    with contextlib.suppress(TreadleError):
        connection.call("CancelJob", lambda: CancelJobRequest(job_id=job_id))

"""The client with which a job submits others."""

import contextlib
import functools
import threading
from collections.abc import Iterable

from treadle._client import Client
from treadle._client_state import ClientState, Process, StateReader
from treadle._connection import Connection
from treadle._errors import TreadleError
from treadle._local_transport import LocalTransport
from treadle._options import Options
from treadle._project.bundler import Bundle, Bundler
from treadle.v1.service_pb2 import CancelJobRequest, Environment

from . import _native
from .isolation.environment import own_changes

_LOCK = threading.Lock()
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


def client_for(scope: _native.Scope, socket_name: str) -> Client:
    global _connection
    with _LOCK:
        if _connection is None:
            transport = LocalTransport(f"@{socket_name}", _native.await_aside)
            bundler = _OwnBundle(scope._bundle)
            _connection = Connection(transport, bundler, first_wait=60, outage_limit=60)
            _connection.state = _ParentsState()
    # The daemon knows a lane, but not its tasks, so it cannot cancel the children of one.
    is_task = scope.id != scope._job_id
    on_stored = functools.partial(_adopt, _connection, scope) if is_task else None
    options = Options(parent_id=scope._job_id, on_stored=on_stored)
    return Client(_connection, options, contextlib.ExitStack())


def _adopt(connection: Connection, scope: _native.Scope, ids: list[str]) -> None:
    if belongings := scope._belongings():
        belongings.child_cancellers += (functools.partial(_cancel, connection, it) for it in ids)


def _cancel(connection: Connection, job_id: str) -> None:
    with contextlib.suppress(TreadleError):
        connection.call("CancelJob", lambda: CancelJobRequest(job_id=job_id))

"""The client with which a job submits others."""

import contextlib
import threading
from collections.abc import Iterable

from treadle._client import Client
from treadle._connection import Connection
from treadle._local_transport import LocalTransport
from treadle._options import Options
from treadle._project.bundler import Bundle, Bundler
from treadle.v1.service_pb2 import Environment

from . import _native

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
        self, packages: Iterable[str], environment: Environment, limit: int, *, exact: bool
    ) -> Bundle | None:
        return self._bundle


def client_for(scope: _native.Scope, socket_name: str) -> Client:
    global _connection
    with _LOCK:
        if _connection is None:
            transport = LocalTransport(f"@{socket_name}", _native.await_aside)
            bundler = _OwnBundle(scope._bundle)
            _connection = Connection(transport, bundler, first_wait=60, outage_limit=60)
    return Client(_connection, Options(parent_id=scope._job_id), contextlib.ExitStack())
